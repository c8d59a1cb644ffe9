"""Plots of the residuals."""

from typing import Any

import numpy as np

from linmod.edges.plots.canvas import BLUE, GREY, ORANGE, aside, cloud, frame, name_rows
from linmod.passes.excerpt import Excerpt
from linmod.passes.model import Model
from linmod.stats.explaining import clouds
from linmod.stats.goodness import glance
from linmod.stats.variance.covariance import Covariance
from linmod.stats.wording import share, short


def _against_fitted(ax: Any, model: Model, found: Excerpt, y: Any, title: str, label: str) -> None:
    cloud(ax, model, found, found["fitted"], y)
    drawn = found["copies"] > 0
    ax.plot(*clouds.smooth(found["fitted"][drawn], y[drawn]), color=ORANGE, linewidth=1.8, scaley=False)
    frame(ax, title, f"Fitted {model.design.formula.response.label}", label)
    name_rows(ax, model, found, found["fitted"], y, np.abs(y))


def residuals(ax: Any, model: Model, found: Excerpt) -> None:
    ax.axhline(0, color=GREY, linewidth=0.8)
    label = "Weighted residual" if model.design.recipe.roles.weights else "Residual"
    _against_fitted(ax, model, found, found["scaled"], "Residuals against fitted values", label)


def scale_location(ax: Any, model: Model, found: Excerpt) -> None:
    _against_fitted(
        ax,
        model,
        found,
        np.sqrt(np.abs(found["resid_std"])),
        "Scale and location",
        "√|standardized residual|",
    )
    ax.set_ylim(bottom=0)


def qq(ax: Any, model: Model, found: Excerpt) -> None:
    expected, values, low, high = clouds.quantiles(model, found)
    ax.fill_between(expected, low, high, color=GREY, alpha=0.18, linewidth=0, label="95% envelope")
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    ax.scatter(expected, values, s=7 if len(values) > 400 else 14, color=BLUE, linewidths=0, zorder=2)
    ax.legend(frameon=False, fontsize=8, loc="upper left")
    frame(ax, "Normal Q-Q", "Normal quantile", "Standardized residual")
    if len(found["copies"]) < model.account.used:
        aside(ax, "a sample, with exact extremes")


def leverage(ax: Any, model: Model, found: Excerpt) -> None:
    h, r = found["leverage"], found["resid_std"]
    cloud(ax, model, found, h, r)
    ax.axhline(0, color=GREY, linewidth=0.8)
    if (alone := h == 1).any():
        ax.scatter(h[alone], np.zeros(alone.sum()), marker="x", color=ORANGE, label="leverage 1")
    ax.set_xlim(0, right := 1.08 * h.max())
    reach = 1.15 * max(np.nanmax(np.abs(r)), 2)
    grid = np.linspace(0, min(right, 1), 200)[1:]
    ax.set_ylim(-reach, reach)
    # Where no row comes near the usual contours, smaller ones still show which rows matter most.
    largest = np.nanmax(found["cooks_d"])
    levels = (0.5, 1.0) if largest > 0.25 else (float(f"{largest / 2:.0e}"), float(f"{2 * largest:.0e}"))
    for distance, style in zip(levels, ("--", ":"), strict=True):
        edge = np.sqrt(distance * model.solution.rank * (1 - grid) / grid)
        ax.plot(grid, edge, grid, -edge, color=ORANGE, linestyle=style, linewidth=1)
        ax.plot([], [], color=ORANGE, linestyle=style, linewidth=1, label=f"Cook's distance {distance:g}")
    ax.legend(fontsize=7.5, loc="lower left", bbox_to_anchor=(0, 0.04), framealpha=0.75, edgecolor="none")
    frame(ax, "Leverage and influence", "Leverage", "Standardized residual")
    name_rows(ax, model, found, h, r, found["cooks_d"])


def predicted(ax: Any, model: Model, found: Excerpt) -> None:
    figures = glance(model, Covariance(model.df_resid))
    response = model.design.formula.response.label
    cloud(ax, model, found, found["actual"], found["fitted"])
    ends = [
        min(found["actual"].min(), found["fitted"].min()),
        max(found["actual"].max(), found["fitted"].max()),
    ]
    ax.plot(ends, ends, color=ORANGE, linewidth=1.4)
    ax.set_aspect("equal", adjustable="datalim")
    ax.text(
        0.03,
        0.97,
        f"R² {share(figures['r2'])}\nRMSE {short(figures['rmse'])}",
        transform=ax.transAxes,
        va="top",
    )
    frame(ax, "Predicted against actual", f"Actual {response}", f"Predicted {response}")
