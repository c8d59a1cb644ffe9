"""The page that `explain` gives: the sentences, and why simple and partial slopes differ."""

from __future__ import annotations

from itertools import chain

from linmod.edges.explaining.sentences import Writer, curves_of, sentences
from linmod.edges.findings import Result
from linmod.edges.grid import Grid
from linmod.edges.page import Bullets, Heading, Part
from linmod.errors import LinmodError, suggest
from linmod.formula.terms import names_in, term_label
from linmod.passes.model import Model
from linmod.stats.diagnosing.collinearity import column_coordinates
from linmod.stats.explaining.omitted import Split, split_slope
from linmod.stats.variance.covariance import Covariance
from linmod.stats.wording import short

_MOST_SPLITS = 30


CAVEAT = (
    "These are associations in this data. They do not show that changing a predictor would change the response: "
    "something left out of the model may lie behind both."
)


def explain(model: Model, covariance: Covariance, name: str | None, level: float) -> Result:
    design = model.design
    labels = [term_label(term) for term in model.design.formula.terms]
    terms = [
        t
        for t, own in enumerate(design.term_columns)
        if name in (None, labels[t], *(design.names[j] for j in own), *names_in(design.formula.terms[t]))
    ]
    if name is not None and not terms:
        raise LinmodError(f"The model has no predictor {name!r}. {suggest(name, labels)}")
    if name is None:
        said, overall = sentences(model, covariance, terms, level)
    else:
        said, overall = list(Writer(model, covariance, level).sentences(terms)), []
    parts: list[Part] = [
        Heading(design.formula.text),
        Bullets([*chain(*said), *overall]),
        f"{CAVEAT} Standard errors: {covariance.label}.",
    ]
    curves, own = curves_of(design), design.formula.terms
    # The columns of a curve mean little alone, and an interaction's are split only if asked for.
    plain = [t for t in terms if curves.isdisjoint(names_in(own[t])) and (name or len(own[t]) == 1)]
    columns = [j for t in plain for j in design.term_columns[t] if model.solution.kept[j] and len(own) > 1]
    coordinates = column_coordinates(model)
    splits = [split_slope(model, coordinates, j) for j in columns[: None if name else _MOST_SPLITS]]
    rows = [(s.name, s.simple, s.partial, term, part) for s in splits for term, part in s.through.items()]
    table = {
        key: [row[k] for row in rows]
        for k, key in enumerate(("term", "simple", "partial", "through", "contribution"))
    }
    return Result(
        parts + (_split_parts(splits, name is not None, len(columns)) if splits else []), table, model.pandas
    )


def _split_parts(splits: list[Split], whole: bool, count: int) -> list[Part]:
    lines = []
    for split in splits:
        ranked = sorted(split.through.items(), key=lambda item: -abs(item[1]))
        if not whole and len(ranked) > 4:
            ranked[3:] = [("the rest", sum(part for _, part in ranked[3:]))]
        parts = " ".join(
            f"{'-' if part < 0 else '+'} {short(abs(part))} through {term}" for term, part in ranked
        )
        lines.append(f"{split.name}: simple {short(split.simple)} = partial {short(split.partial)} {parts}")
    grid = Grid.of(
        {
            "": [s.name for s in splits],
            "simple": [s.simple for s in splits],
            "partial": [s.partial for s in splits],
        }
    )
    return [
        Heading("Simple and partial slopes"),
        "A simple slope uses one column alone; a partial slope holds the others fixed. They differ by exactly what "
        "the column picks up from the others: each one's coefficient times its slope on this column."
        + (
            f" These are the first {len(splits)}; explain(name) gives any other."
            if count > len(splits)
            else ""
        ),
        grid,
        Bullets(lines),
    ]
