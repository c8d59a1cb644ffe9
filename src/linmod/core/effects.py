"""Least squares on the dummies of several factors with very many levels.

The factor with the most levels is eliminated exactly, and conjugate gradients solve for the rest.
On a weakly connected panel plain iterations crawl, because a change must travel level by level
along the chain. So the preconditioner also works on ever coarser groups of tightly linked levels
(aggregation multigrid in additive form; Bramble, Pasciak and Xu 1990).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from linmod.core import primitives
from linmod.core.factor import orthonormalize
from linmod.core.threads import meanwhile
from linmod.core.wide import Array
from linmod.errors import LinmodError

TOLERANCE = 1e-10  # of the error in the fitted effects, relative to the column's length
MOST_ITERATIONS = 20_000
_COARSEST = 600  # levels that are solved for directly
# Products for each cell, in forming the reduced matrix: few enough to form it at once, and the most
# for which it is formed after _PATIENCE plain iterations have not been enough.
_FEW_PRODUCTS, _MOST_PRODUCTS, _PATIENCE = 3, 40, 60


def without_singletons(codes: Sequence[Array], sizes: Sequence[int], counts: Array | None) -> Array | None:
    """Which cells remain when observations alone in a level are dropped, again and again; None for all.
    A level with one cell left knows it by the sum of its cells' numbers, so each round is short."""
    totals = [
        primitives.tabulate(own, None, (size, 1), counts)[:, 0]
        for own, size in zip(codes, sizes, strict=True)
    ]
    lonely = [np.flatnonzero(total == 1) for total in totals]
    if not any(map(len, lonely)):
        return None
    keep, numbers = np.ones(len(codes[0]), bool), np.arange(len(codes[0]), dtype=float)
    sums = [np.bincount(own, numbers, size) for own, size in zip(codes, sizes, strict=True)]
    while len(
        cells := np.unique(np.concatenate([s[at] for s, at in zip(sums, lonely, strict=True)])).astype(
            np.intp
        )
    ):
        keep[cells] = False
        for k, own in enumerate(codes):
            np.subtract.at(totals[k], own[cells], 1)
            np.subtract.at(sums[k], own[cells], cells)
            lonely[k] = own[cells][totals[k][own[cells]] == 1]
    return keep


def _components(table: Any) -> tuple[int, Array]:
    """Of the graph that joins a table's rows to its columns; the rows' labels come first."""
    table = sparse.csr_array(table)
    size, starts = sum(table.shape), np.pad(table.indptr, (0, table.shape[1]), "edge")
    return connected_components(
        sparse.csr_array((table.data, table.indices + table.shape[0], starts), (size, size)), False
    )


def _varies_within(earlier: Sequence[Array], sizes: Sequence[int], codes: Array, size: int) -> bool:
    """Whether the first cells already link all of a factor's levels while the earlier factors stand
    still, as years do within one job. Then it shares only the constant with them."""
    count = min(len(codes), 20_000 + 20 * size)
    cell = np.zeros(count, np.intp)
    for own, levels in zip(earlier, sizes, strict=True):
        cell = np.unique(cell * levels + own[:count], return_inverse=True)[1]
    return (
        _components(sparse.csr_array((np.ones(count), (cell, codes[:count])), (cell.max() + 1, size)))[0] == 1
    )


class Effects:
    """The normal equations of the dummies. Factors come with the largest first, and their levels
    are numbered one factor after another."""

    def __init__(self, codes: Sequence[Array], sizes: Sequence[int], weights: Array | None) -> None:
        self.sizes, self.edges, self.cells = list(sizes), np.cumsum([0, *sizes]), len(codes[0])
        self.large = self.cells > primitives.MANY_CODES
        self.tables = {
            (j, k): _table(codes[j], codes[k], (sizes[j], sizes[k]), weights)
            for j, k in combinations(range(len(sizes)), 2)
        }
        if len(sizes) == 1:
            self.totals = [np.bincount(codes[0], weights, sizes[0]) * 1.0]
            return
        self.totals = [
            self.tables[0, 1] @ np.ones(sizes[1]),
            *(np.ones(sizes[0]) @ self.tables[0, k] for k in range(1, len(sizes))),
        ]
        self.codes, self.components = codes, cache(partial(_components, self.tables[0, 1]))
        self.others = range(1, len(sizes))
        widths = sum(np.diff(t.indptr) * 1.0 for k in self.others if sparse.issparse(t := self.tables[0, k]))
        self.products = min(float(np.sum(np.square(widths))), float(self.edges[-1] - self.edges[1]) ** 2) / (
            self.cells + 10**5
        )
        self.formed = self.products <= _FEW_PRODUCTS
        self.apply: Callable[[Array], Array]
        self.apply, self.levels = self._formed() if self.formed else self._implicit()

    # Eliminating the first factor leaves S = B - A' inv(D) A, where D is the first factor's part of
    # the normal equations, B that of the others, and A joins the two.

    def _blocks(self, less: Callable[[int, int], Any]) -> Any:
        made = {}
        for j, k in combinations_with_replacement(self.others, 2):
            own = sparse.diags_array(self.totals[k], format="csr") if k == j else self.tables[j, k]
            made[j, k] = sparse.csr_array(own if (part := less(j, k)) is None else own - part)
        rows = [[made[j, k] if j <= k else made[k, j].T.tocsr() for k in self.others] for j in self.others]
        return sparse.block_array(rows, format="csr")

    def _formed(self) -> tuple[Callable[[Array], Array], list[tuple[Array, Any]]]:
        scaled = {k: _scaled(self.tables[0, k], np.sqrt(self.totals[0])) for k in self.others}
        across = {k: table.T.tocsr() if sparse.issparse(table) else table.T for k, table in scaled.items()}
        matrix = self._blocks(lambda j, k: across[j] @ scaled[k])
        levels = _hierarchy(
            matrix,
            np.concatenate(self.totals[1:]),
            np.repeat(np.array(self.others, np.int16), self.sizes[1:]),
        )
        return partial(primitives.sparse_times, matrix, large=self.large), levels

    def _implicit(self) -> tuple[Callable[[Array], Array], list[tuple[Array, Any]]]:
        """Where S would be much denser than A, the levels are mostly so well mixed that a diagonal serves."""
        within, full, tables = self._blocks(lambda j, k: None), np.concatenate(self.totals[1:]), self.tables
        diagonal = full - np.concatenate([(1 / self.totals[0]) @ tables[0, k] ** 2 for k in self.others])
        levels = [(_inverse_diagonal(diagonal, full), None)]
        return lambda x: within @ x - self._to_others(self._to_first(x) / self.totals[0][:, None]), levels

    def _to_first(self, x: Array) -> Array:
        parts = np.split(x, self.edges[2:-1] - self.edges[1])
        return sum(
            (self.tables[0, k] @ part for k, part in enumerate(parts[1:], 2)), self.tables[0, 1] @ parts[0]
        )

    def _to_others(self, x: Array) -> Array:
        return np.vstack([self.tables[0, k].T @ x for k in range(1, len(self.sizes))])

    def _precondition(self, residual: Array, depth: int = 0) -> Array:
        inverse, gather = self.levels[depth]
        own = inverse * residual if inverse.shape[1] == 1 else inverse @ residual
        return (
            own
            if gather is None
            else own + self._precondition(gather[0] @ residual, depth + 1).take(gather[1], axis=0)
        )

    def _iterate(self, targets: Array, squares: Array) -> Array:
        """Conjugate gradients on all columns at once, each until its error is small against `squares`."""
        solution, residual = np.zeros_like(targets), targets.copy()
        direction = self._precondition(residual)
        energy = np.einsum("ij,ij->j", residual, direction)
        for iteration in range(MOST_ITERATIONS):
            if iteration == _PATIENCE and not self.formed and self.products <= _MOST_PRODUCTS:
                self.formed, (self.apply, self.levels) = True, self._formed()
                return solution + self._iterate(residual, squares)
            if not (active := energy > TOLERANCE**2 * squares).any():
                return solution
            image = self.apply(direction)
            curvature = np.einsum("ij,ij->j", direction, image)
            if (curvature[active] <= 0).any():
                break
            step = np.divide(energy, curvature, where=active, out=np.zeros(len(active)))
            solution += step * direction
            residual -= step * image
            smoothed, before = self._precondition(residual), energy
            energy = np.einsum("ij,ij->j", residual, smoothed)
            direction = (
                smoothed + np.divide(energy, before, where=active, out=np.zeros(len(active))) * direction
            )
        raise LinmodError(
            "The absorbed effects did not converge. Their levels are barely connected, or the weights "
            "are extremely unequal. Absorb fewer effects, or combine rare levels."
        )

    def solve(self, sums: Array, squares: Array) -> Array:
        """The effects on each column, from its weighted sums by level and its sum of squares."""
        means = sums[: self.edges[1]] / self.totals[0][:, None]
        if len(self.sizes) == 1:
            return means
        counted = meanwhile(self.components)  # on a core that the iterations leave idle
        rest = self._iterate(sums[self.edges[1] :] - self._to_others(means), squares)
        counted()
        return np.vstack([means - self._to_first(rest) / self.totals[0][:, None], rest])

    def _null_vectors(self, count: int, random: np.random.Generator) -> Array:
        """Random changes to the other factors' effects that the first factor's can undo."""
        start = random.normal(size=(self.edges[-1] - self.edges[1], count))
        return start - self._iterate(self.apply(start), np.concatenate(self.totals[1:]) @ start**2)

    def identify(self) -> tuple[int, bool, Array]:
        """The rank of the dummies, whether that is exact, and a random vector of their null space:
        a combination of levels is estimable if that vector's entries for them add to zero.

        Two factors lose one level for each connected component (Abowd, Creecy and Kramarz 2002).
        What further factors lose is the rank of their part of some random null vectors.
        """
        random, null = np.random.default_rng(0), np.zeros(self.edges[-1])
        if len(self.sizes) == 1:
            return self.sizes[0], True, null
        (lost, labels), codes, sizes = self.components(), self.codes, self.sizes
        null[: self.edges[2]] = random.normal(size=lost)[labels] * np.repeat([1, -1], self.sizes[:2])
        count, most = len(self.sizes) - 1, max(4 * 10**6 // (self.edges[-1] - self.edges[1]), 8)
        if all(_varies_within(codes[:k], sizes[:k], codes[k], sizes[k]) for k in range(2, len(sizes))):
            return int(self.edges[-1] - lost - (len(self.sizes) - 2)), True, null
        while True:
            vectors = self._null_vectors(count, random)
            further = int((np.linalg.svd(vectors[self.sizes[1] :], compute_uv=False) > 1e-6).sum())
            if further < count or count >= most:
                break
            count = min(4 * count, most)
        null += np.concatenate([-self._to_first(vectors[:, :1])[:, 0] / self.totals[0], vectors[:, 0]])
        exact = further < count
        if not exact:  # each factor loses at least its components with any earlier one
            further = max(
                further,
                sum(
                    max(_components(self.tables[j, k])[0] for j in range(k))
                    for k in range(2, len(self.sizes))
                ),
            )
        return int(self.edges[-1] - lost - further), exact, null


def _table(rows: Array, columns: Array, shape: tuple[int, int], weights: Array | None) -> Any:
    """The weight in each cell of two factors: dense if that is no larger than the cells."""
    if shape[0] * shape[1] <= 2 * len(rows) and shape[1] <= 100:
        return primitives.tabulate(rows, columns, shape, weights)
    # Neighbouring rows often share a cell, and merging those first shortens the sort.
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])))
    sums = np.diff(starts, append=len(rows)) * 1.0 if weights is None else np.add.reduceat(weights, starts)
    return sparse.csr_array((sums, (rows[starts], columns[starts])), shape)


def _scaled(table: Any, totals: Array) -> Any:
    if not sparse.issparse(table):
        return table * (1 / totals)[:, None]
    return sparse.csr_array(
        (table.data / np.repeat(totals, np.diff(table.indptr)), table.indices, table.indptr), table.shape
    )


def _inverse_diagonal(diagonal: Array, full: Array) -> Array:
    """A level that the first factor explains entirely has only rounding left, and gets 0."""
    return (1 / np.where(diagonal > 1e-12 * full, diagonal, np.inf))[:, None]


def _hierarchy(matrix: Any, full: Array, factor: Array) -> list[tuple[Array, Any]]:
    """For each coarseness: an inverse, and how its levels gather into the next. Each level joins
    the level of its own factor that it is most strongly linked to."""
    levels: list[tuple[Array, Any]] = []
    random = np.random.default_rng(0)
    while (size := len(full)) > _COARSEST:
        inverse, rows = (
            _inverse_diagonal(matrix.diagonal(), full),
            np.repeat(np.arange(size), np.diff(matrix.indptr)),
        )
        pull = (1 + 0.1 * random.random(size)) * np.sqrt(inverse[:, 0])  # the noise breaks ties along a chain
        strength = matrix.data * pull.take(matrix.indices)  # links are negative
        strength[np.repeat(factor, np.diff(matrix.indptr)) != factor.take(matrix.indices)] = 0.0
        best = np.minimum.reduceat(np.append(strength, 0.0), matrix.indptr[:-1])
        strongest = np.flatnonzero(
            strength == np.repeat(np.where(best < 0, best, np.nan), np.diff(matrix.indptr))
        )
        links = sparse.coo_array(
            (np.ones(len(strongest)), (rows[strongest], matrix.indices[strongest])), (size, size)
        )
        groups = connected_components(links, False)[1]
        groups[inverse[:, 0] == 0] = -1  # these need no further solving
        _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
        if len(first) > 0.9 * size:
            return [*levels, (inverse, None)]
        gather = sparse.csr_array(((inverse[:, 0] > 0) * 1.0, (groups, np.arange(size))))
        columns, shape = groups.astype(matrix.indices.dtype).take(matrix.indices), (len(first), len(first))
        levels.append((inverse / (2 if levels else 1), (gather, groups)))  # the middle ones overlap
        full, factor = np.bincount(groups, full), factor[first]
        if len(first) <= _COARSEST:
            matrix = primitives.tabulate(groups.take(rows), columns, shape, matrix.data)
        else:
            matrix = gather @ sparse.csr_array((matrix.data, columns, matrix.indptr), (size, len(first)))
    root = orthonormalize(matrix.toarray() if sparse.issparse(matrix) else matrix, 1e-11 * full)[1]
    return [*levels, (root @ root.T, None)]
