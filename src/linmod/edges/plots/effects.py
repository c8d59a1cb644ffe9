"""Plots of coefficients and of what each predictor does."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from linmod.edges.plots.canvas import BLUE, GREEN, GREY, ORANGE, PINK, SKY, cloud, frame, words
from linmod.passes.excerpt import Excerpt
from linmod.passes.model import Model
from linmod.stats.explaining import clouds, profiles
from linmod.stats.explaining.profiles import Effect
from linmod.stats.variance.covariance import Covariance
from linmod.stats.wording import short

_MOST_LABELS = 32  # levels named along an axis


def _axis(ax: Any, model: Model, effect: Effect) -> None:
    if effect.levels:
        shown = range(0, len(effect.levels), -(-len(effect.levels) // _MOST_LABELS))
        labels = [words(effect.levels[k], 22, 1) for k in shown]
        style: dict[str, Any] = {}
        if len(shown) > 12:
            style = {"rotation": 90, "fontsize": 7}
        elif sum(map(len, labels)) > 30:
            style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(shown, labels, **style)
        ax.set_xlim(-0.5, len(effect.levels) - 0.5)
    elif model.design.recipe.kinds[effect.name].name == "date":
        days = np.linspace(effect.x[0], effect.x[-1], 3)
        unit = "D" if np.ptp(days) > 3 else "m"
        ax.set_xticks(days, np.datetime_as_string((days * 86400).astype("M8[s]").astype(f"M8[{unit}]")))


def _curve(ax: Any, effect: Effect, label: str | None = None) -> None:
    if effect.levels:
        ax.vlines(effect.x, effect.low, effect.high, color=ORANGE, linewidth=2, zorder=3, label=label)
        ax.scatter(effect.x, effect.estimate, color=ORANGE, zorder=4)
    else:
        ax.fill_between(
            effect.x, effect.low, effect.high, color=ORANGE, alpha=0.28, linewidth=0, label=label, zorder=2.5
        )
        ax.plot(effect.x, effect.estimate, color=ORANGE, linewidth=1.8, zorder=3)


def _rows(ax: Any, model: Model, effect: Effect, found: Excerpt, k: int) -> Any:
    x = found[f"x{k}"]
    x = x + np.random.default_rng(0).uniform(-0.2, 0.2, len(x)) if effect.levels else x
    cloud(ax, model, found, x, found[f"y{k}"])
    return x


def effect(ax: Any, model: Model, own: Effect, rug: Any = None) -> None:
    _curve(ax, own)
    if rug is not None:
        ax.vlines(rug, 0, 0.03, color=GREY, linewidth=0.5, transform=ax.get_xaxis_transform())
    if np.isnan(own.estimate).all():
        ax.text(0.5, 0.5, "Not estimable", transform=ax.transAxes, ha="center", color=GREY)
    elif np.isnan(own.low).all():
        ax.text(0.03, 0.93, "No band: see the fit's notes", transform=ax.transAxes, color=GREY, fontsize=8)
    frame(ax, "", own.name, model.design.formula.response.label)
    _axis(ax, model, own)


def partial_residual(ax: Any, model: Model, own: Effect, found: Excerpt, k: int) -> None:
    x, drawn = _rows(ax, model, own, found, k), found["copies"] > 0
    if not own.levels:
        ax.plot(
            *clouds.smooth(x[drawn], found[f"y{k}"][drawn]),
            color="black",
            linestyle="--",
            linewidth=1.2,
            zorder=4,
        )
    effect(ax, model, own)
    ax.set_ylabel("Effect + residual")


def fitted_line(ax: Any, model: Model, covariance: Covariance, own: Effect, level: float) -> None:
    found, percent = profiles.partial_residuals(model, [own]), short(100 * level)
    x, y = _rows(ax, model, own, found, 0), found["y0"]
    if len(x) <= 300:
        ax.vlines(x, y - found["resid"], y, color=GREY, linewidth=0.6, alpha=0.6, label="Residuals", zorder=1)
    _curve(ax, own, f"{percent}% confidence ({covariance.kind})")
    if np.isfinite(own.margin).any():
        style = {"linestyle": "none", "marker": "_", "markersize": 14} if own.levels else {"linestyle": "--"}
        for sign, label in ((-1, f"{percent}% prediction"), (1, None)):
            ax.plot(own.x, own.estimate + sign * own.margin, color=ORANGE, linewidth=1, label=label, **style)
    title = (
        "Data and fit"
        if len(model.design.formula.inputs) == 1
        else "Data and fit, adjusted for the other predictors"
    )
    frame(ax, title, own.name, model.design.formula.response.label)
    _axis(ax, model, own)
    ax.legend(
        fontsize=8, frameon=False, loc="upper left" if own.estimate[-1] >= own.estimate[0] else "upper right"
    )


def added_variable(ax: Any, model: Model, found: Excerpt, column: int) -> None:
    x, slope = found[f"x{column}"], model.solution.coef[column]
    cloud(ax, model, found, x, found[f"y{column}"])
    ax.plot([x.min(), x.max()], [slope * x.min(), slope * x.max()], color=ORANGE, linewidth=1.8)
    response = model.design.formula.response.label
    frame(ax, f"Slope {short(slope)}", f"{model.design.names[column]} | others", f"{response} | others")


def coefficients(
    ax: Any,
    names: Sequence[str],
    tables: Mapping[str, Mapping[str, Any]],
    truth: Mapping[str, float],
    caption: str,
) -> None:
    """`tables` holds each model's `tidy` columns under its title."""
    styles = cycle(zip((BLUE, ORANGE, GREEN, PINK, SKY), "osD^v", strict=True))
    handles = []
    places = {name: k for k, name in enumerate(names)}
    for k, (tidy, (colour, marker)) in enumerate(zip(tables.values(), styles, strict=False)):
        rows = [j for j, name in enumerate(tidy["term"]) if name in places]
        y = np.array([places[tidy["term"][j]] for j in rows]) + (k - (len(tables) - 1) / 2) * 0.5 / len(
            tables
        )
        ax.hlines(y, tidy["conf_low"][rows], tidy["conf_high"][rows], color=colour, linewidth=1.6)
        handles.append(ax.scatter(tidy["estimate"][rows], y, color=colour, marker=marker, s=22, zorder=3))
    titles = [words(title, 60, 1) for title in tables]
    if known := [name for name in names if name in truth]:
        handles.append(
            ax.scatter(
                [truth[n] for n in known], [places[n] for n in known], marker="x", color="black", zorder=4
            )
        )
        titles.append("True value")
    ax.axvline(0, color=GREY, linewidth=0.8)
    frame(ax, "", "", "")
    ax.set_xlabel(words(caption, 40, 4))
    ax.set_yticks(range(len(names)), [words(name, 30) for name in names], linespacing=0.9)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="y", color="#e8e8e8", linewidth=0.6)
    ax.set_axisbelow(True)
    if len(handles) > 1:
        ax.legend(handles, titles, frameon=False, fontsize=8, loc="lower left", bbox_to_anchor=(0, 1))
