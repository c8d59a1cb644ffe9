"""A vector register as a Numba type, for the loops that the compiler does not vectorize well.

`Lanes` supports + - and *. Addresses are integers, in bytes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)
_INT = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_V, _ADDRESS = Lanes(), types.int64


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic of one to four arguments, whose code is emit(builder, *arguments)."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        result = emit(builder, *arguments)
        return context.get_dummy_value() if signature.return_type == types.void else result

    typed = signature, generate
    forms = (lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed, lambda _, a, b, c, d: typed)
    return intrinsic(forms[len(signature.args) - 1])


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _built(builder: Any, lane: Callable[[int], Any]) -> Any:
    vector = _VECTOR(ir.Undefined)
    for i in range(LANES):
        vector = builder.insert_element(vector, lane(i), _INT(i))
    return vector


def _at(builder: Any, address: Any, kind: Any = _VECTOR) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _gather(builder: Any, address: Any, step: Any) -> Any:
    places = [builder.add(address, builder.mul(step, step.type(i))) for i in range(LANES)]
    return _built(builder, lambda i: builder.load(_at(builder, places[i], ir.DoubleType())))


def _transpose(builder: Any, source: Any, pitch: Any, target: Any, target_pitch: Any) -> None:
    """A square of LANES vectors. Each round swaps the off-diagonal blocks of one size."""

    def place(first: Any, step: Any, i: int) -> Any:
        return _at(builder, builder.add(first, builder.mul(step, step.type(i))))

    rows = [builder.load(place(source, pitch, i), align=8) for i in range(LANES)]
    for size in (1, 2, 4)[: LANES.bit_length() - 1]:
        picks = [j + (LANES - size if j & size else 0) for j in range(LANES)]
        masks = [ir.VectorType(_INT, LANES)([j + shift for j in picks]) for shift in (0, size)]
        rows = [
            builder.shuffle_vector(rows[i & ~size], rows[i | size], masks[bool(i & size)])
            for i in range(LANES)
        ]
    for i, row in enumerate(rows):
        builder.store(row, place(target, target_pitch, i), align=8)


def _prefetch(builder: Any, address: Any) -> None:
    place = _at(builder, address, ir.IntType(8))
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, _INT(0), _INT(2), _INT(1))  # read, into L2


def _add_bits(builder: Any, a: Any, b: Any) -> Any:
    return builder.bitcast(builder.add(builder.bitcast(a, _BITS), builder.bitcast(b, _BITS)), _VECTOR)


splat = _operation(_V(types.float64), lambda b, x: _built(b, lambda _: x))
load = _operation(_V(_ADDRESS), lambda b, at: b.load(_at(b, at), align=8))
integer = _operation(types.int64(_ADDRESS), lambda b, at: b.load(_at(b, at, ir.IntType(64))))
gather = _operation(_V(_ADDRESS, _ADDRESS), _gather)
store = _operation(types.void(_ADDRESS, _V), lambda b, at, x: b.store(x, _at(b, at), align=8))
transpose = _operation(types.void(*[_ADDRESS] * 4), _transpose)
prefetch = _operation(types.void(_ADDRESS), _prefetch)
least = _operation(_V(_V, _V), lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
most = _operation(_V(_V, _V), lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
add_bits = _operation(_V(_V, _V), _add_bits)
# x * y + z: `fma` always rounds once, and `madd` does whichever is faster.
fma = _operation(_V(_V, _V, _V), lambda b, *xs: _call(b, f"llvm.fma.v{LANES}f64", _VECTOR, *xs))
madd = _operation(_V(_V, _V, _V), lambda b, *xs: _call(b, f"llvm.fmuladd.v{LANES}f64", _VECTOR, *xs))


def _define(symbol: Any, instruction: str) -> None:
    apply = _operation(_V(_V, _V), lambda builder, x, y: getattr(builder, instruction)(x, y))
    overload(symbol)(lambda x, y: (lambda x, y: apply(x, y)) if x == y == _V else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
