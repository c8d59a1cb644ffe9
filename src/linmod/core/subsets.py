"""Exact best subsets by branch and bound on a triangular factor.

The tree is that of Gatu and Kontoghiorghes (2006). A node is an ordered list of terms with its
first few fixed. It gives the fit of every leading part at once, and its children each drop one
free term. Near the root the terms are sorted by importance, which makes the bounds bite
(Hofmann, Gatu and Kontoghiorghes 2007).
"""

from functools import cache
from math import comb
from typing import Any

import numpy as np

from linmod.core.wide import Array

_COMPILED_FROM = 13  # columns; fewer are searched before Numba could load
_UNSORTED = 3  # with so few terms left to add, no bound bites and sorting does not pay
_MOST_WORK = 4 * 10**9  # about ten seconds of rotations


def best_of_each_size(
    matrix: Array, widths: Array, costs: Array, needs: Array, most: int, tolerance: float
) -> list[list[int]] | None:
    """For each total cost, the set of at most `most` terms that best fits the last column of `matrix`.

    Term a has `widths[a]` of the other columns, and is allowed only with each term b where
    needs[a, b]. None if the search would take too long.
    """
    if not most:
        return []
    size, count = matrix.shape[1], len(widths)
    padded = np.vstack([matrix, np.zeros((max(size - len(matrix), 0), size))])
    limit = int(np.sort(costs)[-most:].sum())
    least, best = np.full(limit + 1, np.inf), np.zeros((limit + 1, count), bool)
    run = _compiled() if size > _COMPILED_FROM else _search
    if not run(padded, widths, costs, needs, most, tolerance, least, best):
        return None
    return [np.flatnonzero(chosen).tolist() for chosen in best if chosen.any()]


def sure_size(widths: Array) -> int:
    """The largest `most` whose search ends in time even if no bound bites."""
    count, size = len(widths), int(widths.sum()) + 1
    each = size * (widths**2).mean()
    return next(
        k
        for k in range(count, 0, -1)
        if k == 1 or sum(comb(count, j) for j in range(k + 1)) * each < _MOST_WORK
    )


@cache
def _compiled() -> Any:
    from linmod.core.jit import compiled

    return compiled(_search)


def _search(
    matrix: Array,
    widths: Array,
    costs: Array,
    needs: Array,
    most: int,
    tolerance: float,
    least: Array,
    best: Array,
) -> bool:
    count, size = len(widths), matrix.shape[1]
    depth = min(count, 2**27 // size**2) + 2
    # For each node on the path: the factor of its free columns and the response, its terms, how
    # many of those are fixed, how many there are, and which to drop next.
    factors, orders = np.zeros((depth, size, size)), np.zeros((depth, count), np.intp)
    fixed, length, turn = np.zeros(depth, np.intp), np.zeros(depth, np.intp), np.zeros(depth, np.intp)
    bounds, spare, row = np.zeros(depth), np.zeros((size, size)), np.zeros(size)
    picks, starts, loss = np.zeros(size, np.intp), np.zeros(count, np.intp), np.zeros(count)
    inside, nested, work = np.zeros(count, np.bool_), needs.any(), np.zeros(1, np.int64)

    def refactor(source: Array, top: int, bottom: int, n: int, target: Array) -> float:
        """Rotate the rows top..bottom of the n picked columns into a triangle, and give the sse.
        A dependent column keeps a row of zeros, as in Miller's AS 274."""
        for i in range(n):
            target[i, i] = 0.0
        for i in range(top, bottom):
            for j in range(n):
                row[j] = source[i, picks[j]]
            for j in range(n):
                x, pivot = row[j], target[j, j]
                if x == 0.0 or (pivot == 0.0 and j < n - 1 and abs(x) <= tolerance):
                    continue
                if pivot == 0.0:
                    for k in range(j, n):
                        target[j, k] = row[k]
                    break
                radius = (x * x + pivot * pivot) ** 0.5
                c, s = pivot / radius, x / radius
                for k in range(j, n):
                    target[j, k], row[k] = c * target[j, k] + s * row[k], c * row[k] - s * target[j, k]
                work[0] += n - j
        for i in range(n):
            for j in range(n if target[i, i] == 0.0 else i):
                target[i, j] = 0.0
        work[0] += n * n
        return target[n - 1, n - 1] ** 2

    def locate(d: int) -> int:
        """Where each free term's columns start in node d's factor; returns the response's column."""
        at = 0
        for i in range(fixed[d], length[d]):
            starts[orders[d, i]] = at
            at += widths[orders[d, i]]
        return at

    def pick(terms: Array, without: int, response: int) -> int:
        n = 0
        for term in terms:
            for k in range(widths[term] if term != without else 0):
                picks[n] = starts[term] + k
                n += 1
        picks[n] = response
        return n + 1

    def promising(d: int, first: int, bound: float) -> bool:
        """Whether a set with node d's `first` terms and some later ones could be a best one."""
        low = high = 0
        for i in range(length[d]):
            low, high = low + costs[orders[d, i]] * (i < first), high + costs[orders[d, i]]
        worst = 0.0
        for total in range(low + 1, min(high + 1, len(least))):
            worst = max(worst, least[total])
        return first < most and bound < worst

    def record(terms: Array, last: int, total: int, sse: float) -> None:
        inside[:] = False
        inside[terms], inside[last] = True, True
        if not nested or not (needs[inside] & ~inside).any():
            least[total], best[total] = sse, inside

    def try_each(d: int, j: int, response: int) -> None:
        """With room for one term after the first j, each later one is tried by itself."""
        order, factor, below = orders[d], factors[d], 0.0
        top, end, cost = starts[order[j]], response + 1, costs[order[:j]].sum()
        for i in range(length[d] - 1, j, -1):
            while end > starts[order[i]] + widths[order[i]]:
                end -= 1
                below += factor[end, response] ** 2
            total = cost + costs[order[i]]
            if below < least[total]:
                sse = below + refactor(factor, top, end, pick(order[i : i + 1], -1, response), spare)
                if sse < least[total]:
                    record(order[:j], order[i], total, sse)

    orders[0], length[0] = np.arange(count), count
    bounds[0] = refactor(matrix, 0, len(matrix), pick(orders[0], -1, locate(0)), factors[0])
    d, fresh = 0, True
    while d >= 0:
        order, factor, response = orders[d], factors[d], locate(d)
        free = order[fixed[d] : length[d]]
        if fresh:
            if len(free) > max(count // 2, 4) and fixed[d] < most - _UNSORTED:
                for i, term in enumerate(free):
                    loss[i] = refactor(factor, 0, response + 1, pick(free, term, response), spare)
                free[:] = free[np.argsort(-loss[: len(free)])]
                n = pick(free, -1, response)
                refactor(factor, 0, n, n, spare)
                factor[:n, :n] = spare[:n, :n]
                locate(d)
            sse, total, at = bounds[d], 0, response
            for i in range(length[d]):
                total += costs[order[i]]
            for i in range(length[d] - 1, fixed[d] - 1, -1):
                if i < most and sse < least[total]:
                    record(order[:i], order[i], total, sse)
                for _ in range(widths[order[i]]):
                    at -= 1
                    sse += factor[at, response] ** 2
                total -= costs[order[i]]
            turn[d], fresh = min(length[d] - 2, most - 1), False
        j = turn[d]
        turn[d] -= 1
        if work[0] > _MOST_WORK or d + 2 > depth:
            return False
        if j < fixed[d]:
            d -= 1
        elif j == most - 1:
            try_each(d, j, response)
        elif promising(d, j, bounds[d]) and not (nested and needs[order[:j], order[j]].any()):
            n = 0
            for i in range(length[d]):
                if i != j and not needs[order[i], order[j]]:
                    orders[d + 1, n] = order[i]
                    n += 1
            fixed[d + 1], length[d + 1] = j, n
            picked = pick(orders[d + 1, j:n], -1, response)
            bounds[d + 1] = refactor(factor, starts[order[j]], response + 1, picked, factors[d + 1])
            if promising(d + 1, j, bounds[d + 1]):
                d, fresh = d + 1, True
    return True
