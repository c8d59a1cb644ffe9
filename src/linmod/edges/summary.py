"""The printed summary of a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from linmod.edges.grid import Grid
from linmod.edges.page import Bullets, Heading, Lines, Page
from linmod.errors import counted
from linmod.sources.base import table
from linmod.sources.columns import level_names
from linmod.stats import coefficients, goodness
from linmod.stats.wording import UNDEFINED, digits_for, number, p_clause, p_value, share, short

if TYPE_CHECKING:
    from linmod.passes.model import Model
    from linmod.results.fit import Fit
    from linmod.results.fits import Fits
    from linmod.stats.variance.covariance import Test


def summary(fit: Fit, level: float = 0.95) -> Page:
    grid = coefficient_grid(fit, level)
    return Page([Heading(fit.formula), describe(fit), grid, Lines(figures(fit)), Bullets(fit.notes)])


def describe(fit: Fit) -> Lines:
    model = fit._model
    roles = model.design.recipe.roles
    rows = counted(model.account.used, "row")
    if roles.counts:
        rows = f"{counted(model.account.nobs, 'observation')} ({rows} counted by {roles.counts})"
    weighted = f", weighted by {roles.weights}" if roles.weights else ""
    absorbed = [f"Absorbed: {model.absorbed.describe()}"] if model.absorbed else []
    return Lines([f"Least squares on {rows}{weighted}", *absorbed, f"Standard errors: {fit.vcov}"])


def coefficient_grid(fit: Fit, level: float = 0.95) -> Grid:
    columns = coefficients.tidy(fit._model, fit._covariance, level)
    rows = []
    for term, estimate, std_error, statistic, p, low, high, *_ in zip(*columns.values(), strict=True):
        digits = digits_for(estimate, std_error)
        t = (
            UNDEFINED
            if statistic != statistic
            else format(statistic, ".2f" if abs(statistic) < 1e4 else ".1e")
        )
        shown = "aliased" if estimate != estimate else number(estimate, max(digits, 5))
        rows.append(
            [term, shown, number(std_error), t, p_value(p), number(low, digits), number(high, digits)]
        )
    percent = short(100 * level)
    return Grid(["", "estimate", "std error", "t", "p", f"{percent}% low", f"{percent}% high"], rows)


def figures(fit: Fit) -> list[str]:
    found: dict[str, Any] = fit.glance()
    df = goodness.overall_test(fit._model, fit._covariance)[1]
    r2 = "R²" if fit._model.solution.constant is not None else "Uncentred R²"
    within = f", within {share(found['within_r2'])}" if "within_r2" in found else ""
    lines = [
        f"{r2} {share(found['r2'])} (adjusted {share(found['adj_r2'])}{within}); "
        f"sigma {number(found['sigma'], 5)} on {found['df_resid']:,} df"
    ]
    last = []
    if found["statistic"] == found["statistic"]:
        last.append(
            f"F({found['df_model']}, {short(df)}) = {number(found['statistic'])}, {p_clause(found['p_value'])}"
        )
    if found["aic"] == found["aic"]:
        last.append(f"AIC {found['aic']:.1f}; BIC {found['bic']:.1f}")
    return [*lines, "; ".join(last)] if last else lines


def test_page(test: Test) -> Page:
    df = test.df if isinstance(test.df, tuple) else () if test.df is None else (test.df,)
    on = f" on {' and '.join(short(part, 5) for part in df)} df" if df else ""
    result = f"statistic {number(test.statistic, 5)}{on}, {p_clause(test.p_value)}"
    lines = [test.name, f"Null hypothesis: {test.null}", result, test.note]
    return Page([Lines([line for line in lines if line])])


def subsets_page(model: Model, scores: dict[str, Any]) -> Page:
    heading = (
        f"Best subsets for {model.design.formula.response.label}, on {counted(model.account.used, 'row')}"
    )
    terms = [f"{size}: {found}" for size, found in zip(scores["size"], scores["terms"], strict=True)]
    return Page([Heading(heading), Grid.of({k: v for k, v in scores.items() if k != "terms"}), Lines(terms)])


def groups_page(fits: Fits, level: float, most: int | None) -> Page:
    """The first `most` groups, or all."""
    shown = min(most or len(fits), len(fits))
    frame = table(fits._tidy(level, shown), False)
    labels = [level_names(frame.drop_in_place(name)) for name in frame.columns[: len(fits._labels)]]
    groups, columns = list(map(", ".join, zip(*labels, strict=True))), frame.to_dict(as_series=False)
    notes = [
        f"{group}: {note}"
        for group, note in dict.fromkeys(zip(groups, columns.pop("note"), strict=True))
        if note
    ]
    if shown < len(fits):
        notes.append(f"These are the first {shown}; tidy() has all.")
    del columns["statistic"]
    grid = Grid.of({", ".join(fits._labels) + " ": groups, **columns})
    lines = [
        f"Least squares in each of {counted(len(fits), 'group')}",
        f"Standard errors: {fits._choice.kind}",
    ]
    return Page([Heading(fits._recipe.formula.text), Lines(lines), grid, Bullets([*notes, *fits.notes])])
