"""Plain sentences on all that a fit dropped, converted or left undefined."""

from collections.abc import Iterator

import numpy as np

from linmod.errors import counted, listing
from linmod.formula.functions import call_of
from linmod.formula.syntax import quoted
from linmod.formula.terms import mentioned, names_in
from linmod.passes.model import Model
from linmod.stats.goodness import overall_test, regression_squares
from linmod.stats.levels import few_rows, level_rows, rare_levels
from linmod.stats.variance.covariance import Covariance

_MOST_ALIASED = 8  # dependences that are written out


def notes(model: Model, covariance: Covariance) -> tuple[str, ...]:
    found = [
        *model.notes,
        *_rows(model),
        *_factors(model),
        *_variables(model),
        *_aliasing(model),
        *_degenerate(model),
    ]
    found += covariance.notes
    if covariance.meat is not None and model.sigma > 0 and model.solution.rank > 1:
        if np.isnan(overall_test(model, covariance)[0]):
            found.append(
                "The overall F test is undefined: these standard errors cannot test so much at once."
            )
    return tuple(found)


def _rows(model: Model) -> Iterator[str]:
    account, roles = model.account, model.design.recipe.roles
    if account.incomplete:
        causes = listing((f"{name} {count:,}" for name, count in account.missing.items()), 20, quote=False)
        yield f"Left out {account.incomplete:,} of {counted(account.rows, 'row')} for missing values ({causes})."
    singletons = model.absorbed.singletons if model.absorbed else 0
    if weightless := account.rows - account.used - account.incomplete - singletons:
        names = " or ".join(name for name in (roles.weights, roles.counts) if name)
        yield f"Left out {counted(weightless, 'row')} of zero weight ({names} is 0)."
    if singletons:
        yield f"Left out {counted(singletons, 'singleton row')}: alone in a level, which fits it exactly."
    for name, levels in lost_levels(model).items():
        yield f"Every row of these levels of {name} was left out: {listing(levels)}."


def lost_levels(model: Model) -> dict[str, list[str]]:
    design, lost = model.design, {}
    for node, levels in zip(design.recipe.factors, design.levels, strict=True):
        if node.op == "name" or (node.op == "call" and node.args[0].op == "name"):
            name = next(iter(names_in([node])))
            if gone := sorted(model.account.lost.get(name, frozenset()) - set(levels)):
                lost[name] = gone
    return lost


def _factors(model: Model) -> Iterator[str]:
    design, kinds = model.design, model.design.recipe.kinds
    for f, (node, levels) in enumerate(zip(design.recipe.factors, design.levels, strict=True)):
        if design.formula.intercept and (rows := rare_levels(model, f).get(0)):
            common = levels[int(np.argmax(level_rows(model, f)))]  # type: ignore[arg-type]
            inner = node.args[0] if node.op == "call" and call_of(node).function == "C" else node
            yield (
                f"The reference level of {node.label}, {levels[0]!r}, has {few_rows(model, rows)}, and every "
                f"contrast rests on that. For the commonest level, write C({inner.text}, ref={common!r})."
            )
        if len(levels) == 1:
            yield f"{node.label} has only the level {levels[0]!r}, so its effect cannot be estimated."
        declared = kinds[node.value].order if node.op == "name" else ()
        if unused := sorted(set(declared) - {*levels, *model.account.lost.get(node.value, ())}):
            yield f"These levels of {node.label} have no rows and were dropped: {listing(unused)}."
        alike: dict[str, list[str]] = {}
        for level in levels:
            alike.setdefault(level.strip().removesuffix(".").casefold(), []).append(level)
        if twins := [" and ".join(map(repr, found)) for found in alike.values() if len(found) > 1]:
            shown = listing(twins, quote=False)
            yield f"Levels of {node.label} that differ only by case, spaces or a full stop stay apart: {shown}."


def _like_a_label(model: Model, name: str) -> str | None:
    """Why a numeric column may only number or name the rows."""
    low, high = model.range_of(name)
    rows = model.account.rows
    used = model.account.used
    if rows < 10 or high - low + 1 < used:
        return None
    centred = abs(model.mean_of(name) - (low + high) / 2) < (rows - used) / 2 + 1e-9
    if centred and low <= 1 + rows - used and high <= rows:
        return f"runs from {low:g} to {high:g} like a row number"
    whole = low >= 0 and low.is_integer() and high.is_integer()
    return "is named and numbered like an ID" if whole and name.lower().endswith(("id", "key")) else None


def _variables(model: Model) -> Iterator[str]:
    design, kinds = model.design, model.design.recipe.kinds
    for name in sorted({*design.formula.dot} & {*design.recipe.numbers} - {*mentioned(design.formula.text)}):
        if why := _like_a_label(model, name):
            yield f"'.' took in {name}, which {why}. If it is one, write '. - {quoted(name)}'."
    for name in design.formula.variables:
        if kinds[name].name == "date":
            yield f"{name} is a date, and counts days since 1970-01-01."
    if design.formula.response.op == "name" and kinds[design.formula.response.value].name == "boolean":
        yield f"{design.formula.response.label} counts 1 for True and 0 for False."


def _aliasing(model: Model) -> Iterator[str]:
    solution, names = model.solution, model.design.names
    aliased = np.flatnonzero(~solution.kept)
    for column, null in zip(aliased[:_MOST_ALIASED], solution.null.T, strict=False):
        others = [j for j in np.flatnonzero(null[: len(names)]) if j != column and j >= model.hidden]
        parts = [_multiple(-null[j], names[j]) for j in others[:8]] + (["+ ..."] if len(others) > 8 else [])
        sum_ = " ".join(parts).removeprefix("+ ")
        if model.absorbed:
            reason = (
                f"it equals {sum_} apart from the absorbed effects"
                if others
                else "the absorbed effects explain it"
            )
        else:
            reason = f"it equals {sum_}" if others else "it is 0 in every row"
        yield f"{names[column]} is aliased and has no estimate: {reason}."
    if len(aliased) > _MOST_ALIASED:
        yield f"{counted(len(aliased) - _MOST_ALIASED, 'more column')} are aliased; see fit.aliased."


def _multiple(factor: float, name: str) -> str:
    size = f"{abs(factor):.6g}"
    return f"{'-' if factor < 0 else '+'} {name if size == '1' else f'{size} * {name}'}"


def _degenerate(model: Model) -> Iterator[str]:
    solution, response = model.solution, model.design.formula.response.label
    if not model.df_resid:
        yield (
            "There are no more rows than coefficients, so the fit passes through every point. "
            "Sigma, standard errors, tests and intervals are undefined."
        )
    if not solution.sse and not regression_squares(model) and not model.absorbed:
        yield f"{response} is constant, so there is nothing to explain: R², tests and the likelihood are undefined."
    elif not solution.sse and model.df_resid:
        yield "The fit is exact to within rounding: standard errors are 0, and tests and the likelihood are undefined."
    elif solution.rank == 1 and solution.constant is not None:
        yield "The model has no slopes, so the overall F test is undefined."
    if solution.constant is None:
        yield "With no intercept, R² and F are uncentred: they compare the fit with 0, not with the mean."
