"""One fit for each group."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from linmod.errors import LinmodError, counted
from linmod.formula.design import Design, design_of
from linmod.formula.recipe import Recipe, Roles
from linmod.passes import fitting, tally
from linmod.passes.grouping import TALLIES, Groups, group_sums
from linmod.passes.reread import changed
from linmod.passes.schema import match
from linmod.results.fits import Fits, Single, fit_rows
from linmod.results.options import column_name, column_names, covariance_choice, strict
from linmod.sources.base import Request, Source, skipping_none
from linmod.sources.index import Index
from linmod.sources.keys import Keyed, sorting
from linmod.sources.opening import source_of
from linmod.stats import goodness
from linmod.stats.groups import Stack
from linmod.stats.variance.covariance import Choice

_WIDEST_STACK = 30  # columns; wider groups gain nothing from being solved together


def _unfitted(names: Sequence[str], nobs: float, reason: str) -> Single:
    return Single(names, np.full((3, len(names)), np.nan), {"nobs": nobs}, reason)


def _too_few(names: Sequence[str], nobs: float) -> Single:
    return _unfitted(
        names, nobs, f"Too few rows to fit: {nobs:,.0f} for {counted(len(names), 'coefficient')}."
    )


def _single(recipe: Recipe, source: Source, choice: Choice, design: Design | None, nobs: float) -> Single:
    try:
        fit = fit_rows(recipe, source, choice)
    except LinmodError as error:
        return _unfitted((), nobs, str(error).split("\n")[0])
    model, covariance, notes = fit._model, fit._covariance, list(fit.notes)
    if fit.aliased and not model.df_resid:
        return _too_few(fit.names, nobs)
    shared = design.levels if design else ()
    for node, own, levels in zip(recipe.factors, model.design.levels, shared, strict=False):
        if own[0] != levels[0]:
            notes.append(f"Here the reference level of {node.label} is {own[0]!r}.")
    numbers = np.broadcast_arrays(
        np.asarray(fit.coef), np.asarray(fit.se), covariance.df_of(None, "coefficients")
    )
    return Single(fit.names, np.array(numbers), fit.glance(), " ".join(notes) or None)


def _shared_design(recipe: Recipe, source: Source) -> Design | None:
    """The design of a group that has every level; None if groups learn constants or effects of their own."""
    if recipe.learners or recipe.formula.absorbed:
        return None
    if not recipe.factors:
        return design_of(recipe, (), ())
    account, sums = fitting.first_pass(recipe, source, partial(tally.tally_batch, recipe, {}))
    return fitting.design_for(recipe, {}, account, sums.levels)


def _sums(
    recipe: Recipe, source: Source, design: Design | None, by: Sequence[str], centres: Any = None
) -> tuple[int, Keyed]:
    """The number of rows, and the groups' sums in sorted order."""
    request = Request(recipe.kinds, recipe.work + (design.p if design and design.levels else 0))
    work = partial(group_sums, recipe, design, by, centres)
    merge = skipping_none(Keyed.merge)
    both = source.reduce(
        request, lambda batch: (batch.size, work(batch)), lambda a, b: (a[0] + b[0], merge(a[1], b[1]))
    )
    total, found = both or (0, None)
    if found is None:
        raise LinmodError(f"No rows have a label in {' and '.join(map(repr, by))}.")
    keys = [pl.Series(key) for key in found.keys]
    keys = [
        key.cast(pl.Enum(order)) if (order := recipe.kinds[name].order) else key
        for name, key in zip(by, keys, strict=True)
    ]
    rows = sorting(tuple(keys))
    return total, Keyed(tuple(key.gather(rows) for key in keys), found.sums[rows])


def _stack(
    recipe: Recipe, source: Source, design: Design, by: Sequence[str], found: Keyed, index: Index, kind: str
) -> Stack:
    stack = Stack.of(design, found.sums, None)
    unsettled = (~stack.settled & (stack.tallies[2] > design.p)).sum()
    if design.formula.intercept and unsettled > 1 + stack.tallies[0].sum() / 20_000:
        # So many are far from 0 that a further pass, about each one's own means, beats single fits.
        first = found.sums[:, TALLIES : TALLIES + design.p + 1]
        centres = first[:, 1:] / np.where(first[:, :1] > 0, first[:, :1], 1.0)
        again = _sums(recipe, source, design, by, (index, centres))[1].sums
        if not np.array_equal(again[:, :2], found.sums[:, :2]):
            raise changed()
        stack = Stack.of(design, again, centres)
    if kind != "classical" and stack.settled.any():
        stack.add_robust(kind, source, by, index)
    return stack


@strict
def fit_by(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    weights: str | None = None,
    counts: str | None = None,
    vcov: str | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
) -> Fits:
    """Fit the formula to each group of rows that share their values of `by`. The other options are those
    of `fit`. A group that cannot be fitted gets nulls and a reason, and does not stop the others."""
    by, choice = column_names("by", by), covariance_choice(vcov, cluster, lags)
    if not by:
        raise LinmodError("by must name a column, or a list of them.")
    roles = Roles(column_name("weights", weights), column_name("counts", counts), (*by, *choice.cluster))
    recipe, source, notes = match(formula, source_of(data), roles)
    design = _shared_design(recipe, source)
    together = design if design and design.p <= _WIDEST_STACK and choice.kind[:2] in ("cl", "HC") else None
    total, found = _sums(recipe, source, together, by)
    index, tallies = Index(found.keys), found.sums[:, :TALLIES].T
    settled = np.zeros(len(index), bool)
    names = design.names if design else ()
    results = np.empty(0), np.empty(0), goodness.figures(np.empty(0, int), 0, 0, *[np.empty(0)] * 3)
    if together:
        stack = _stack(recipe, source, together, by, found, index, choice.kind)
        settled, results = stack.settled, stack.results()
    short = tallies[2] < (1 if recipe.factors or not design else design.p)
    singles = {g: _too_few(names, tallies[2, g]) for g in np.flatnonzero(short).tolist()}
    groups = Groups(source, recipe.kinds, by, index, tallies[0].astype(int))
    for g, rows in groups.sources(np.flatnonzero(~settled & ~short).tolist()):
        singles[g] = _single(recipe, rows, choice, design, tallies[2, g])
    usual = names or max((tuple(single.names) for single in singles.values()), key=len)
    singles = {
        g: own if own.names or not usual else _unfitted(usual, tallies[2, g], own.note or "")
        for g, own in singles.items()
    }
    if not settled.any() and all(len(own.figures) == 1 and not own.names for own in singles.values()):
        raise LinmodError(f"No group could be fitted. {next(iter(singles.values())).note}")
    labels = dict(zip(by, map(pl.Series, found.keys), strict=True))
    notes = [*source.notes(recipe.kinds), *notes]
    if unlabelled := total - int(tallies[0].sum()):
        notes.append(f"Left out {counted(unlabelled, 'row')} with no label in {' or '.join(by)}.")
    return Fits(
        recipe,
        choice,
        groups,
        index,
        labels,
        names,
        (np.flatnonzero(settled), *results),
        singles,
        tallies,
        tuple(notes),
    )
