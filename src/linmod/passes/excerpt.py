"""A bounded number of a model's rows: an even sample, and the most extreme ones.

Which rows are taken depends on their positions and values alone, not on the batches.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.formula.values import Kind
from linmod.passes.model import Model
from linmod.passes.rows import Rows, reduce_rows
from linmod.sources.columns import take
from linmod.sources.keys import joined

Excerpt = dict[str, Any]  # columns of equal length

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread more evenly over [0, 1) than any others


def excerpt(
    model: Model,
    values: Callable[[Rows], Excerpt],
    *,
    sample: int = 0,
    run: int = 1,
    largest: Sequence[str] = (),
    count: int = 0,
    with_q: bool = False,
    leverage: bool = True,
    extra: Mapping[str, Kind] = {},
) -> Excerpt:
    """The `values` of about `sample` observations, taken `run` neighbours at a time, and of the
    `count` rows with the largest of each value named in `largest` (or with "-", the least).

    Added to them are `position`, `copies` (how often the row is in the sample) and, if asked, `q`.
    """
    inverse = model.solution.inverse if with_q else None
    work = partial(_pick, values, min(sample / model.account.nobs, 1.0), run, largest, count, inverse)
    return reduce_rows(
        model,
        work,
        partial(_merge, largest, count),
        leverage=leverage,
        extra=extra,
        width=12,
        positioned=True,
    )


def _wanted(found: Excerpt, largest: Sequence[str], count: int) -> Array:
    keep = found["copies"] > 0
    for name in largest:
        scores = -found[name[1:]] if name[0] == "-" else found[name]
        scores = np.where(np.isnan(scores), -np.inf, scores)
        if len(scores) > count:
            cut = np.partition(scores, -count)[-count]
            above = scores > cut
            keep[np.flatnonzero(scores == cut)[: count - above.sum()]] = True  # the first of any ties
            keep |= above
        else:
            keep[:] = True
    return np.flatnonzero(keep)


def _pick(
    values: Callable[[Rows], Excerpt],
    rate: float,
    run: int,
    largest: Sequence[str],
    count: int,
    inverse: Array | None,
    rows: Rows,
) -> Excerpt:
    positions, counts = rows.sample.positions(), rows.sample.counts
    copies = np.zeros(len(positions), np.intp)
    if rate:
        turns = (positions // run + 1) * _GOLDEN
        copies = ((1.0 if counts is None else counts) * rate + (turns - np.floor(turns))).astype(np.intp)
    found = values(rows) | {"position": positions, "copies": copies}
    wanted = _wanted(found, largest, count)
    found = {name: take(column, wanted) for name, column in found.items()}
    if inverse is not None:
        found["q"] = rows.block.take(wanted).transform(inverse).T
    return found


def _merge(largest: Sequence[str], count: int, a: Excerpt, b: Excerpt) -> Excerpt:
    found = {name: joined([a[name], b[name]]) for name in a}
    return rows_of(found, _wanted(found, largest, count)) if largest else found


def rows_of(found: Excerpt, rows: Array) -> Excerpt:
    return {name: take(column, rows) for name, column in found.items()}


def sampled(found: Excerpt) -> Excerpt:
    """The sample alone, with a row for each copy."""
    return rows_of(found, np.repeat(np.arange(len(found["copies"])), found["copies"]))


def sample_note(model: Model, size: int) -> str:
    """The words for a result that rests on `size` observations; empty if that is all of them."""
    nobs = model.account.nobs
    return "" if size >= nobs else f"Judged on an even sample of {size:,} of the {nobs:,.0f} rows."
