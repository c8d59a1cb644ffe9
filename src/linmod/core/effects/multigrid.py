"""Preconditioners for the effects' equations.

On a weakly connected panel plain iterations crawl, because a change must travel level by level
along the chain. So the preconditioner also works on ever coarser groups of tightly linked levels
(aggregation multigrid in additive form; Bramble, Pasciak and Xu 1990).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from linmod.core.effects.tables import crossed, dummies, scaled_rows, tabulate
from linmod.core.factor import orthonormalize
from linmod.core.wide import Array

Operator = Callable[[Array], Array]

_COARSEST = 600  # levels that are solved for directly


def _inverse(diagonal: Array, totals: Array) -> Array:
    """A level that the first factor explains entirely has only rounding left, and gets 0."""
    return 1 / np.where(diagonal > 1e-12 * totals, diagonal, np.inf)


def jacobi(diagonal: Array, totals: Array) -> Operator:
    """`totals` holds each level's weight."""
    return partial(scaled_rows, _inverse(diagonal, totals))


def _strongest_links(matrix: Any, inverse: Array, factor: Array) -> Array:
    """The groups that form when each level joins the level of its own factor that it is most strongly linked to."""
    size, starts, lengths = len(inverse), matrix.indptr, np.diff(matrix.indptr)
    noise = 1 + 0.1 * np.random.default_rng(0).random(size)  # breaks ties along a chain
    strength = (noise * np.sqrt(inverse)).take(matrix.indices)
    strength *= matrix.data  # links are negative
    strength *= np.repeat(factor, lengths) == factor.take(matrix.indices)
    best = np.zeros(size)
    best[lengths > 0] = np.minimum.reduceat(strength, starts[:-1][lengths > 0])
    chosen = np.flatnonzero(strength == np.repeat(np.where(best < 0, best, np.nan), lengths))
    ends = np.searchsorted(starts, chosen, "right") - 1, matrix.indices[chosen]
    return connected_components(sparse.coo_array((np.ones(len(chosen)), ends), (size, size)), False)[1]


def multigrid(matrix: Any, totals: Array, factor: Array, large: bool, share: float = 1.0) -> Operator:
    """For a matrix whose levels have the weights `totals` and belong to the factors `factor`.
    The middle grids overlap, so each counts with a `share` of a half."""
    size = len(totals)
    if size <= _COARSEST:
        root = orthonormalize(matrix.toarray() if sparse.issparse(matrix) else matrix, 1e-11 * totals)[1]
        return (root @ root.T).__matmul__
    inverse = _inverse(matrix.diagonal(), totals)
    groups = _strongest_links(matrix, inverse, factor)
    groups[inverse == 0] = -1  # these need no further solving
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    if (count := len(first)) > 0.9 * size:
        return partial(scaled_rows, inverse)
    members = dummies(groups, count, (inverse > 0) * 1.0)
    columns = groups.astype(matrix.indices.dtype).take(matrix.indices)
    if count <= _COARSEST:
        coarse = tabulate(np.repeat(groups, np.diff(matrix.indptr)), columns, (count, count), matrix.data)
    else:
        coarse = crossed(
            members, sparse.csr_array((matrix.data, columns, matrix.indptr), (size, count)), large
        )
    gather = members.T.tocsr()
    own = share * inverse
    coarser = multigrid(coarse, np.bincount(groups, totals), factor[first], large, 0.5)
    return lambda residual: scaled_rows(own, residual) + coarser(gather @ residual).take(groups, axis=0)
