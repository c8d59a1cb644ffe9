"""Pictures of what least squares does."""

from typing import Any

import numpy as np
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from linmod.edges.plots.canvas import BLUE, GREEN, GREY, ORANGE, words
from linmod.errors import LinmodError
from linmod.passes.model import Model
from linmod.stats.explaining import profiles
from linmod.stats.goodness import regression_squares
from linmod.stats.variance.covariance import Covariance
from linmod.stats.wording import short


def plane(ax: Any, model: Model, covariance: Covariance) -> None:
    if ax.name != "3d":
        raise LinmodError("The plane needs an axes made with projection='3d'.")
    names, surface, found = profiles.plane(model, covariance)
    feet = np.column_stack([found["a"], found["b"], found["fitted"]])
    tops = feet + np.outer(found["resid"], [0, 0, 1])
    ax.plot_surface(*surface, color=ORANGE, alpha=0.25, shade=False, edgecolor=ORANGE, linewidth=0.2)
    if len(feet) <= 300:
        ax.add_collection3d(Line3DCollection(np.stack([feet, tops], axis=1), colors=GREY, linewidths=0.5))
    ax.scatter(*tops.T, color=BLUE, s=10)
    ax.set(
        xlabel=words(names[0], 24),
        ylabel=words(names[1], 24),
        zlabel=words(model.design.formula.response.label, 24),
    )
    ax.tick_params(labelsize=8)
    ax.locator_params(nbins=5)
    rise = [np.nan_to_num(np.diff(surface[2], axis=axis)).mean() for axis in (0, 1)]
    downhill = np.degrees(np.arctan2(*-np.copysign(1, rise[::-1])))
    ax.view_init(elev=20, azim=downhill + 22)  # never edge-on
    ax.set_box_aspect(None, zoom=0.9)
    sample = f", with {len(feet):,} sampled rows" if len(feet) < model.account.used else ""
    ax.set_title(f"The fitted surface{sample}", loc="left", fontsize=10.5, fontweight="bold")


def projection(ax: Any, model: Model) -> None:
    """The response, its fit and the residual span a plane, so their triangle is drawn to scale."""
    model.refuse_absorbed("The projection", "Enter the effects as factors with C().")
    ssr, sse = regression_squares(model), model.solution.sse
    if not ssr + sse:
        raise LinmodError("The response is constant, so there is no triangle to draw.")
    across, up = (ssr / (ssr + sse)) ** 0.5, (sse / (ssr + sse)) ** 0.5
    ax.fill([-0.3, 1.15, 1.45, 0.0], [-0.24, -0.24, 0.14, 0.14], color=ORANGE, alpha=0.12, linewidth=0)
    ax.text(-0.24, -0.22, "the column space of X", color=GREY, fontsize=9)
    for start, end, colour in (
        ((0, 0), (across, up), BLUE),
        ((0, 0), (across, 0), ORANGE),
        ((across, 0), (across, up), GREEN),
    ):
        ax.annotate(
            "",
            end,
            start,
            arrowprops={"arrowstyle": "-|>", "color": colour, "linewidth": 2, "shrinkA": 0, "shrinkB": 0},
        )
    corner = min(0.05, across / 2, up / 2)
    ax.plot([across - corner, across - corner, across], [0, corner, corner], color="black", linewidth=0.9)
    centred = " less its mean" if model.solution.constant is not None else ""
    response = words(model.design.formula.response.label + centred, 24)
    ax.text(
        across / 2 - 0.03,
        up / 2 + 0.04,
        f"{response}\nSST {short(ssr + sse)}",
        color=BLUE,
        ha="right",
        va="bottom",
    )
    ax.text(across / 2, -0.03, f"fitted\nSSR {short(ssr)}", color=ORANGE, ha="center", va="top")
    ax.text(across + 0.03, max(up / 2, 0.06), f"residual\nSSE {short(sse)}", color=GREEN, va="center")
    ax.set(xlim=(-0.45, 1.5), ylim=(-0.3, max(up, 0.3) + 0.12), aspect="equal")
    ax.axis("off")
    ax.set_title(
        f"The fit is a projection: R² = cos² of the angle = {across**2:.3f}",
        loc="left",
        fontsize=10.5,
        fontweight="bold",
    )
