"""What scale(), poly() and the splines learn from the data, in flat memory.

A learner is a generator. It yields a question, which is asked of every batch; it is sent the
merged answer; and at last it returns its constants. So nothing depends on where batches are cut.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linmod.core.wide import Array
from linmod.formula.curves import monic_polynomials
from linmod.formula.functions import LEARNED, call_of, column_count, inner_knots
from linmod.formula.syntax import Node

_MOST_SORTED = 2**19  # values gathered in one place to find quantiles
_DIGIT = 16  # bits settled by each pass of the search for a quantile


class Question(NamedTuple):
    ask: Callable[[Array, Array | None], Any]  # of a batch's values and their counts
    merge: Callable[[Any, Any], Any]


class _Spread(NamedTuple):
    rows: int
    total: float
    mean: float
    squares: float
    low: float
    high: float


Learner = Generator[Question, Any, tuple[float, ...]]


def learns(node: Node) -> bool:
    if node.op != "call":
        return False
    return call_of(node).function in LEARNED and not call_of(node).options.get("raw")


def _spread(x: Array, counts: Array | None) -> _Spread:
    total = len(x) if counts is None else counts.sum()
    mean = float(np.clip(np.average(x, weights=counts), x.min(), x.max()))
    squares = np.average((x - mean) ** 2, weights=counts) * total
    return _Spread(len(x), total, mean, squares, x.min(), x.max())


def _merge_spreads(a: _Spread, b: _Spread) -> _Spread:
    # Chan, Golub and LeVeque (1979); raw sums cancel when the mean dwarfs the spread.
    total, step = a.total + b.total, b.mean - a.mean
    squares = a.squares + b.squares + step**2 * a.total * b.total / total
    mean = a.mean + step * b.total / total
    return _Spread(a.rows + b.rows, total, mean, squares, min(a.low, b.low), max(a.high, b.high))


def learner(node: Node) -> Learner:
    call = call_of(node)
    spread: _Spread = yield Question(_spread, _merge_spreads)
    about_zero = 0.0 if call.options.get("center", True) else spread.total * spread.mean**2
    sd = ((spread.squares + about_zero) / max(spread.total - 1, 1)) ** 0.5
    if call.function in ("mean", "sd", "center") or call.options.get("scale") is False:
        return float(spread.mean), float(sd)
    if not sd:
        raise node.error(f"{call.data[0].label} has only one value, so {node.label} is undefined.")
    if call.function == "scale":
        return float(spread.mean), float(sd)
    if call.function == "poly":
        return (yield from _polynomials(node, float(spread.mean), float(sd)))
    return (yield from _knots(node, spread))


def _polynomial_sums(
    mean: float, sd: float, centres: list[float], norms: list[float], x: Array, counts: Array | None
) -> Array:
    x = (x - mean) / sd
    squares = np.broadcast_to(monic_polynomials(x, centres, norms)[-1] ** 2, x.shape)
    squares = squares if counts is None else squares * counts
    return np.array([squares.sum(), (squares * x).sum()])


def _polynomials(node: Node, mean: float, sd: float) -> Learner:
    """The recurrence's constants, a degree a pass (Stieltjes' procedure)."""
    centres: list[float] = []
    norms: list[float] = []
    for degree in range(column_count(node) + 1):
        norm, moment = yield Question(partial(_polynomial_sums, mean, sd, centres[:], norms[:]), np.add)
        if degree and norm < 1e-18 * norms[-1]:
            name = call_of(node).data[0].label
            raise node.error(f"{name} has only {degree} distinct values, too few for {node.label}.")
        norms.append(float(norm))
        centres.append(float(moment / norm))
    return mean, sd, *centres[:-1], *norms


def _knots(node: Node, spread: _Spread) -> Learner:
    call = call_of(node)
    low, high = call.options.get("Boundary.knots", (float(spread.low), float(spread.high)))
    count = inner_knots(node)
    if "knots" in call.options or not count:
        inner = np.array(call.options.get("knots", []))
    else:
        inner = yield from _quantiles(node, np.arange(1, count + 1) / (count + 1), low, high, spread.rows)
        inside = inner[(inner > low) & (inner < high)]
        if len(inside):  # as R does, move a knot on the boundary an eighth of the way to the next
            inner[inner == low] = low + (inside[0] - low) / 8
            inner[inner == high] = high - (high - inside[-1]) / 8
    if ((inner <= low) | (inner >= high)).any():
        raise node.error(f"The knots of {node.label} must lie strictly between {low:g} and {high:g}.")
    return low, *inner.tolist(), high


def _within(low: float, high: float, x: Array, counts: Array | None) -> tuple[Array, Array]:
    inside = (x >= low) & (x <= high)
    return x[inside], np.ones(inside.sum()) if counts is None else counts[inside]


def _sortable(bits: Array) -> Array:
    """The bits of floats as integers in the same order, or back again."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


def _digit_counts(
    low: float, high: float, shift: int, prefixes: Array, x: Array, counts: Array | None
) -> Array:
    """For each prefix, the count of each next digit among the values that start with it."""
    x, counts = _within(low, high, x, counts)
    digits = (_sortable(x.view(np.int64)) >> shift) + (1 << (63 - shift) if shift else 0)
    wanted = np.flatnonzero(np.isin(digits >> _DIGIT, prefixes, kind="sort"))
    digits = digits[wanted]
    cells = (np.searchsorted(prefixes, digits >> _DIGIT) << _DIGIT) + (digits & (1 << _DIGIT) - 1)
    return np.bincount(cells, counts[wanted], len(prefixes) << _DIGIT).reshape(len(prefixes), -1)


def _quantiles(
    node: Node, shares: Array, low: float, high: float, rows: int
) -> Generator[Question, Any, Array]:
    """Exact quantiles (R's type 7): by sorting, or for many rows by counting digits in four passes."""
    total = yield Question(lambda x, counts: _within(low, high, x, counts)[1].sum(), np.add)
    if not total:
        raise node.error(f"No value lies between the boundary knots of {node.label}.")
    exact = (total - 1) * shares
    ranks = np.concatenate([np.floor(exact), np.ceil(exact)])
    if rows <= _MOST_SORTED:
        x, counts = yield Question(partial(_within, low, high), lambda a, b: np.hstack([a, b]))
        if total == len(x):
            values = np.partition(x, ranks.astype(int))[ranks.astype(int)]
        else:
            order = np.argsort(x)
            values = x[order][np.searchsorted(counts[order].cumsum(), ranks, side="right")]
    else:
        keys = np.zeros(len(ranks), np.int64)
        for shift in range(64 - _DIGIT, -1, -_DIGIT):
            keys -= 0 if shift else 1 << (63 - _DIGIT)  # undo the offset that kept keys positive
            prefixes, slots = np.unique(keys, return_inverse=True)
            found = yield Question(partial(_digit_counts, low, high, shift, prefixes), np.add)
            running = found.cumsum(axis=1)
            for i, slot in enumerate(slots):
                digit = np.searchsorted(running[slot], ranks[i], side="right")
                ranks[i] -= running[slot, digit] - found[slot, digit]
                keys[i] = (keys[i] << _DIGIT) + digit
        values = _sortable(keys).view(np.float64)
    below, above = np.split(values, 2)
    return below + (exact - np.floor(exact)) * (above - below)
