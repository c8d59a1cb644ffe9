"""Tables of the weight in each cell of two factors, dense or in SciPy's CSR form, and their products."""

from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from linmod.core.primitives import aligned
from linmod.core.wide import Array

Table = Any

MANY = 2**19  # cells from which the input is `large`: compiled kernels then pay for their loading


def tabulate(rows: Array, columns: Array | None, shape: tuple[int, int], weights: Array | None) -> Array:
    """The dense table of one or two sets of codes."""
    if len(rows) > MANY:
        from linmod.core.effects import kernels

        table = np.zeros(shape)
        kernels.tabulate(
            rows, rows[:0] if columns is None else columns, np.empty(0) if weights is None else weights, table
        )
        return table
    cells = rows if columns is None else rows * np.intp(shape[1]) + columns
    return np.bincount(cells, weights, prod(shape)).astype(float, copy=False).reshape(shape)


def table_of(rows: Array, columns: Array, shape: tuple[int, int], weights: Array | None) -> Table:
    """Dense if that is no larger than the cells."""
    if prod(shape) <= 2 * len(rows) and shape[1] <= 100:
        return tabulate(rows, columns, shape, weights)
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])))
    if len(starts) < 0.8 * len(rows):  # neighbours often share a cell
        weights = (
            np.diff(starts, append=len(rows)) * 1.0 if weights is None else np.add.reduceat(weights, starts)
        )
        rows, columns = rows.take(starts), columns.take(starts)
    return sparse.csr_array((np.ones(len(rows)) if weights is None else weights, (rows, columns)), shape)


def dummies(codes: Array, levels: int, values: Array) -> Table:
    """A row for each code, with its value in the code's column."""
    starts = np.arange(len(codes) + 1, dtype=np.int32 if len(codes) < 2**31 else np.intp)
    return sparse.csr_array((values, codes.astype(starts.dtype, copy=False), starts), (len(codes), levels))


def scaled_rows(factors: Array, table: Table) -> Table:
    if isinstance(table, np.ndarray):
        return np.einsum("i,ij->ij", factors, table)  # faster than broadcasting over a few columns
    values = table.data * np.repeat(factors, np.diff(table.indptr))
    return sparse.csr_array((values, table.indices, table.indptr), table.shape)


def _parts(table: Table) -> tuple[Array, Array, Array]:
    return table.indptr, table.indices, table.data


def crossed(left: Table, right: Table, large: bool) -> Table:
    """left' right."""
    if not (sparse.issparse(left) and sparse.issparse(right)):
        return left.T @ right
    left, width = left.T.tocsr(), right.shape[1]
    if not large:
        return left @ right
    from linmod.core.effects import kernels

    most = min(int(np.diff(right.indptr).take(left.indices).sum()), left.shape[0] * width) + 1
    index = np.int32 if most < 2**31 else np.intp
    starts = np.zeros(left.shape[0] + 1, index)
    places = np.empty(most, index)
    values = np.empty(most)
    kernels.product(_parts(left), _parts(right), width, (starts, places, values))
    return sparse.csr_array((values[: starts[-1]], places[: starts[-1]], starts), (left.shape[0], width))


def times(square: Table, columns: Array, large: bool) -> Array:
    """A square sparse matrix times some columns."""
    if not large:
        return square @ columns
    from linmod.core.effects import kernels
    from linmod.core.lanes import LANES

    padded, out = aligned(2, len(columns), -(-columns.shape[1] // LANES) * LANES)
    padded[:, : columns.shape[1]] = columns
    kernels.times(_parts(square), padded, out)
    return out[:, : columns.shape[1]]
