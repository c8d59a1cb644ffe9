"""The few operations on rows that every statistic is built from.

Each takes float64 columns and works on Z = [1, columns - centres]. `large` selects the compiled
kernel. It follows from the size of the input alone, so that one call always gives the same bits
and a small input never waits for Numba to load.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from linmod.core.wide import Array, exact_products

LARGE = 2**22  # numbers in an input from which compiled kernels pay for their loading
_IN_CACHE = 2**13  # rows whose temporaries in double-double stay in the cache
_WIDE = 40  # columns from which BLAS beats the register tiles
_BLAS_ROWS = 1024  # rows handed to BLAS at once
_ROOM = 32  # values that a kernel may write past the last row
_NONE = np.empty(0)

Columns = Sequence[Array]


class Moments(NamedTuple):
    """Z' W Z, and what was seen of each column on the way."""

    gram: Array
    centres: Array
    low: Array
    high: Array
    checksums: Array


def checksum(values: Array) -> int:
    """The sum of the values' bits modulo 2^64: exact, and the same in any order."""
    return int(np.add.reduce(values.view(np.uint64)))


def shifted(columns: Columns, centres: Array, size: int) -> Array:
    """Z, with a row for each column."""
    z = np.empty((len(columns) + 1, size))
    z[0] = 1.0
    for column, centre, row in zip(columns, centres, z[1:], strict=True):
        np.subtract(column, centre, out=row)
    return z


def _addresses(columns: Columns) -> Array:
    found = [(column.ctypes.data, column.strides[0]) for column in columns]
    return np.array(found, np.int64).reshape(-1, 2)


def aligned(*shape: int) -> Array:
    """Zeros that start on a cache line."""
    memory = np.zeros(prod(shape) + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + prod(shape)].reshape(shape)


def _buffers(columns: int, rows: int, run: int = 0) -> tuple[Array, Array]:
    """A kernel's `z` and `facts`. The odd length keeps z's rows out of each other's cache sets."""
    from linmod.core.kernels import LANES, RUN

    facts = aligned(columns, 5, LANES)
    facts[:, 0], facts[:, 1] = np.inf, -np.inf
    return aligned(rows, (run or RUN) + 8), facts


def _padded(weights: Array | None) -> Array:
    return _NONE if weights is None else np.concatenate([weights, np.zeros(8)])


def moments(
    columns: Columns, centres: Array | None, weights: Array | None, size: int, large: bool
) -> Moments:
    """Weighted cross-products about `centres`, or about centres near the means if None."""
    roots = None if weights is None else np.sqrt(weights)
    if not large:
        return _numpy_moments(columns, centres, weights, roots, size)
    if centres is not None:
        return _compiled_moments(columns, centres, roots, size)
    guess = np.array([column[:: size // 32 + 1] for column in columns]).mean(axis=1)
    found = _compiled_moments(columns, guess, roots, size)
    drift = found.gram[0, 1:] / found.gram[0, 0]
    if (drift * found.gram[0, 1:] > 0.5 * found.gram.diagonal()[1:]).any():  # a poor guess
        return _compiled_moments(columns, guess + drift, roots, size)
    return found


def _numpy_moments(
    columns: Columns, centres: Array | None, weights: Array | None, roots: Array | None, size: int
) -> Moments:
    z = np.empty((len(columns) + 1, size))
    z[0] = 1.0
    for j, column in enumerate(columns, 1):
        z[j] = column
    body = z[1:]
    low, high = np.minimum.reduce(body, 1), np.maximum.reduce(body, 1)
    checksums = np.add.reduce(body.view(np.uint64), 1)
    if centres is None:
        centres = body @ z[0] / size if weights is None else body @ weights / weights.sum()
        centres = np.minimum(np.maximum(centres, low), high)  # a constant becomes exactly 0
    body -= centres[:, None]
    if roots is not None:
        z *= roots
    return Moments(_self_product(z), centres, low, high, checksums)


def _self_product(z: Array) -> Array:
    """z @ z.T. For a few long rows, BLAS's kernel for small matrices is several times faster than the
    symmetric one, which NumPy would choose if both operands started at the same address."""
    width, whole = len(z), z.shape[1] - z.shape[1] % _BLAS_ROWS
    if whole < 2 * _BLAS_ROWS or width > 24:
        return z @ z.T
    runs = z[:, :whole].reshape(width, -1, _BLAS_ROWS).transpose(1, 0, 2)
    rest = z[:, whole:]
    gram = rest @ rest.T
    gram[:, 1:] += (runs @ runs[:, 1:].mT).sum(axis=0)
    gram[0, 0] = np.einsum("i,i", z[0], z[0])
    return np.where(_upper(width), gram, gram.T)


@lru_cache(maxsize=32)
def _upper(width: int) -> Array:
    return np.tri(width, dtype=bool).T


def _compiled_moments(columns: Columns, centres: Array, roots: Array | None, size: int) -> Moments:
    from linmod.core import kernels

    width, arguments = len(columns) + 1, (_addresses(columns), centres, _padded(roots))
    if width < _WIDE:
        z, facts = _buffers(len(columns), -(-width // 3) * 3)
        lanes = aligned(len(z), len(z), 2 * kernels.LANES)
        kernels.gram(*arguments, size, z, facts, lanes)
        gram = lanes.sum(axis=2)[:width, :width]
        gram = np.where(_upper(width), gram, gram.T)
    else:
        gram = np.zeros((width, width))
        z, facts = _buffers(len(columns), width, _BLAS_ROWS)
        for start in range(0, size, _BLAS_ROWS):
            count = min(_BLAS_ROWS, size - start)
            kernels.pack(*arguments, start, count, z, facts)
            gram += z[:, :count] @ z[:, :count].T
    low, high = facts[:, 0].min(axis=1), facts[:, 1].max(axis=1)
    return Moments(gram, centres, low, high, facts[:, 2].view(np.uint64).sum(axis=1))


def add_by_code(
    columns: Columns,
    centres: Array,
    weights: Array | None,
    pairs: Array,
    codes: Array,
    cells: int,
    large: bool,
    compensated: bool = True,
) -> Array:
    """For each code, the weighted sum of Z[i] Z[j] for each (i, j) in `pairs`.

    Cross-products need `compensated` sums: one cell may hold every row, and a plain running sum of a repeated
    value rounds the same way each time.
    """
    if weights is None and not len(columns):  # only counts
        return np.bincount(codes, minlength=cells)[:, None].astype(float)
    if large or len(codes) * len(pairs) > 8 * LARGE:
        from linmod.core import kernels

        out = aligned(cells, 1 + compensated, -(-len(pairs) // kernels.LANES) * kernels.LANES)
        buffers = _buffers(len(columns), len(columns) + 2 + out.shape[2])
        codes = np.require(codes, np.intp, ["C", "W"])
        products = pairs[:0] if pairs.tolist() == [[0, j] for j in range(len(columns) + 1)] else pairs
        kernels.add_by_code(_addresses(columns), centres, _padded(weights), products, codes, *buffers, out)
        return out[:, 0, : len(pairs)] + out[:, 1, : len(pairs)] if compensated else out[:, 0, : len(pairs)]
    out = np.zeros((len(pairs), cells))
    if compensated:  # sorted by code, each cell is a slice, which NumPy sums in pairs
        order = np.argsort(codes.astype(np.uint16) if cells <= 2**16 else codes, kind="stable")
        counts = np.bincount(codes, minlength=cells)
        present = np.flatnonzero(counts)
        starts = (counts.cumsum() - counts)[present]
        columns = [c.take(order) for c in columns]
        weights = None if weights is None else weights.take(order)
    z = shifted(columns, centres, len(codes))
    weighted = z if weights is None else z * weights
    for k, (i, j) in enumerate(pairs.tolist()):
        terms = weighted[j] * z[i] if i else weighted[j]
        if compensated:
            out[k, present] = np.add.reduceat(terms, starts)
        else:
            out[k] = np.bincount(codes, terms, cells)
    return out.T


def weigh_by_code(
    columns: Columns, centres: Array, pairs: Array, codes: Array, table: Array, large: bool
) -> Array:
    """For each row, the sum of table[code, k] Z[i] Z[j] over the pairs k = (i, j): the transpose of
    `add_by_code`. The table must come from `with_room`."""
    if large:
        from linmod.core import kernels

        out = np.empty(len(codes) + _ROOM)
        buffers = _buffers(len(columns), len(columns) + 2)
        codes = np.require(codes, np.intp, ["C", "W"])
        kernels.weigh_by_code(_addresses(columns), centres, pairs, codes, table.ravel(), *buffers, out)
        return out[: len(codes)]
    z, terms = shifted(columns, centres, len(codes)), table.T.take(codes, axis=1)
    for k in range(len(z), len(pairs)):  # the first pairs are (0, 0), (0, 1), ...
        terms[pairs[k, 1]] += terms[k] * z[pairs[k, 0]]
    return np.einsum("ij,ij->j", terms[: len(z)], z)


def with_room(table: Array) -> Array:
    """A copy that a kernel may read a whole vector past the end of."""
    memory = np.zeros(table.size + 8)
    memory[: table.size] = table.ravel()
    return memory[: table.size].reshape(table.shape)


def less_by_code(
    columns: Columns, centres: Array, tables: Sequence[Array], codes: Sequence[Array], large: bool
) -> Array:
    """The columns less their centres, and less the row of each table that its codes pick.
    The tables must come from `with_room`."""
    size = len(codes[0])
    if large:
        from linmod.core import kernels

        out = np.empty((len(columns), size + _ROOM))
        buffers = _buffers(len(columns), len(columns) + 2 + kernels.LANES)
        tables = [table.ravel() for table in tables]
        codes = [np.ascontiguousarray(c, np.int64) for c in codes]
        addresses = _addresses(columns), np.ascontiguousarray(centres), _addresses(tables), _addresses(codes)
        kernels.less_by_code(*addresses, size, *buffers, out)
        return out[:, :size]
    left = shifted(columns, centres, size)[1:]
    for table, own in zip(tables, codes, strict=True):
        left -= table.take(own, axis=0).T
    return left


def project(columns: Columns, centres: Array, factors: Array, size: int, large: bool) -> tuple[Array, Array]:
    """factors[0] @ Z, and the sum of (factors[k] @ Z)^2 over the other k, which are upper triangular."""
    if large and (len(columns) < _WIDE or len(factors) == 1):
        from linmod.core import kernels

        out, buffers = np.empty((2, size + _ROOM)), _buffers(len(columns), len(columns) + 1)
        kernels.project(_addresses(columns), centres, np.ascontiguousarray(factors), size, *buffers, out)
        return out[0, :size], out[1, :size]
    rows = factors @ shifted(columns, centres, size)
    return rows[0].copy(), np.einsum("ij,ij->j", rows[1:], rows[1:])


def exact_sums(columns: Columns, factors: Array, size: int, large: bool) -> Array:
    """factors @ [1, columns], worked to 32 digits and rounded once."""
    if large or np.count_nonzero(factors) * size > LARGE:
        from linmod.core import kernels

        out = np.empty((len(factors), size + _ROOM))
        buffers = _buffers(len(columns), len(columns) + 1)
        kernels.exact_sums(_addresses(columns), np.ascontiguousarray(factors), size, *buffers, out)
        return out[:, :size]
    rows = shifted(columns, np.zeros(len(columns)), size)
    return np.hstack(
        [exact_products(factors, piece) for piece in np.array_split(rows, 1 + size // _IN_CACHE, 1)]
    )
