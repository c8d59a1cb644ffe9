"""The numbers behind the plots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.terms import names_in
from linmod.formula.values import Labels, labels_of
from linmod.passes.excerpt import Excerpt, excerpt, sampled
from linmod.passes.model import Model
from linmod.passes.rows import Rows
from linmod.stats import influence, margins
from linmod.stats.covariance import Covariance
from linmod.stats.distributions import beta_quantile, normal_quantile, t_critical
from linmod.stats.grid import levels_of

_SAMPLE, _MOST_NUMBERS = 100_000, 4 * 10**6
_RUG = 300  # rows marked along an axis
_EXTREMES = 40  # rows kept at each end of each quantity


def points(
    model: Model, values: Callable[[Rows], Excerpt], names: Sequence[str], leverage: bool = False
) -> Excerpt:
    """The values for an even sample of rows, and for those most extreme in any of `names`."""
    ends = [sign + name for name in names for sign in ("", "-")]
    size = min(_SAMPLE, _MOST_NUMBERS // max(len(names), 1))
    return excerpt(model, values, sample=size, largest=ends, count=_EXTREMES, leverage=leverage)


def residual_points(model: Model, standardized: bool) -> Excerpt:
    design, scale = model.design, influence.Scale.of(model) if standardized else None

    def values(rows: Rows) -> Excerpt:
        found = {} if scale is None else influence.measures(scale, rows)
        found = {name: found[name] for name in ("leverage", "resid_std", "cooks_d") if found}
        return found | {
            "fitted": rows.fitted(design),
            "scaled": rows.scaled,
            "actual": rows.fitted(design) + rows.resid,
        }

    return points(
        model,
        values,
        ["fitted", "scaled", "actual", *["leverage", "resid_std", "cooks_d"] * standardized],
        standardized,
    )


def smooth(x: Array, y: Array, span: float = 2 / 3) -> tuple[Array, Array]:
    """Local lines with tricube weights (Cleveland 1979), on the means of up to 400 slices of x."""
    known = np.isfinite(y)
    order = np.argsort(x[known])
    starts = np.unique(np.linspace(0, len(order), 401).astype(int))
    if len(order) < 8 or np.ptp(x[known]) <= 1e-12 * np.abs(x).max():
        return x[:0], y[:0]
    x, y = (np.add.reduceat(values[known][order], starts[:-1]) / np.diff(starts) for values in (x, y))
    grid = np.linspace(x[0], x[-1], 60)
    gaps = (x - grid[:, None]) / np.ptp(x)
    reach = np.sort(np.abs(gaps), axis=1)[:, int(span * len(x))][:, None] * 1.001 + 1e-9
    weights = np.maximum(1 - np.abs(gaps / reach) ** 3, 0) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * gaps).sum(axis=1, keepdims=True)
    slope = (weights * (gaps - centre)) @ y / ((weights * (gaps - centre) ** 2).sum(axis=1) + 1e-6)
    return grid, weights @ y - slope * centre[:, 0]


def quantiles(model: Model, found: Excerpt) -> tuple[Array, Array, Array, Array]:
    """Normal quantiles, the standardized residuals that match them, and a pointwise 95% envelope.
    The extremes stand at their exact ranks, and the sample gives what lies between."""
    values = np.sort(sampled(found)["resid_std"])
    values = values[~np.isnan(values)]
    total, ranks = len(values), np.arange(1.0, len(values) + 1)
    if len(found["copies"]) < model.account.used and not model.design.recipe.roles.counts:
        total, ends = model.account.used, np.sort(found["resid_std"][~np.isnan(found["resid_std"])])
        ranks, edge = (ranks - 0.5) * total / len(values), np.arange(1.0, _EXTREMES + 1)
        inner = (
            (values > ends[_EXTREMES - 1])
            & (values < ends[-_EXTREMES])
            & (ranks > _EXTREMES)
            & (ranks < total - _EXTREMES)
        )
        values = np.concatenate([ends[:_EXTREMES], values[inner], ends[-_EXTREMES:]])
        ranks = np.concatenate([edge, ranks[inner], total + 1 - edge[::-1]])
    expected = normal_quantile((ranks - 0.375) / (total + 0.25))
    shown = (
        np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], 600)))
        if len(values) > 1000
        else slice(None)
    )
    low, high = (
        normal_quantile(beta_quantile(share, ranks[shown], total + 1 - ranks[shown]))
        for share in (0.025, 0.975)
    )
    return expected[shown], values[shown], low, high


def added_variable(model: Model, columns: Sequence[int]) -> Excerpt:
    """For each column j: x{j} and y{j}, what the other columns leave of it and of the response."""
    solution = model.solution
    roots = solution.root[list(columns)]
    directions = solution.inverse @ (roots / (roots**2).sum(axis=1, keepdims=True)).T

    def values(rows: Rows) -> Excerpt:
        left = dict(zip(columns, rows.block.transform(directions) * rows.roots, strict=True))
        return {f"x{j}": x for j, x in left.items()} | {
            f"y{j}": rows.scaled + solution.coef[j] * x for j, x in left.items()
        }

    return points(model, values, [f"{axis}{j}" for j in columns for axis in "xy"])


class Effect(NamedTuple):
    """The fitted response along one predictor, with the others at their means or averaged over their levels."""

    name: str
    levels: Sequence[str] | None
    x: Array
    estimate: Array
    low: Array
    high: Array
    margin: Array  # half the width of a prediction interval; NaN with weights


def variables(model: Model) -> list[str]:
    return list(names_in(model.design.formula.predictors))


def effect(model: Model, covariance: Covariance, name: str, level: float) -> Effect:
    levels = levels_of(model, name)
    x = np.arange(len(levels), dtype=float) if levels else np.linspace(*model.range_of(name), 120)
    found = margins.means(model, covariance, [name], [], None if levels else {name: x.tolist()}, level)
    sigma = np.nan if model.design.recipe.roles.weights else model.sigma
    margin = t_critical(level, covariance.df) * np.hypot(found["std_error"], sigma)
    return Effect(name, levels, x, found["estimate"], found["conf_low"], found["conf_high"], margin)


def turning_point(model: Model, covariance: Covariance, name: str, level: float) -> tuple[float, bool] | None:
    """Where a curve peaks (True) or bottoms out, if it is clearly beyond both ends of the data there."""
    x = np.linspace(*model.range_of(name), 201).tolist()

    def rises(stops: list[float]) -> dict[str, Any]:
        return margins.pairs(model, covariance, [name], [], {name: stops}, level, "none", stops[0])

    curve = np.append(0.0, rises(x)["estimate"])
    for sign, bound in ((1, "conf_high"), (-1, "conf_low")):
        best = int(np.argmax(sign * curve))
        if 0 < best < len(x) - 1 and (sign * rises([x[best], x[0], x[-1]])[bound] < 0).all():
            return x[best], sign > 0
    return None


def rug(model: Model, names: Sequence[str]) -> Excerpt:
    """An even sample of each numeric column's values, if the rows are at hand."""
    if model.source is None or not names:
        return {}

    def values(rows: Rows) -> Excerpt:
        return {f"x {name}": rows.sample.columns[name] for name in names}

    return excerpt(model, values, sample=_RUG, leverage=False)


def partial_residuals(model: Model, effects: Sequence[Effect]) -> Excerpt:
    """For each effect k: x{k}, and y{k}, the effect there plus the residual. With one predictor, that is the data."""
    design = model.design
    alone = len(design.formula.inputs) == 1

    def values(rows: Rows) -> Excerpt:
        found = {"resid": rows.resid}
        for k, own in enumerate(effects):
            x = rows.sample.columns[own.name]
            if own.levels:
                boolean = design.recipe.kinds[own.name].name == "boolean"
                labels = (
                    x
                    if isinstance(x, Labels)
                    else Labels(x.astype(int), ("False", "True"))
                    if boolean
                    else labels_of(x)
                )
                x = labels.recoded(own.levels).astype(float)
            found |= {
                f"x{k}": x,
                f"y{k}": rows.resid + (rows.fitted(design) if alone else np.interp(x, own.x, own.estimate)),
            }
        return found

    return points(model, values, [f"{axis}{k}" for k in range(len(effects)) for axis in "xy"])


def plane(model: Model, covariance: Covariance) -> tuple[list[str], list[Array], Excerpt]:
    """The two predictors, the fitted surface on a grid of them, and the rows."""
    names, design = variables(model), model.design
    if len(design.formula.inputs) != 2 or len(names) != 2 or any(levels_of(model, name) for name in names):
        raise LinmodError("The plane needs a model with exactly two numeric predictors. Try plot('effects').")
    grids = {name: np.linspace(*model.range_of(name), 15).tolist() for name in names}
    found = margins.means(model, covariance, names, [], grids, 0.95)

    def values(rows: Rows) -> Excerpt:
        return {
            "a": rows.sample.columns[names[0]],
            "b": rows.sample.columns[names[1]],
            "fitted": rows.fitted(design),
            "resid": rows.resid,
        }

    surface: list[Any] = [*np.meshgrid(*grids.values(), indexing="ij"), found["estimate"].reshape(15, 15)]
    return (
        names,
        surface,
        excerpt(model, values, sample=1000, largest=["resid", "-resid"], count=10, leverage=False),
    )
