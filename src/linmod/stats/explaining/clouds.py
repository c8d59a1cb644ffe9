"""The points of the residual plots: a sample and the extremes, with their trend and quantiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from linmod.core.wide import Array
from linmod.passes.excerpt import Excerpt, excerpt, sampled
from linmod.passes.model import Model
from linmod.passes.rows import Rows
from linmod.stats.diagnosing import influence
from linmod.stats.distributions import beta_quantile, normal_quantile

_SAMPLE, _MOST_NUMBERS = 100_000, 4 * 10**6
_EXTREMES = 40  # rows kept at each end of each quantity


def points(
    model: Model, values: Callable[[Rows], Excerpt], names: Sequence[str], leverage: bool = False
) -> Excerpt:
    """The values for an even sample of rows, and for those most extreme in any of `names`."""
    ends = [sign + name for name in names for sign in ("", "-")]
    size = min(_SAMPLE, _MOST_NUMBERS // max(len(names), 1))
    return excerpt(model, values, sample=size, largest=ends, count=_EXTREMES, leverage=leverage)


def residual_points(model: Model, standardized: bool) -> Excerpt:
    design = model.design
    scale = influence.Scale.of(model) if standardized else None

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
        total = model.account.used
        ends = np.sort(found["resid_std"][~np.isnan(found["resid_std"])])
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
