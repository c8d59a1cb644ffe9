"""The textbook quantities of a fit: X'X, its inverse and so on, as fractions where the data is small and whole."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.passes.model import Model
from linmod.passes.rows import Rows, reduce_rows
from linmod.stats.goodness import regression_squares

_EXACT_ROWS, _EXACT_COLUMNS, _EXACT_SIZE = 30, 5, 10_000


@dataclass(frozen=True)
class Worked:
    """Aliased columns are left out. `x`, `y`, `weights`, `resid` and `hat` cover the first rows only."""

    names: list[str]
    labels: list[Any]
    x: Array
    y: Array
    weights: Array
    resid: Array
    hat: Array
    xx: Array
    xy: Array
    inverse: Array
    determinant: Any
    coef: Array
    sse: Any
    ssr: Any
    sxx: Any  # of the last column about its mean


def _first_rows(model: Model) -> list[Array]:
    """The raw columns, the rows of Q, the weights, the residuals and the positions of the first rows."""
    reader, inverse = model.reader(), model.solution.inverse

    def head(rows: Rows) -> list[Array]:
        first, sample = np.arange(min(rows.sample.size, _EXACT_ROWS)), rows.sample
        raw = reader.raw(sample, False).take(first).columns().T
        weights = np.ones(len(first)) if sample.weights is None else sample.weights[first]
        return [
            raw,
            rows.block.take(first).transform(inverse).T,
            weights,
            rows.resid[first],
            sample.positions()[first],
        ]

    return reduce_rows(
        model,
        head,
        lambda a, b: [np.concatenate(pair)[:_EXACT_ROWS] for pair in zip(a, b, strict=True)],
        positioned=True,
    )


def worked(model: Model) -> Worked:
    model.refuse_absorbed("The steps", "Enter the effects as factors with C().")
    if not model.solution.rank:
        raise LinmodError("No coefficient could be estimated, so there are no steps to show.")
    solution = model.solution
    p = model.design.p
    kept = np.flatnonzero(model.solution.kept)
    raw, q, weights, resid, positions = _first_rows(model)
    names = [model.names[j] for j in kept]
    labels = model.reread().source.row_labels(positions.tolist())
    x, y, given = raw[:, kept], raw[:, p], np.column_stack([raw, weights])
    small = (
        model.account.used <= _EXACT_ROWS
        and len(kept) <= _EXACT_COLUMNS
        and np.abs(given).max() <= _EXACT_SIZE
    )
    if small and (given == np.round(given)).all():
        x, y, weights = (values.astype(int).astype(object) * Fraction(1) for values in (x, y, weights))
        xx, xy = (x.T * weights) @ x, (x.T * weights) @ y
        inverse, determinant = _inverted(xx)
        coef, hat = inverse @ xy, x @ inverse @ (x.T * weights)
        resid = y - x @ coef
        mean = 0 if solution.constant is None else weights @ y / weights.sum()
        sums = weights @ resid**2, weights @ (y - resid - mean) ** 2, 1 / inverse[-1, -1]
        return Worked(names, labels, x, y, weights, resid, hat, xx, xy, inverse, determinant, coef, *sums)
    columns = solution.coordinates(np.eye(len(solution.gram))[:, kept])
    root = solution.root[kept]
    with np.errstate(over="ignore", under="ignore"):
        volume = np.prod(root.diagonal() ** -2.0) or np.nan
    products = columns.T @ columns, solution.effects @ columns, root @ root.T
    sums = solution.sse, regression_squares(model), root[-1, -1] ** -2
    return Worked(
        names,
        labels,
        x,
        y,
        weights,
        resid,
        q @ q.T * weights,
        *products,
        volume,
        solution.coef[kept],
        *sums,
    )


def _inverted(matrix: Array) -> tuple[Array, Fraction]:
    """The inverse and determinant of a positive definite matrix of fractions, by Gauss-Jordan elimination."""
    rows = np.hstack([matrix, np.eye(len(matrix), dtype=int).astype(object)])
    determinant = Fraction(1)
    for j in range(len(matrix)):
        determinant *= rows[j, j]
        pivot = rows[j] / rows[j, j]
        rows -= np.outer(rows[:, j], pivot)
        rows[j] = pivot
    return rows[:, len(matrix) :], determinant
