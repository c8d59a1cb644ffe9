"""One self-contained HTML file that tells what a fit found and how far to trust it."""

from __future__ import annotations

import base64
import io
import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib
import numpy as np

import linmod
from linmod.edges import findings, summary
from linmod.edges.explaining.explanation import CAVEAT
from linmod.edges.explaining.sentences import sentences
from linmod.edges.grid import plain
from linmod.edges.plots import effects, residuals
from linmod.edges.plots.canvas import PANEL, finished, panels
from linmod.edges.plots.kinds import PANEL_KINDS
from linmod.errors import LinmodError
from linmod.formula.terms import names_in
from linmod.stats import coefficients
from linmod.stats.checks.run import check
from linmod.stats.checks.verdict import refit_code
from linmod.stats.explaining import clouds, profiles
from linmod.stats.levels import rare_levels

if TYPE_CHECKING:
    from linmod.results.fit import Fit

_MOST_SENTENCES, _MOST_EFFECTS = 8, 6
_CAPTIONS = {
    "predicted": "The closer the points lie to the line, the better the fit.",
    "residuals": "The smoothed line should stay flat, near zero.",
    "qq": "Normal errors stay mostly inside the grey band.",
    "scale_location": "With equal variance, the smoothed line is level.",
    "leverage": "A row beyond a contour of 0.5 or 1 moves the fit a lot.",
}


def _image(figure: Any) -> str:
    """The figure as SVG in a data address. Its text stays text, so the reader's own fonts show any script."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "linmod"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(
            svg, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _clearest_first(fit: Fit) -> tuple[list[int], Callable[[int], float]]:
    """The terms in order, and the sort key of their columns: as in the formula or, if they cannot
    all lead, by their largest t statistic."""
    model, terms = fit._model, list(range(len(fit._model.design.formula.terms)))
    sizes = np.nan_to_num(np.abs(coefficients.tidy(model, fit._covariance)["statistic"]))
    if len(sizes) <= _MOST_SENTENCES:
        return terms, int
    rare = [rare_levels(model, f) for f in range(len(model.design.levels))]
    for column in range(model.hidden, model.design.p):  # what rests on a row or two is no headline
        strand, cell = model.design.strand_of(column)
        if any(level in rare[f] or 0 in rare[f] for f, level in zip(strand.factors, cell, strict=True)):
            sizes[column - model.hidden] = 0.0
    terms.sort(key=lambda t: -sizes[model.design.term_columns[t] - model.hidden].max(initial=0.0))
    return terms, lambda column: -sizes[column - model.hidden]


def _leading(said: list[list[str]]) -> list[str]:
    """The first sentences. If all do not fit, a term with many levels does not crowd out the rest."""
    each = None if sum(map(len, said)) <= _MOST_SENTENCES else 1
    return [sentence for own in said for sentence in own[:each]][:_MOST_SENTENCES]


def _effect_plots(fit: Fit, terms: list[int]) -> Iterator[tuple[str, str]]:
    model, covariance = fit._model, fit._covariance
    names = list(names_in(node for t in terms for node in model.design.formula.terms[t]))
    curves = []
    for name in names[: 0 if model.absorbed else _MOST_EFFECTS]:
        with suppress(LinmodError):  # a term is undefined where the others would be held
            curves.append(profiles.effect(model, covariance, name, 0.95))
    alone = len(model.design.formula.inputs) == 1
    rugs = {} if alone else profiles.rug(model, [own.name for own in curves if not own.levels])
    for own in curves:
        (ax,) = panels(1, None, size=PANEL)
        if alone:
            effects.fitted_line(ax, model, covariance, own, 0.95)
        else:
            effects.effect(ax, model, own, rugs.get(f"x {own.name}"))
        held = "" if alone else ", with the other predictors held fixed"
        yield _image(finished([ax])), f"{own.name}{held}, and its 95% interval."


def _residual_plots(fit: Fit) -> Iterator[tuple[str, str]]:
    model = fit._model
    standardized = model.sigma > 0 and model.solution.rank > 0 and model.absorbed is None
    found = clouds.residual_points(model, standardized)
    for kind in (*(PANEL_KINDS if standardized else PANEL_KINDS[:1]), "predicted"):
        (ax,) = panels(1, None, size=PANEL)
        getattr(residuals, kind)(ax, model, found)
        yield _image(ax.figure), _CAPTIONS[kind]


def report(fit: Fit, title: str | None) -> str:
    model, covariance = fit._model, fit._covariance
    verdicts, (terms, order) = check(model, covariance), _clearest_first(fit)
    said, overall = sentences(model, covariance, terms, order=order)
    leading = _leading(said)
    names = [Path(path).name for path in model.reread().source.paths]
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda v: plain(v) if type(v) is str else v,
    )
    return environment.from_string(files("linmod.edges").joinpath("report.html").read_text("utf-8")).render(
        title=title or f"Regression of {model.design.formula.response.label}",
        formula=fit.formula,
        description=summary.describe(fit).items,
        headline=findings.headline(verdicts),
        troubled=any(found.verdict == "problem" for found in verdicts.values()),
        overall=overall,
        sentences=leading,
        more_sentences=[sentence for own in said for sentence in own if sentence not in leading],
        caveat=CAVEAT,
        table=summary.coefficient_grid(fit),
        figures=summary.figures(fit),
        verdicts={findings.title_of(name): found for name, found in verdicts.items()},
        coefficient_plot=_image(fit.plot("coefficients")) if fit.names else None,
        plots=[*_effect_plots(fit, terms), *_residual_plots(fit)],
        all_used=model.account.used == model.account.rows,
        notes=fit.notes,
        code=f"fit = {refit_code(model, covariance, fit.formula)}",
        complete=[name for name in model.design.recipe.roles.others if model.account.missing.get(name)],
        files=names,
        made=f"Made on {date.today()} with linmod {linmod.__version__} and Python {platform.python_version()}.",
    )
