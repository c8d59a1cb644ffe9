"""Several models of the same rows."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from linmod.core.solution import Solution
from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.evaluate import STEP, Scope
from linmod.formula.terms import names_in
from linmod.passes.model import Model
from linmod.passes.reread import Reader
from linmod.passes.rows import Rows, reduce_rows
from linmod.passes.sample import select
from linmod.sources.columns import take
from linmod.stats.distributions import f_p_value
from linmod.stats.goodness import glance
from linmod.stats.variance.covariance import Covariance


def compare(models: Sequence[Model], covariances: Sequence[Covariance]) -> dict[str, Any]:
    for (i, a), (j, b) in combinations(enumerate(models, 1), 2):
        _require_same_rows(a, b, f"Models {i} and {j}")
    figures = [glance(model, Covariance(model.df_resid)) for model in models]
    columns: dict[str, Any] = {"model": [model.design.formula.text for model in models]}
    columns |= {
        name: np.array([row[name] for row in figures])
        for name in ("nobs", "df_resid", "sse", "r2", "adj_r2", "aic", "bic")
    }
    if len({model.design.formula.response for model in models}) > 1:
        jacobians = np.array([_log_jacobian(model) for model in models])
        columns["aic"], columns["bic"] = columns["aic"] - 2 * jacobians, columns["bic"] - 2 * jacobians
    tests = [(np.nan, np.nan)]
    for pair in pairwise(zip(models, covariances, strict=True)):
        (small, _), (large, covariance) = sorted(pair, key=lambda found: found[0].parameters)
        tests.append(_nested_test(small, large, covariance))
    columns["statistic"], columns["p_value"] = np.array(tests).T
    if any(covariance.meat is not None for covariance in covariances):
        columns["vcov"] = [covariance.label for covariance in covariances]
    return columns


def _checksums(model: Model) -> dict[str, int]:
    return dict(zip(model.design.recipe.numbers, model.ranges.checksums.tolist(), strict=True))


def _require_same_rows(a: Model, b: Model, which: str) -> None:
    responses = [names_in([model.design.formula.response]) for model in (a, b)]
    labels = [model.design.formula.response.label for model in (a, b)]
    if not responses[0].keys() & responses[1].keys():
        raise LinmodError(
            f"{which} explain different responses, {labels[0]} and {labels[1]}, so they cannot be compared."
        )
    first, second = _checksums(a), _checksums(b)
    differing = [name for name in first if second.get(name, first[name]) != first[name]]
    if a.account.nobs != b.account.nobs:
        cause = f"{a.account.nobs:,.0f} and {b.account.nobs:,.0f} of them"
    elif a.account.rows == b.account.rows and a.account.gaps != b.account.gaps:
        cause = "as many, but not the same ones"
    elif differing:
        cause = f"the values of {differing[0]!r} differ"
    else:
        return
    raise LinmodError(
        f"{which} were fitted to different rows ({cause}). "
        "Fit both to the same data, without the rows that either leaves out."
    )


def _log_jacobian(model: Model) -> float:
    """The sum of log |d response / dy|, which puts a transformed response's likelihood on the scale of y."""
    design, response = model.design, model.design.formula.response
    if response.op == "name":
        return 0.0
    name = next(iter(names_in([response])))
    step = STEP * (max(map(abs, model.range_of(name))) or 1.0)

    def total(rows: Rows) -> float:
        sample = rows.sample
        moved = Scope(
            sample.columns | {name: sample.columns[name] + 1j * step},
            sample.size,
            design.learned,
            plain=rows.scope,
        )
        return sample.total(np.log(np.abs(moved.column(response).imag / step)))

    found = reduce_rows(model, total, operator.add)
    return found if np.isfinite(found) else np.nan


def _nested_test(small: Model, large: Model, covariance: Covariance) -> tuple[float, float]:
    """The F test of the larger model against the smaller, under the larger one's covariance."""
    a, b = small.design, large.design
    alike = a.formula.response == b.formula.response and a.recipe.roles[:2] == b.recipe.roles[:2]
    if not alike or not (df := large.parameters - small.parameters):
        return np.nan, np.nan
    contained = set(a.names) <= set(b.names) and a.formula.offsets == b.formula.offsets
    if (effects := set(a.formula.absorbed)) != set(b.formula.absorbed):
        nested = contained and effects < set(b.formula.absorbed)
        if not nested or covariance.meat is not None or not large.sigma > 0:
            return np.nan, np.nan  # only the classical test can be had of absorbed effects
        statistic = max(small.solution.sse - large.solution.sse, 0.0) / df / large.sigma**2
        return statistic, f_p_value(statistic, df, large.df_resid)
    hypotheses = (_dropped_columns(small, large) if contained else None) or _complement(small, large)
    if hypotheses is None:
        return np.nan, np.nan
    statistic, _, p_value = covariance.wald(*hypotheses, large.sigma)
    return statistic, p_value


def _dropped_columns(small: Model, large: Model) -> tuple[Array, Array] | None:
    """That the larger model's further coefficients are 0; None if aliasing chose other columns there."""
    names, solution = large.design.names, large.solution
    picked = [names.index(small.design.names[j]) for j in np.flatnonzero(small.solution.kept)]
    if not solution.kept[picked].all():
        return None
    dropped = np.setdiff1d(np.flatnonzero(solution.kept), picked)
    return solution.independent(np.eye(len(names))[dropped], np.zeros(len(dropped)))


def _complement(small: Model, large: Model) -> tuple[Array, Array] | None:
    """The same for models that are nested under other names, as x is in poly(x, 2), found from the rows.
    None if they are not nested."""
    source, kinds = large.reread().source, small.design.recipe.kinds
    if large.absorbed or any(source.find(name) is None for name in kinds):
        return None
    work = partial(_overlap, small.without_rows().reader(), small.solution, large.solution)
    overlap = reduce_rows(large, work, operator.add, extra=kinds, width=2 * (small.design.p + large.design.p))
    inside, toward = overlap[:, :-1], overlap[:, -1]
    spanned = (inside**2).sum(axis=0).min(initial=1.0) >= 1 - 1e-9
    gain = small.solution.sse - large.solution.sse
    if not spanned or abs(toward @ toward - gain) > 1e-8 * small.solution.sse:
        return None
    rows = np.linalg.qr(inside, mode="complete")[0][:, inside.shape[1] :].T
    return rows @ toward, rows


def _overlap(reader: Reader, small: Solution, large: Solution, rows: Rows) -> Array:
    """The smaller model's Q and residuals, in the coordinates of the larger one's Q."""
    sample, recipe = rows.sample, reader.design.recipe
    columns = {name: take(sample.batch.columns[name], sample.kept) for name in recipe.kinds}
    block = reader.block(
        select(recipe, replace(sample.batch, columns=columns, size=sample.size)), small.basis
    )
    theirs = block.transform(np.column_stack([small.inverse, small.vector]))
    return (
        rows.block.transform(large.inverse)
        @ (theirs if sample.weights is None else theirs * sample.weights).T
    )
