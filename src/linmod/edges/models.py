"""Models side by side, for a paper."""

from collections.abc import Mapping, Sequence

from linmod.edges.grid import Grid
from linmod.edges.page import Lines, Page
from linmod.errors import LinmodError, require_whole, suggest
from linmod.formula.terms import term_label
from linmod.results.choice import require_fits
from linmod.results.fit import Fit
from linmod.results.options import column_names, strict
from linmod.stats import coefficients
from linmod.stats.wording import number

_STARS = (0.05, 0.01, 0.001)


@strict
def table(
    *fits: Fit,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    titles: Sequence[str] | None = None,
    digits: int = 3,
    stars: bool = True,
) -> Page:
    """Estimates over their standard errors, a column for each model. The result prints as text, and
    has `to_markdown()`, `to_latex()` and `to_html()`.

    Args:
        keep: The coefficients or terms to show, in this order.
        drop: The coefficients or terms to leave out.
        labels: New names for coefficients, responses and absorbed effects.
        titles: The columns' headings, in place of (1), (2), ...
        digits: Significant digits.
        stars: Whether to mark p-values below 0.05, 0.01 and 0.001.
    """
    models = require_fits(fits)
    labels = dict(labels or {})
    digits = require_whole("digits", digits, 1)
    titles = titles or [f"({i})" for i in range(1, len(models) + 1)]
    if len(titles) != len(models):
        raise LinmodError(f"There are {len(titles)} titles for {len(models)} models.")
    responses = [fit._model.design.formula.response.label for fit in models]
    effects = [
        ["^".join(n.label for n in effect) for effect in fit._model.design.formula.absorbed] for fit in models
    ]
    groups = _groups(models)
    _members(
        [name for name in labels if name not in responses and not any(name in own for own in effects)], groups
    )
    names = _members(column_names("keep", keep), groups) or list(
        dict.fromkeys(n for fit in models for n in fit.names)
    )
    dropped = _members(column_names("drop", drop), groups)
    cells = [_cells(fit, digits, stars) for fit in models]
    rows = [["Response", *(labels.get(response, response) for response in responses)]]
    for name in (name for name in names if name not in dropped):
        found = [own.get(name, ("", "")) for own in cells]
        rows += [[labels.get(name, name), *(cell[0] for cell in found)], ["", *(cell[1] for cell in found)]]
    rule, figures = len(rows), [fit.glance() for fit in models]
    for effect in dict.fromkeys(effect for own in effects for effect in own):
        rows.append(
            [
                f"Absorbed: {labels.get(effect, effect)}",
                *("Yes" if effect in own else "No" for own in effects),
            ]
        )
    rows.append(["N", *(f"{own['nobs']:,}" for own in figures)])
    for label, key in (("R²", "r2"), ("Adjusted R²", "adj_r2"), ("Within R²", "within_r2")):
        if any(key in own for own in figures):
            rows.append(
                [label, *(f"{own[key]:.3f}".replace("nan", "n/a") if key in own else "" for own in figures)]
            )
    rows.append(["Errors", *(fit._covariance.kind for fit in models)])
    return Page([Grid(["", *map(str, titles)], rows, rule=rule), Lines(_footnotes(models, titles, stars))])


def _groups(fits: Sequence[Fit]) -> dict[str, list[str]]:
    """The coefficients that each name of a term or a coefficient stands for."""
    groups: dict[str, list[str]] = {}
    for design in (fit._model.design for fit in fits):
        for term, columns in zip(design.formula.terms, design.term_columns, strict=True):
            groups.setdefault(term_label(term), []).extend(design.names[j] for j in columns)
    return groups | {name: [name] for fit in fits for name in fit.names}


def _members(names: Sequence[str], groups: Mapping[str, list[str]]) -> list[str]:
    for name in names:
        if name not in groups:
            raise LinmodError(f"No model has a coefficient or term {name!r}. {suggest(name, groups)}")
    return list(dict.fromkeys(member for name in names for member in groups[name]))


def _cells(fit: Fit, digits: int, stars: bool) -> dict[str, tuple[str, str]]:
    tidy, cells = coefficients.tidy(fit._model, fit._covariance), {}
    columns = (tidy[key] for key in ("term", "estimate", "std_error", "p_value"))
    for name, estimate, error, p in zip(*columns, strict=True):
        marks = "*" * sum(p < cut for cut in _STARS) * stars
        cells[name] = (
            ("aliased", "")
            if estimate != estimate
            else (number(estimate, digits, -7) + marks, f"({number(error, digits, -7)})")
        )
    return cells


def _footnotes(fits: Sequence[Fit], titles: Sequence[str], stars: bool) -> list[str]:
    marks = " " + ", ".join(f"{'*' * k} p < {cut}" for k, cut in enumerate(_STARS, 1)) + "."
    alike: dict[str, list[str]] = {}
    for fit, title in zip(fits, titles, strict=True):
        model, facts = fit._model, ([fit.vcov] if fit.vcov != "classical" else [])
        facts += [f"weighted by {name}" for name in model.design.recipe.roles[:1] if name]
        facts += ["R² is uncentred"] if model.solution.constant is None else []
        if facts:
            alike.setdefault("; ".join(facts), []).append(str(title))
    lines = [
        f"{', '.join(own)}{'' if own[-1].endswith(')') else ':'} {facts}." for facts, own in alike.items()
    ]
    return ["Standard errors in parentheses." + marks * stars, *lines]
