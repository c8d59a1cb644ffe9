"""The fitted response along one or two predictors, and the rows around it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.terms import names_in
from linmod.formula.values import Labels, labels_of
from linmod.passes.excerpt import Excerpt, excerpt
from linmod.passes.model import Model
from linmod.passes.rows import Rows
from linmod.stats.distributions import t_critical
from linmod.stats.explaining.clouds import points
from linmod.stats.inference import margins
from linmod.stats.inference.grid import levels_of
from linmod.stats.variance.covariance import Covariance

_RUG = 300  # rows marked along an axis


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
                if design.recipe.kinds[own.name].name == "boolean":
                    x = Labels(x.astype(int), ("False", "True"))
                x = (x if isinstance(x, Labels) else labels_of(x)).recoded(own.levels).astype(float)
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
