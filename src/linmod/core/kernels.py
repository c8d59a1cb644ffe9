"""Compiled loops behind `primitives`.

Columns arrive as rows of (address, stride in bytes), so one compiled version serves any number
of columns in any memory layout without a copy. Each kernel packs a short run of rows into a
buffer that stays in cache, and works there. The caller allocates: `z` has a row for the constant
and for each column, and every array that a kernel fills has room for a last, partial vector.
"""

from typing import Any

import numpy as np

from linmod.core import wide
from linmod.core.jit import compiled, inlined
from linmod.core.lanes import (
    LANES,
    add_bits,
    fma,
    gather,
    integer,
    least,
    load,
    madd,
    most,
    prefetch,
    splat,
    store,
    transpose,
)
from linmod.core.wide import Array

RUN = 256  # rows in the buffer
STEP = 8 * LANES  # bytes in a vector
_GATHERED = 64  # rows taken at once from row-major input, whose cache lines serve many columns

two_sum = inlined(wide.two_sum)


@inlined
def address(array: Array) -> Any:
    return np.int64(array.ctypes.data)


@inlined
def _read(at: int, stride: int) -> Any:
    return load(at) if stride == 8 else gather(at, stride)


@inlined
def _read_last(at: int, stride: int, count: int, spare: int) -> Any:
    """The last `count` values of a column, then the last of them again, by way of `spare`."""
    for i in range(LANES):
        store(spare + 8 * i, gather(at + stride * min(i, count - 1), 0))
    return load(spare)


@inlined
def _coming(columns: Array, j: int, start: int) -> Any:
    """Where column j's values start two runs later; for row-major columns, its share of those rows.
    Fetching them during the arithmetic keeps the memory busy, which `pack` alone leaves idle."""
    at, stride = columns[j, 0], columns[j, 1]
    return (at if stride == 8 else columns[0, 0] + 8 * RUN * j) + stride * (start + 2 * RUN)


@compiled
def pack(
    columns: Array, centres: Array, roots: Array, start: int, count: int, z: Array, facts: Array
) -> None:
    """z[0] = 1 and z[1 + j] = column j - centres[j], times `roots` if there are any, then zeros
    to the end of the vector. facts[j] gathers the least and greatest values and the sum of bits."""
    first, pitch, whole = address(z), z.strides[0], count - count % LANES
    for i in range(0, count, LANES):
        store(first + 8 * i, load(address(roots) + 8 * (start + i)) if len(roots) else splat(1.0))
    for i in range(count, whole + LANES):
        z[0, i] = 0.0
    span = count if len(columns) == 0 or columns[0, 1] == 8 else _GATHERED
    for begin in range(0, count, span):
        for j in range(len(columns)):
            stride, centre, out = columns[j, 1], splat(centres[j]), first + pitch * (1 + j)
            at, seen = columns[j, 0] + stride * start, address(facts) + j * facts.strides[0]
            low, high, bits = load(seen), load(seen + STEP), load(seen + 2 * STEP)
            # Contiguous columns fetch their own next run; row-major ones share out the next rows.
            ahead = (
                at + 8 * count
                if stride == 8
                else columns[0, 0] + stride * (start + begin + span) + 8 * (span * j - begin)
            )
            for i in range(begin, min(begin + span, whole), LANES):
                prefetch(ahead + 8 * i)
                values = _read(at + stride * i, stride)
                low, high, bits = least(low, values), most(high, values), add_bits(bits, values)
                store(out + 8 * i, (values - centre) * load(first + 8 * i))
            if whole < count <= begin + span:
                values = _read_last(at + stride * whole, stride, count - whole, seen + 3 * STEP)
                low, high = least(low, values), most(high, values)
                for i in range(count - whole, LANES):
                    facts[j, 3, i] = 0.0
                bits = add_bits(bits, load(seen + 3 * STEP))
                store(out + 8 * whole, (values - centre) * load(first + 8 * whole))
            store(seen, low)
            store(seen + STEP, high)
            store(seen + 2 * STEP, bits)


@inlined
def _add_to(at: int, apart: int, values: Any) -> None:
    """Add to a running sum, and to its rounding error, which is kept `apart` bytes further on."""
    total, error = two_sum(load(at), values)
    store(at, total)
    store(at + apart, load(at + apart) + error)


@compiled
def gram(columns: Array, centres: Array, roots: Array, size: int, z: Array, facts: Array, out: Array) -> None:
    """out[a, b] = parts of z[a] . z[b], in tiles of three by three on and above the diagonal."""
    pitch, down, last = z.strides[0], out.strides[0], len(columns) - 1
    across = len(z) // 3
    tiles = across * (across + 1) // 2  # they take turns to fetch the coming columns, two at a time
    for start in range(0, size, RUN):
        count = min(RUN, size - start)
        pack(columns, centres, roots, start, count, z, facts)
        turn = 0
        for a in range(0, len(z), 3):
            for b in range(a, len(z), 3):
                first = _coming(columns, min(turn, last), start)
                second = _coming(columns, turn + tiles if turn + tiles <= last else min(turn, last), start)
                turn += 1
                left, right = address(z) + a * pitch, address(z) + b * pitch
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = splat(0.0)
                for i in range(0, 8 * count, STEP):
                    prefetch(first + i)
                    prefetch(second + i)
                    b0, b1, b2 = load(right + i), load(right + pitch + i), load(right + 2 * pitch + i)
                    a0, a1, a2 = load(left + i), load(left + pitch + i), load(left + 2 * pitch + i)
                    s00, s01, s02 = madd(a0, b0, s00), madd(a0, b1, s01), madd(a0, b2, s02)
                    s10, s11, s12 = madd(a1, b0, s10), madd(a1, b1, s11), madd(a1, b2, s12)
                    s20, s21, s22 = madd(a2, b0, s20), madd(a2, b1, s21), madd(a2, b2, s22)
                corner = address(out) + a * down + b * 2 * STEP
                for k, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                    _add_to(corner + k // 3 * down + k % 3 * 2 * STEP, STEP, total)


@compiled
def add_by_code(
    columns: Array,
    centres: Array,
    weights: Array,
    pairs: Array,
    codes: Array,
    z: Array,
    facts: Array,
    out: Array,
) -> None:
    """out[code, :, k] = the sum of weight * z[pairs[k, 0]] * z[pairs[k, 1]], and, given room, its error.
    With no pairs, of weight * z[k]."""
    pitch, terms = z.strides[0], address(z) + (1 + len(columns)) * z.strides[0] * bool(len(pairs))
    tile, down, last = address(z[-1]), out.strides[0], np.uintp(len(codes) - 1)
    for start in range(0, len(codes), RUN):
        count = min(RUN, len(codes) - start)
        pack(columns, centres, weights[:0] if len(pairs) else weights, start, count, z, facts)
        scale = address(weights) + 8 * start if len(weights) else address(z)
        for k in range(len(pairs)):
            left, right = address(z) + pairs[k, 0] * pitch, address(z) + pairs[k, 1] * pitch
            for i in range(0, 8 * count, STEP):
                store(terms + k * pitch + i, load(scale + i) * load(left + i) * load(right + i))
        for i in range(0, count, LANES):
            for j in range(len(columns)):
                prefetch(_coming(columns, j, start) + 8 * i)
            for k in range(0, out.shape[2], LANES):
                transpose(terms + k * pitch + 8 * i, pitch, tile, STEP)
                for r in range(min(LANES, count - i)):
                    row, first = np.uintp(start + i + r), address(out) + 8 * k
                    cell, values = first + codes[row] * down, load(tile + r * STEP)
                    later = first + codes[min(row + np.uintp(16), last)] * down
                    prefetch(later)
                    if out.shape[1] == 2:
                        prefetch(later + out.strides[1])
                        _add_to(cell, out.strides[1], values)
                    else:
                        store(cell, load(cell) + values)


@compiled
def weigh_by_code(
    columns: Array,
    centres: Array,
    pairs: Array,
    codes: Array,
    table: Array,
    z: Array,
    facts: Array,
    out: Array,
) -> None:
    """out[i] = the sum over k of table[codes[i], k] * z[pairs[k, 0]] * z[pairs[k, 1]], for a flat table."""
    pitch, tile, down, last = z.strides[0], address(z[-1]), 8 * len(pairs), np.uintp(len(codes) - 1)
    for start in range(0, len(codes), RUN):
        count = min(RUN, len(codes) - start)
        pack(columns, centres, centres[:0], start, count, z, facts)
        for i in range(0, count, LANES):
            total, rows = splat(0.0), address(z) + 8 * i
            for first in range(0, len(pairs), LANES):
                for r in range(LANES):
                    cell = codes[min(np.uintp(start + i + r), last)]
                    store(tile + r * STEP, load(address(table) + cell * down + 8 * first))
                transpose(tile, STEP, tile, STEP)
                for k in range(first, min(first + LANES, len(pairs))):
                    product = load(rows + pairs[k, 0] * pitch) * load(rows + pairs[k, 1] * pitch)
                    total = madd(load(tile + (k - first) * STEP), product, total)
            store(address(out) + 8 * (start + i), total)


@compiled
def project(
    columns: Array, centres: Array, factors: Array, size: int, z: Array, facts: Array, out: Array
) -> None:
    """out[0] = factors[0] @ z, and out[1] = the sum of (factors[k] @ z)^2 over the other k.

    Row k of `factors` is zero before its entry k - 1. Four vectors go together, to hide latency.
    """
    pitch = z.strides[0]
    for start in range(0, size, RUN):
        count = min(RUN, size - start)
        pack(columns, centres, centres[:0], start, count, z, facts)
        for i in range(0, 8 * count, 4 * STEP):
            for j in range(len(columns)):
                for line in range(0, 4 * STEP, 64):
                    prefetch(_coming(columns, j, start) + i + line)
            q0 = q1 = q2 = q3 = splat(0.0)
            for k in range(len(factors)):
                s0 = s1 = s2 = s3 = splat(0.0)
                for j in range(max(k - 1, 0), len(z)):
                    factor, at = splat(factors[k, j]), address(z) + j * pitch + i
                    s0, s1 = madd(factor, load(at), s0), madd(factor, load(at + STEP), s1)
                    s2, s3 = madd(factor, load(at + 2 * STEP), s2), madd(factor, load(at + 3 * STEP), s3)
                if k:
                    q0, q1, q2, q3 = madd(s0, s0, q0), madd(s1, s1, q1), madd(s2, s2, q2), madd(s3, s3, q3)
                if k == 0 or k == len(factors) - 1:
                    at = address(out) + min(k, 1) * out.strides[0] + 8 * start + i
                    for n, values in enumerate((q0, q1, q2, q3) if k else (s0, s1, s2, s3)):
                        store(at + n * STEP, values)


@compiled
def exact_sums(columns: Array, factors: Array, size: int, z: Array, facts: Array, out: Array) -> None:
    """out = factors @ z, worked in double-double and rounded once."""
    pitch, centres = z.strides[0], np.zeros(len(columns))
    for start in range(0, size, RUN):
        count = min(RUN, size - start)
        pack(columns, centres, centres[:0], start, count, z, facts)
        for k in range(len(factors)):
            used = np.flatnonzero(factors[k])
            for i in range(0, 8 * count, STEP):
                high = low = splat(0.0)
                for j in used:
                    factor, values = splat(factors[k, j]), load(address(z) + j * pitch + i)
                    product = factor * values
                    high, error = two_sum(high, product)
                    low = low + (error + fma(factor, values, splat(0.0) - product))
                store(address(out) + k * out.strides[0] + 8 * start + i, high + low)


@compiled
def less_by_code(
    columns: Array, centres: Array, tables: Array, codes: Array, size: int, z: Array, facts: Array, out: Array
) -> None:
    """out[:, i] = z[1:, i] less the row codes[k][i] of each table k, which has room to spare at its end.
    The rows are summed side by side in the last LANES rows of z, and turned to lie as the columns do."""
    width, pitch, picked, tile = len(columns), z.strides[0], address(z[-LANES]), address(z[-LANES - 1])
    for start in range(0, size, RUN):
        count = min(RUN, size - start)
        pack(columns, centres, centres[:0], start, count, z, facts)
        for first in range(0, width, LANES):
            for k in range(len(tables)):
                table, own = tables[k, 0] + 8 * first, codes[k, 0] + 8 * start
                for i in range(count):
                    at, values = picked + i * STEP, load(table + 8 * width * integer(own + 8 * i))
                    store(at, load(at) + values if k else values)
            for i in range(0, count, LANES):
                transpose(picked + i * STEP, STEP, tile, STEP)
                for j in range(first, min(first + LANES, width)):
                    left = load(address(z) + (1 + j) * pitch + 8 * i) - load(tile + (j - first) * STEP)
                    store(address(out) + j * out.strides[0] + 8 * (start + i), left)
