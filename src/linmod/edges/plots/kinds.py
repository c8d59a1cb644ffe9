"""From the name of a plot to its figure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.edges.plots import effects, residuals
from linmod.edges.plots.canvas import finished, panels, words
from linmod.errors import LinmodError, suggest
from linmod.stats import coefficients
from linmod.stats.explaining import clouds, profiles
from linmod.stats.inference.grid import input_named, levels_of
from linmod.stats.wording import short

if TYPE_CHECKING:
    from linmod.results.fit import Fit

PANEL_KINDS = ("residuals", "qq", "scale_location", "leverage")
KINDS = (
    "diagnostics", *PANEL_KINDS, "fit", "predicted", "coefficients", "added_variable", "partial_residual",
    "effects", "plane", "projection",
)  # fmt: skip
MOST_PANELS, MOST_COEFFICIENTS = 12, 100


def plot(fit: Fit, kind: str, terms: Sequence[str], ax: Any, level: float, others: Any, truth: Any) -> Any:
    if kind not in KINDS:
        raise LinmodError(f"There is no plot {kind!r}. {suggest(kind, KINDS)}")
    if kind == "coefficients":
        return finished(_coefficients(fit, terms, ax, level, others, truth))
    if (
        others
        or truth is not None
        or (terms and kind not in ("fit", "added_variable", "partial_residual", "effects"))
    ):
        raise LinmodError(
            f"The plot {kind!r} does not take that option: others and truth go with 'coefficients'."
        )
    model = fit._model
    if kind in ("diagnostics", *PANEL_KINDS, "predicted"):
        kinds = PANEL_KINDS if kind == "diagnostics" else (kind,)
        standardized = kind not in ("residuals", "predicted")
        if standardized and not (model.sigma > 0 and model.solution.rank):
            raise LinmodError(
                "The fit is exact or empty, so its residuals cannot be standardized. Try plot('fit')."
            )
        found, axes = clouds.residual_points(model, standardized), panels(len(kinds), ax)
        for own, name in zip(axes, kinds, strict=True):
            getattr(residuals, name)(own, model, found)
        return finished(axes)
    if kind in ("plane", "projection"):
        from linmod.edges.plots import geometry

        axes = panels(1, ax, size=(6.0, 5.0), projection="3d") if kind == "plane" else panels(1, ax)
        if kind == "plane":
            geometry.plane(axes[0], model, fit._covariance)
        else:
            geometry.projection(axes[0], model)
        return finished(axes)
    return finished(_by_predictor(fit, kind, terms, ax, level))


def _known(names: Sequence[str], known: Sequence[str]) -> list[str]:
    for name in names:
        if name not in known:
            raise LinmodError(f"No coefficient {name!r}. {suggest(name, known)}")
    return list(names)


def _by_predictor(fit: Fit, kind: str, terms: Sequence[str], ax: Any, level: float) -> list[Any]:
    model, covariance = fit._model, fit._covariance
    if kind == "added_variable":
        estimated = [name for name in fit.names if name not in fit.aliased]
        names = _known(terms, estimated) or [name for name in estimated if name != "Intercept"]
    else:
        names = [input_named(model, term) for term in terms] or profiles.variables(model)
    if not names:
        raise LinmodError("The model has no predictors to plot.")
    if kind == "fit":
        name = next((name for name in names if not levels_of(model, name)), names[0])
        own, axes = profiles.effect(model, covariance, name, level), panels(1, ax)
        effects.fitted_line(axes[0], model, covariance, own, level)
        return axes
    shown = names[:MOST_PANELS]
    axes, title = panels(len(shown), ax), "Added-variable plots"
    if kind == "added_variable":
        columns = [model.design.names.index(name) for name in shown]
        found = clouds.added_variable(model, columns)
        for panel, column in zip(axes, columns, strict=True):
            effects.added_variable(panel, model, found, column)
    else:
        curves = [profiles.effect(model, covariance, name, level) for name in shown]
        if kind == "effects":
            found = profiles.rug(model, [own.name for own in curves if not own.levels])
            title = "Effects, others held fixed"
            for panel, own in zip(axes, curves, strict=True):
                effects.effect(panel, model, own, found.get(f"x {own.name}"))
        else:
            found, title = profiles.partial_residuals(model, curves), "Partial residuals"
            for k, (panel, own) in enumerate(zip(axes, curves, strict=True)):
                effects.partial_residual(panel, model, own, found, k)
        title += f" ({short(100 * level)}% bands, {covariance.kind})"
    if ax is None:
        more = f": the first {len(shown)} of {len(names)}" if len(shown) < len(names) else ""
        axes[0].figure.suptitle(words(title + more, 70), x=0.01, ha="left", fontsize=10.5, fontweight="bold")
    return axes


def _coefficients(
    fit: Fit, terms: Sequence[str], ax: Any, level: float, others: Any, truth: Any
) -> list[Any]:
    fits = [fit, *([others] if isinstance(others, type(fit)) else others or [])]
    if not all(isinstance(item, type(fit)) for item in fits):
        raise LinmodError("others must be a list of fits.")
    known = list(dict.fromkeys(name for own in fits for name in own.names))
    if not known:
        raise LinmodError("The model has no coefficients to plot.")
    if truth is not None and not isinstance(truth, Mapping):
        if len(truth) != len(fit.names):
            raise LinmodError(
                f"truth needs a value for each of the {len(fit.names)} coefficients, or names for its values."
            )
        truth = dict(zip(fit.names, np.asarray(truth), strict=True))
    _known(list(truth or ()), known)
    names = (
        _known(terms, known)
        or [name for name in known if name != "Intercept" or name in (truth or ())]
        or known
    )
    tables = {
        f"({k}) {own.formula}, {own._covariance.kind}": coefficients.tidy(own._model, own._covariance, level)
        for k, own in enumerate(fits, 1)
    }
    shown = names[:MOST_COEFFICIENTS]
    caption = f"Estimate with {short(100 * level)}% interval" + (
        f" ({fit._covariance.kind})" if len(fits) == 1 else ""
    )
    caption += f"; the first {len(shown)} of {len(names)}" if len(shown) < len(names) else ""
    axes = panels(1, ax, size=(6.0, max(2.6, 1.3 + len(shown) * (0.25 + 0.07 * len(fits)))))
    effects.coefficients(axes[0], shown, tables, truth or {}, caption)
    return axes
