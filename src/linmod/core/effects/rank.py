"""How many of the effects the data can tell apart.

Two factors lose one level for each connected component (Abowd, Creecy and Kramarz 2002).
What further factors lose is the rank of their part of some random null vectors.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from linmod.core.effects.equations import Equations
from linmod.core.wide import Array

_MOST_NUMBERS = 4 * 10**6  # in the null vectors


class Rank(NamedTuple):
    size: int
    exact: bool  # else it may be too high
    links: list[Array]  # a random null vector, by factor; it adds to 0 over an estimable set of levels


def _components(table: Any) -> tuple[int, Array]:
    """Of the graph that joins a table's rows to its columns; the rows' labels come first."""
    table = sparse.csr_array(table)
    size, starts = sum(table.shape), np.pad(table.indptr, (0, table.shape[1]), "edge")
    graph = sparse.csr_array((table.data, table.indices + table.shape[0], starts), (size, size))
    return connected_components(graph, False)


def _first_components(table: Any) -> tuple[int, Array]:
    """The same where no row is empty, in two steps: a few rows join most columns, and leave few links to add."""
    table = sparse.csr_array(table)
    few = table[:: max(table.shape[0] // table.shape[1] // 2, 1)]
    count, labels = _components(few)
    columns = labels[few.shape[0] :]
    ends = columns.take(table.indices)
    rows = ends.take(table.indptr[:-1])
    starts = np.repeat(rows, np.diff(table.indptr))
    new = np.flatnonzero(starts != ends)
    links = sparse.coo_array((np.ones(len(new)), (starts[new], ends[new])), (count, count))
    count, joined = connected_components(links, False)
    return count, joined.take(np.concatenate([rows, columns]))


def _varies_within(codes: Sequence[Array], sizes: Sequence[int], count: int) -> bool:
    """Whether the first `count` cells link all the last factor's levels while the earlier factors stand
    still, as years do within one job. Then it shares only the constant with them."""
    cell = codes[0][:count].astype(np.intp)
    for own, levels in zip(codes[1:-1], sizes[1:-1], strict=True):
        cell = np.unique(cell * levels + own[:count], return_inverse=True)[1]
    table = sparse.csr_array((np.ones(len(cell)), (cell, codes[-1][:count])), (cell.max() + 1, sizes[-1]))
    return _components(table)[0] == 1


def _null_vectors(equations: Equations, count: int, random: np.random.Generator) -> Array:
    """Random changes to the other factors' effects that the first factor's can undo."""
    start = random.normal(size=(len(equations.totals), count))
    return start - equations.iterate(equations.system.times(start), equations.totals @ start**2)


def rank_of(equations: Equations) -> Rank:
    codes, sizes, random = equations.codes, equations.sizes, np.random.default_rng(0)
    links = [np.zeros(size) for size in sizes]
    later = range(2, len(sizes))
    if len(sizes) == 1:
        return Rank(sizes[0], True, links)
    lost, labels = _first_components(equations.tables[0, 1])
    values = random.normal(size=lost)[labels]
    links[:2] = values[: sizes[0]], -values[sizes[0] :]
    if all(
        any(_varies_within(codes[: k + 1], sizes[: k + 1], n * (1000 + sizes[k])) for n in (20, 200))
        for k in later
    ):
        return Rank(sum(sizes) - lost - len(later), True, links)
    count, most = len(sizes) - 1, max(_MOST_NUMBERS // len(equations.totals), 8)
    while True:
        vectors = _null_vectors(equations, count, random)
        further = int((np.linalg.svd(vectors[sizes[1] :], compute_uv=False) > 1e-6).sum())
        if (exact := further < count) or count >= most:
            break
        count = min(4 * count, most)
    null = -equations.to_first(vectors[:, :1]), *equations.split(vectors)
    links = [own + part[:, 0] for own, part in zip(links, null, strict=True)]
    if not exact:  # each factor loses at least its components with any earlier one
        least = (max(_components(equations.tables[j, k])[0] for j in range(k)) for k in later)
        further = max(further, sum(least))
    return Rank(sum(sizes) - lost - further, exact, links)
