"""The normal equations of the dummies, and their solution.

Eliminating the factor with the most levels leaves S = B - A' inv(D) A, where D is that factor's
part of the equations, B that of the others, and A joins the two. Conjugate gradients solve with S.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import combinations, combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from linmod.core.effects.multigrid import Operator, jacobi, multigrid
from linmod.core.effects.tables import MANY, crossed, scaled_rows, table_of, times
from linmod.core.wide import Array
from linmod.errors import LinmodError

TOLERANCE = 1e-10  # of the error in the fitted effects, relative to the column's length
MOST_ITERATIONS = 20_000
# Products for each cell, in forming S: few enough to form it at once, and the most for which
# it is formed after _PATIENCE plain iterations have not been enough.
_FEW_PRODUCTS, _MOST_PRODUCTS, _PATIENCE = 3, 40, 60


class _System(NamedTuple):
    times: Operator
    precondition: Operator


class Equations:
    """Factors come with the largest first. The others' levels are numbered one factor after another."""

    def __init__(self, codes: Sequence[Array], sizes: Sequence[int], weights: Array | None) -> None:
        self.codes, self.sizes, self.others = codes, list(sizes), range(1, len(sizes))
        self.tables = {
            (j, k): table_of(codes[j], codes[k], (sizes[j], sizes[k]), weights)
            for j, k in combinations(range(len(sizes)), 2)
        }
        if not self.others:
            self.inverse = 1 / np.bincount(codes[0], weights, sizes[0])
            return
        joining = [self.tables[0, k] for k in self.others]
        self.inverse = 1 / (joining[0] @ np.ones(sizes[1]))  # of D
        self.totals = np.concatenate([np.ones(sizes[0]) @ table for table in joining])  # B's diagonal
        widths = sum(np.diff(table.indptr) * 1.0 for table in joining if sparse.issparse(table))
        products = min(np.sum(np.square(widths)), float(len(self.totals)) ** 2) / (len(codes[0]) + 10**5)
        self.system = self._formed if products <= _FEW_PRODUCTS else self._implicit()
        self.may_form = _FEW_PRODUCTS < products <= _MOST_PRODUCTS

    def split(self, others: Array) -> list[Array]:
        """Rows for the other factors' levels, by factor."""
        return np.split(others, np.cumsum(self.sizes[1:-1], dtype=np.intp))

    def to_first(self, others: Array) -> Array:
        """inv(D) A others."""
        parts = (self.tables[0, k] @ part for k, part in zip(self.others, self.split(others), strict=True))
        total = next(parts)
        for part in parts:
            total += part
        return scaled_rows(self.inverse, total)

    def _to_others(self, first: Array) -> Array:
        """A' first."""
        return np.vstack([self.tables[0, k].T @ first for k in self.others])

    def _others_less(self, part: Callable[[int, int], Any]) -> Any:
        """B less a symmetric matrix, given by its parts for pairs of factors."""
        made, totals = {}, self.split(self.totals)
        for j, k in combinations_with_replacement(self.others, 2):
            own = sparse.diags_array(totals[k - 1], format="csr") if k == j else self.tables[j, k]
            made[j, k] = sparse.csr_array(own - part(j, k))
        rows = [[made[j, k] if j <= k else made[k, j].T.tocsr() for k in self.others] for j in self.others]
        return sparse.block_array(rows, format="csr")

    @cached_property
    def _formed(self) -> _System:
        roots, large = np.sqrt(self.inverse), len(self.codes[0]) > MANY
        scaled = {k: scaled_rows(roots, self.tables[0, k]) for k in self.others}
        matrix = self._others_less(lambda j, k: crossed(scaled[j], scaled[k], large))
        factor = np.repeat(np.array(self.others, np.int16), self.sizes[1:])
        return _System(partial(times, matrix, large=large), multigrid(matrix, self.totals, factor, large))

    def _implicit(self) -> _System:
        """Where S would be much denser than A, the levels are mostly so well mixed that a diagonal serves."""
        within = self._others_less(lambda j, k: 0)
        diagonal = self.totals - np.concatenate([self.inverse @ self.tables[0, k] ** 2 for k in self.others])
        return _System(
            lambda x: within @ x - self._to_others(self.to_first(x)), jacobi(diagonal, self.totals)
        )

    def iterate(self, targets: Array, squares: Array) -> Array:
        """inv(S) targets, each column until its error is small against its sum of squares."""
        solution = np.zeros_like(targets)
        residual = targets.copy()
        limits = TOLERANCE**2 * squares
        stages = [(lambda: self.system, _PATIENCE if self.may_form else MOST_ITERATIONS)]
        if self.may_form:
            stages.append((lambda: self._formed, MOST_ITERATIONS))
        if any(_conjugate_gradients(system(), solution, residual, limits, most) for system, most in stages):
            return solution
        raise LinmodError(
            "The absorbed effects did not converge. Their levels are barely connected, or the weights "
            "are extremely unequal. Absorb fewer effects, or combine rare levels."
        )

    def solve(self, sums: Sequence[Array], squares: Array) -> list[Array]:
        """Each factor's effects on some columns, from their weighted sums by level and their sums of squares."""
        first = scaled_rows(self.inverse, sums[0])
        if not self.others:
            return [first]
        others = self.iterate(np.vstack(sums[1:]) - self._to_others(first), squares)
        first -= self.to_first(others)
        return [first, *self.split(others)]


def _conjugate_gradients(system: _System, solution: Array, residual: Array, limits: Array, most: int) -> bool:
    """Improve all columns at once, in place. Whether the energy of each one's error fell to its limit."""
    direction = system.precondition(residual)
    energy = np.einsum("ij,ij->j", residual, direction)

    def times_ratio(columns: Array, above: Array, below: Array) -> Array:
        ratios = np.divide(above, below, where=active, out=np.zeros(len(active)))
        return columns @ np.diag(ratios) if len(ratios) < 16 else columns * ratios  # whichever is faster

    for _ in range(most):
        if not (active := energy > limits).any():
            return True
        image = system.times(direction)
        curvature = np.einsum("ij,ij->j", direction, image)
        if (curvature[active] <= 0).any():
            break
        solution += times_ratio(direction, energy, curvature)
        residual -= times_ratio(image, energy, curvature)
        smoothed, before = system.precondition(residual), energy
        energy = np.einsum("ij,ij->j", residual, smoothed)
        direction = smoothed + times_ratio(direction, energy, before)
    return False
