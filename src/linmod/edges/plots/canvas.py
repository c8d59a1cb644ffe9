"""Figures, colours, text and clouds of points: what all the plots share."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.text import Text

from linmod.core.wide import Array
from linmod.edges.grid import plain
from linmod.errors import LinmodError
from linmod.passes.excerpt import Excerpt
from linmod.passes.model import Model

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
SKY = "#56B4E9"
GREY = "#6b6b6b"
PANEL = 4.6, 3.5  # inches
MOST_DOTS = 4_000

_DENSITY = LinearSegmentedColormap.from_list("density", ["#cfe4f2", BLUE, "#002a45"])


class Plot(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def panels(count: int, ax: Any, *, size: tuple[float, float] | None = None, **options: Any) -> list[Any]:
    """`count` axes: the caller's own, or those of a new figure."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) < count:
            raise LinmodError(
                f"This plot has {count} panels. Pass as many axes, or choose one panel with kind or term."
            )
        return axes[:count]
    across = 1 if count == 1 else 2 if count in (2, 4) else 3
    down = -(-count // across)
    size = size or (
        (6.0, 4.3) if count == 1 else (PANEL[0] * across * (0.85 if across == 3 else 1), PANEL[1] * down)
    )
    figure = Plot(size, dpi=110, layout="constrained")
    return [figure.add_subplot(down, across, k + 1, **options) for k in range(count)]


def words(text: object, width: int = 44, lines: int = 2) -> str:
    """User's text as a label: never mathematics, and never longer than its room."""
    shown = plain(str(text))
    if len(shown) > width * lines:  # the end of a long name is what tells it from its neighbours
        half = width * lines // 2 - 2
        shown = f"{shown[:half]}...{shown[-half:]}"
    return textwrap.fill(shown, width).replace("$", r"\$")


def frame(ax: Any, title: str, x: str, y: str) -> None:
    ax.set_title(title, loc="left", fontsize=10.5, fontweight="bold")
    ax.set_xlabel(words(x))
    ax.set_ylabel(words(y, 34))
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    ax.locator_params(nbins=6)


def aside(ax: Any, text: str) -> None:
    ax.annotate(
        text,
        (1, 0.5),
        (3, 0),
        "axes fraction",
        "offset points",
        rotation=270,
        va="center",
        fontsize=7.5,
        color=GREY,
    )


def cloud(ax: Any, model: Model, found: Excerpt, x: Array, y: Array) -> None:
    """Dots; or for many rows their density, with dots for the extremes and wherever rows are sparse."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y, copies = x[known], y[known], found["copies"][known]
    if len(x) > MOST_DOTS:
        spans = [np.linspace(v.min(), v.max() + 1e-9 * (np.ptp(v) or abs(v.max()) or 1), 91) for v in (x, y)]
        i, j = (
            np.clip(np.searchsorted(edges, v, "right") - 1, 0, 89)
            for edges, v in zip(spans, (x, y), strict=True)
        )
        counts = np.bincount(i * 90 + j, copies, 90 * 90).reshape(90, 90)
        shown = np.ma.masked_less(counts.T, 3)
        mesh = ax.pcolormesh(
            *spans, shown, cmap=_DENSITY, norm=LogNorm(2, max(counts.max(), 4)), rasterized=True
        )
        mesh.sticky_edges.x[:], mesh.sticky_edges.y[:] = [], []
        sparse = counts[i, j] < 3
        ax.scatter(x[sparse], y[sparse], s=4, color=BLUE, linewidths=0, rasterized=True)
    else:
        many = len(x) > 400
        ax.scatter(
            x,
            y,
            s=7 if many else 16,
            color=BLUE,
            alpha=0.45 if many else 0.7,
            linewidths=0,
            rasterized=many,
            zorder=2,
        )
    if len(found["copies"]) < model.account.used:
        aside(ax, f"a sample of {int(found['copies'].sum()):,} rows, and the extremes")


def name_rows(ax: Any, model: Model, found: Excerpt, x: Array, y: Array, scores: Array) -> None:
    """Label the three rows of highest score, unless labels would collide."""
    order = np.argsort(-np.nan_to_num(scores, nan=-np.inf))[:3]
    order = order[np.isfinite(y[order])]
    left, right = ax.get_xlim()
    bottom, top = ax.get_ylim()
    placed = list[tuple[float, float]]()
    labels = model.reread().source.row_labels(found["position"][order].tolist())
    for i, label in zip(order, labels, strict=True):
        across, up = (x[i] - left) / (right - left), (y[i] - bottom) / (top - bottom)
        if all(abs(across - a) > 0.15 or abs(up - b) > 0.05 for a, b in placed):
            side = {"xytext": (-4, 0), "ha": "right"} if across > 0.5 else {"xytext": (4, 0), "ha": "left"}
            ax.annotate(
                words(label, 20, 1), (x[i], y[i]), textcoords="offset points", va="center", fontsize=8, **side
            )
            placed.append((across, up))


@cache
def _family_with(letter: str) -> str | None:
    def preference(font: Any) -> tuple[bool, bool, str]:
        return font.name != "DejaVu Sans", "Sans" not in font.name, font.name

    for font in sorted(font_manager.fontManager.ttflist, key=preference):
        if "Last Resort" not in font.name and font_manager.get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None


def finished(axes: Sequence[Any]) -> Figure:
    """The axes' figure, with an installed font for any script that the default one lacks."""
    for text in (text for ax in axes for text in ax.findobj(Text) if not text.get_text().isascii()):
        families = {_family_with(letter) for letter in text.get_text() if ord(letter) > 0x24F}
        if families := families - {None, "DejaVu Sans"}:
            text.set_fontfamily([*rcParams["font.family"], *families])
    return axes[0].figure
