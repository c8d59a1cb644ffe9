"""Expressions on one batch of rows."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from linmod.core.wide import Wide, rounded
from linmod.formula import curves
from linmod.formula.functions import (
    COMPARISONS,
    ELEMENTWISE,
    Call,
    call_of,
    column_count,
    spline_degree,
)
from linmod.formula.syntax import Node
from linmod.formula.values import Labels, days_of, labels_of

Learned = Mapping[Node, tuple[float, ...]]

STEP = 2.0**-100  # relative size of the imaginary step that gives a derivative
_MOST_MULTIPLIED = 64  # whole powers up to this are products, so that they can carry their rounding


class Scope:
    """Evaluates expressions on columns of float64 or Labels, each once.

    With `careful`, arithmetic is in double-double. Comparisons and factors read `plain`, which
    matters when the columns have been nudged: by their rounding, or by an imaginary step.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        size: int,
        learned: Learned,
        careful: bool = False,
        plain: Scope | None = None,
    ) -> None:
        self.columns = columns
        self.size = size
        self.learned = learned
        self.careful = careful
        self.plain = plain or (Scope(columns, size, learned) if careful else None)
        self.known: dict[Node, Any] = {}

    def value(self, node: Node) -> Any:
        """A number or array, a Wide, Labels, or a list of columns."""
        if node.op == "name":
            return self.columns[node.value]
        if node not in self.known:
            self.known[node] = self._compute(node)
        return self.known[node]

    def column(self, node: Node) -> Any:
        """The value with an entry for each row, even if it is a constant."""
        value = self.value(node)
        if isinstance(value, list) or rounded(value).ndim:
            return value
        return np.full(self.size, rounded(value))

    def labels(self, node: Node) -> Labels:
        """A factor, or a boolean as a factor."""
        value = (self.plain or self).value(node)
        if isinstance(value, Labels):
            return value
        truth = np.broadcast_to(value, self.size)
        return Labels(np.where(np.isnan(truth), -1, truth).astype(np.intp), ("False", "True"))

    def operand(self, value: Any) -> Any:
        """A value made ready for arithmetic."""
        return Wide.of(value) if self.careful else value

    def _compute(self, node: Node) -> Any:
        op = node.op
        if op in ("number", "boolean"):
            return np.float64(node.value)
        if op == "text":
            return np.float64(days_of(node.value))
        if op == "group":
            return self.value(node.args[0])
        if op == "call":
            return self._call(node, call_of(node))
        if op in COMPARISONS or op in ("!", "%in%"):
            return self.plain.value(node) if self.plain else self._compare(node)
        values = [self.operand(self.value(arg)) for arg in node.args]
        if op == "sum":
            total = values[0] if node.value[0] == "+" else -values[0]
            for sign, value in zip(node.value[1:], values[1:], strict=True):
                total = total + value if sign == "+" else total - value
            return total
        if op == "^":
            return _power(*values)
        if op == "%%":
            whole = np.floor_divide(*((self.plain or self).value(arg) for arg in node.args))
            return values[0] - values[1] * whole
        return values[0] * values[1] if op == "*" else values[0] / values[1]

    def _compare(self, node: Node) -> Any:
        """1 or 0; NaN where a side is undefined, so that log(-1) > 0 does not pass for false."""
        if node.op in ("==", "!=", "%in%"):
            left, right = node.args if node.args[0].op != "text" else node.args[::-1]
            choices = right.args if right.op == "list" else (right,)
            matches = (self._equal(left, choice) for choice in choices)
            found = reduce(np.maximum, matches, np.float64(0.0))
            return 1.0 - found if node.op == "!=" else found
        values = [self.value(arg) for arg in node.args]
        truth = values[0] == 0 if node.op == "!" else COMPARISONS[node.op](*values)
        return truth + 0.0 * sum(values)

    def _equal(self, left: Node, right: Node) -> Any:
        value = self.value(left)
        if not isinstance(value, Labels):
            return (value == self.value(right)) + 0.0 * (value + self.value(right))
        if right.op == "text":
            return (value.recoded((right.value,)) == 0) * 1.0
        return (self.value(right).recoded(value.levels) == value.codes) * 1.0

    def _call(self, node: Node, call: Call) -> Any:
        function, options = call.function, call.options
        if function == "C":
            value = (self.plain or self).value(call.data[0])
            return value if isinstance(value, Labels) else labels_of(np.broadcast_to(value, self.size))
        if function in ("mean", "sd"):
            return np.float64(self.learned[node][function == "sd"])
        x, *others = (self.value(arg) for arg in call.data)
        if function == "I":
            return x
        if function == "power":
            return _power(self.operand(x), others[0])
        if function == "ifelse":
            return np.where(rounded(x) != 0, *map(rounded, others)) + 0.0 * rounded(x)
        if function in ("floor", "ceiling") and self.plain:
            return self.plain.value(node)
        if function == "abs":
            return x * np.sign(rounded(x).real)
        if function in ELEMENTWISE:
            result = ELEMENTWISE[function](rounded(x), *map(rounded, others))
            return result / np.log(options["base"]) if options else result
        x = self.operand(self.column(call.data[0]))
        if function in ("center", "scale"):
            mean, spread = self.learned[node]
            x = x - mean if options.get("center", True) else x
            return x / spread if function == "scale" and options.get("scale", True) else x
        if function == "poly" and options.get("raw"):
            return [_power(x, k + 1.0) for k in range(column_count(node))]
        if function == "poly":
            return curves.orthogonal_columns(x, self.learned[node])
        return curves.spline_columns(rounded(x), self.learned[node], spline_degree(call), function == "ns")


def _power(base: Any, exponent: Any) -> Any:
    exponent = rounded(exponent)
    if (
        np.ndim(exponent)
        or np.iscomplexobj(exponent)
        or not 0 < abs(exponent) <= _MOST_MULTIPLIED
        or exponent != int(exponent)
    ):
        return np.power(rounded(base), exponent)
    squares = [base]
    while 2 ** len(squares) <= abs(exponent):
        squares.append(squares[-1] * squares[-1])
    result = reduce(operator.mul, (x for k, x in enumerate(squares) if int(abs(exponent)) >> k & 1))
    return result if exponent > 0 else 1.0 / result


def carries_rounding(node: Node) -> bool:
    """Whether a careful scope gives this expression to 32 digits."""
    if node.op == "^" or (node.op == "call" and node.value == "power"):
        base, exponent = node.args
        whole = exponent.op == "number" and exponent.value.is_integer()
        return whole and exponent.value <= _MOST_MULTIPLIED and carries_rounding(base)
    if node.op == "call":
        call = call_of(node)
        inner = call.function in ("I", "center", "scale", "poly") and carries_rounding(call.data[0])
        return inner or call.function in ("mean", "sd")
    return node.op in COMPARISONS or all(map(carries_rounding, node.args))
