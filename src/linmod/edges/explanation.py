"""A fit in plain sentences. They speak of association, never of cause."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import chain
from math import exp, log
from typing import Any

import numpy as np

from linmod.edges.findings import Result
from linmod.edges.grid import Grid
from linmod.edges.page import Bullets, Heading, Part
from linmod.errors import LinmodError, listing, suggest
from linmod.formula.functions import call_of, unwrapped
from linmod.formula.syntax import Node
from linmod.formula.terms import names_in, term_label
from linmod.passes.model import Model
from linmod.stats import coefficients, goodness, margins, views
from linmod.stats.collinearity import column_coordinates
from linmod.stats.covariance import Covariance
from linmod.stats.levels import few_rows, rare_levels
from linmod.stats.logged import log_of
from linmod.stats.omitted import Split, split_slope
from linmod.stats.wording import digits_for, percent, short

_MOST_SPLITS = 30


class _Writer:
    def __init__(self, model: Model, covariance: Covariance, level: float) -> None:
        self.model, self.covariance, self.level, self.design = model, covariance, level, model.design
        self.formula, self.tidy = model.design.formula, coefficients.tidy(model, covariance, level)
        response = self.formula.response
        logged = log_of(response)
        self.rate = logged[1] if logged and logged[1] > 0 else 0.0
        self.response = response.label
        if logged and self.rate:
            self.response = f"{logged[0].label} + {logged[2]:g}" if logged[2] else logged[0].label
        self.rare = [rare_levels(model, f) for f in range(len(self.design.levels))]
        numeric = [node for node in self.formula.predictors if node not in self.design.recipe.factors]
        bent = {node for strand in self.design.recipe.strands for node, k in strand.parts if k is not None}
        uses = [
            name for node in (*self.formula.predictors, *self.formula.offsets) for name in names_in([node])
        ]
        # A column is a curve if it has several coefficients of its own, which cannot move apart.
        # So is any that shares an expression with such a column.
        self.curves = {
            n
            for node in numeric
            for n in names_in([node])
            if node in bent or max(map(uses.count, names_in([node]))) > 1
        }

    def interval(self, low: float, high: float, show: Any) -> str:
        return f" ({short(100 * self.level)}% interval {show(low)} to {show(high)})" if low == low else ""

    def row(self, column: int) -> list[float]:
        return [self.tidy[key][column - self.model.hidden] for key in ("estimate", "conf_low", "conf_high")]

    def difference(self, values: list[float], times: float = 1.0) -> str:
        """'2.1 higher price (95% interval ...)', in per cent for a logged response."""
        estimate, low, high = (value * times for value in values)
        digits = digits_for(estimate, (high - low) / 4, 3)

        def size(value: float) -> str:
            value = 100 * np.expm1(min(value * self.rate, 700)) if self.rate else value
            return short(abs(value), digits) + "%" * bool(self.rate)

        def change(value: float) -> str:
            return f"{size(value)} {'lower' if value < 0 else 'higher'}"

        if low < 0 < high:
            bounds = f"{self.interval(low, high, change)}. The data does not settle the direction"
        else:
            bounds = self.interval(high, low, size) if estimate < 0 else self.interval(low, high, size)
        return f"{self.response} that is {change(estimate)}{bounds}"

    def step(self, node: Node) -> tuple[str, float]:
        """Words for a rise in a numeric expression, and how much it adds to the column."""
        inner = unwrapped(node)
        if (logged := log_of(node)) and not logged[2]:
            if inner.value == "log2":
                return f"Twice the {logged[0].label}", 1.0
            return f"1% more {logged[0].label}", log(1.01) / logged[1]
        if (
            inner.op == "call"
            and (call := call_of(inner)).function in ("scale", "center")
            and not call.options
        ):
            spread = f"One standard deviation ({short(self.design.learned[inner][1])})"
            return f"{spread if call.function == 'scale' else 'One unit'} more of {call.data[0].label}", 1.0
        if inner.op == "name" and self.design.recipe.kinds[inner.value].name == "date":
            return f"One day later in {inner.label}", 1.0
        return f"One unit more of {node.label}", 1.0

    def zero(self, node: Node) -> tuple[str, bool]:
        """Words for where an expression adds nothing, and whether that lies outside the data."""
        recipe, inner = self.design.recipe, unwrapped(node)
        if node in recipe.factors:
            return f"{node.label} is {self.design.levels[recipe.factors.index(node)][0]!r}", False
        function = call_of(inner).function if inner.op == "call" else ""
        if function in ("scale", "center") and not call_of(inner).options:
            return f"{inner.args[0].label} is at its mean", False
        if function in ("bs", "ns"):
            return f"{inner.args[0].label} is {short(self.design.learned[inner][0])}", False
        if function == "poly" and inner in self.design.learned:
            return f"the curve in {inner.args[0].label} is at its average", False
        at, logged = 0.0, log_of(inner)
        if logged:
            inner, at = logged[0], 1 - logged[2]
        elif function in ("poly", "sqrt") or inner.op == "^":
            inner = inner.args[0]
        if inner.op != "name":
            return f"{node.label} is 0", False
        low, high = self.model.range_of(inner.value)
        return (
            f"{inner.label} is {'1970-01-01' if recipe.kinds[inner.value].name == 'date' else short(at)}",
            not low <= at <= high,
        )

    def where(self, nodes: list[Node]) -> tuple[str, str]:
        zeros = dict(self.zero(node) for node in nodes)
        if len({words.partition(" is ")[0] for words in zeros}) < len(zeros):  # as with w and log(w)
            return "", ""
        outside = [words for words, beyond in zeros.items() if beyond]
        warning = (
            f" This is an extrapolation: the data does not reach where {listing(outside, 3, quote=False)}."
            * bool(outside)
        )
        return " and ".join(zeros) if len(
            zeros
        ) < 7 else "every numeric term is 0 and every factor at its reference level", warning

    def intercept(self) -> str:
        estimate, low, high = self.row(0)
        place, warning = self.where([*self.formula.predictors, *self.formula.offsets])
        if self.model.solution.null[0].any() or (not place and self.formula.predictors):
            return "Intercept: it belongs to a point that the data cannot speak for, and only sets the level of the fit."

        def show(value: float) -> str:
            return short(
                exp(min(value * self.rate, 700)) if self.rate else value,
                digits_for(estimate, (high - low) / 4),
            )

        what = f"{'typical' if self.rate else 'expected'} {self.response}"
        value = show(estimate) + self.interval(low, high, show)
        return f"Intercept: the {what} is {value}{place and f' where {place}'}.{warning}"

    def coefficient(self, t: int, column: int) -> str:
        term, name, (strand, cell) = (
            self.formula.terms[t],
            self.design.names[column],
            self.design.strand_of(column),
        )
        values, factors = self.row(column), self.design.recipe.factors
        if self.model.solution.null[column].any():
            return f"The data cannot tell {name} apart from other terms; the notes on aliasing say why."
        levels = {
            f: (factors[f].label, self.design.levels[f][k], self.design.levels[f][0])
            for f, k in zip(strand.factors, cell, strict=True)
        }
        within = [
            f"{label} is {level!r}" for f, (label, level, _) in levels.items() if f not in strand.contrasts
        ]
        moves = [self.step(node) for node, _ in strand.parts]
        moves += [
            (f"Having {label} {level!r} rather than {base!r}", 1.0)
            for f, (label, level, base) in levels.items()
            if f in strand.contrasts
        ]
        partners = [
            node
            for other in self.formula.terms
            if set(term) < set(other)
            for node in other
            if node not in term
        ]
        place, warning = self.where(list(dict.fromkeys(partners)))
        for f, k in zip(strand.factors, cell, strict=True):
            for level in (level for level in (k, 0)[: 1 + (f in strand.contrasts)] if level in self.rare[f]):
                warning += (
                    f" {self.design.levels[f][level]!r} has {few_rows(self.model, self.rare[f][level])}."
                )
        place = " and ".join(filter(None, [*within, place]))
        plain = self.interval(values[1], values[2], short)
        if not moves:
            value = short(values[0]) + plain
            return f"{name}: {self.formula.response.label} averages {value} where {place}, with the other terms at 0."
        if len(moves) > 1:
            first, *others = (words[0].lower() + words[1:] for words, _ in moves)
            others = [re.sub("^having ", "", words) for words in others]
            times = float(np.prod([size for _, size in moves]))
            scaled = [value * times for value in values]
            return (
                f"{name}: the difference in {self.formula.response.label} that goes with {first} changes by "
                f"{short(scaled[0], 3)}{self.interval(scaled[1], scaled[2], lambda v: short(v, 3))} with "
                f"{', and again with '.join(others)}{place and f', where {place}'}{self.holding(term)}."
            )
        lead = f"{moves[0][0]}{place and f', where {place}'}{self.holding(term, partners)}"
        return (
            f"{lead}{',' * (lead != moves[0][0])} goes with {self.difference(values, moves[0][1])}.{warning}"
        )

    def holding(self, *parts: Any) -> str:
        named = names_in(node for nodes in parts for node in nodes).keys()
        return ", holding the others fixed" * bool(self.formula.inputs.keys() - named)

    def curve(self, name: str) -> str:
        """Two steps along the curve, which mean more than its coefficients do."""
        said = f"{name} enters as a curve or in several places, so its coefficients mean little one by one."
        if name not in self.design.recipe.numbers or self.design.recipe.kinds[name].name == "date":
            return f"{said} See slopes({name!r})."
        try:
            (low, high), mean = self.model.range_of(name), self.model.mean_of(name)
            reach = min(mean - low, high - mean) / 2  # a long tail holds few rows
            stops = [mean - reach, mean, mean + reach]
            stops = [float(f"{stop:.{digits_for(mean, reach, 3)}g}") for stop in stops]
            found = margins.pairs(
                self.model, self.covariance, [name], [], {name: stops}, self.level, "none", stops[1]
            )
            turn = views.turning_point(self.model, self.covariance, name, self.level)
        except LinmodError:
            return f"{said} See slopes({name!r})."
        rows = [[found[key][i] for key in ("estimate", "conf_low", "conf_high")] for i in (0, 1)]
        if np.isnan([rows[0][0], rows[1][0]]).any():
            return f"{said} Aliasing leaves its shape undefined."
        steps = [
            f"{name} {stop:g} goes with {self.difference(row)}"
            for stop, row in zip(stops[::2], rows, strict=True)
        ]
        base = f"{name} {stops[1]:g}{self.holding([self.formula.inputs[name]]).replace('fixed', 'at their averages')}"
        said = f"{said} Compared with {base}, {steps[0]}. Likewise, {steps[1]}."
        if turn is None:
            return said
        place = float(f"{turn[0]:.{digits_for(turn[0], reach, 2)}g}")
        return f"{said} The fitted curve is {'highest' if turn[1] else 'lowest'} near {name} {place:g}."

    def sentences(self, terms: list[int], order: Callable[[int], float] = int) -> Iterator[list[str]]:
        """A list for each term or curve. `order` is the sort key of a term's columns."""
        done: set[str] = set()
        for t in terms:
            bent = [name for name in names_in(self.formula.terms[t]) if name in self.curves]
            yield from ([self.curve(name)] for name in bent if name not in done)
            done.update(bent)
            if not bent:
                yield [
                    self.coefficient(t, column) for column in sorted(self.design.term_columns[t], key=order)
                ]
            elif len(self.formula.terms[t]) > 1:
                label = term_label(self.formula.terms[t])
                yield [f"{label} lets the curve differ; the figures above average over that."]

    def overall(self) -> list[str]:
        found, response = goodness.glance(self.model, self.covariance), self.formula.response.label
        about = (
            "variation in"
            if self.model.solution.constant is not None
            else "sum of squares about 0, not about the mean, of"
        )
        said = [
            f"R²: the model accounts for {percent(found['r2'])} of the {about} {response} in these rows."
        ] * (found["r2"] == found["r2"])
        if (sigma := found["sigma"]) > 0:
            weighted = " of weight 1" * bool(self.design.recipe.roles.weights)
            factor = f", a factor of {short(exp(min(sigma * self.rate, 700)), 3)} in {self.response}" * bool(
                self.rate
            )
            said.append(
                f"Sigma: a row{weighted} typically lies about {short(sigma, 3)} from its fitted {response}{factor}."
            )
        return said


def sentences(
    model: Model,
    covariance: Covariance,
    terms: list[int],
    level: float = 0.95,
    order: Callable[[int], float] = int,
) -> tuple[list[list[str]], list[str]]:
    """On these terms and then the intercept; and on the whole fit."""
    writer = _Writer(model, covariance, level)
    said = list(writer.sentences(terms, order))
    return said + (
        [[writer.intercept()]] if "Intercept" in model.names[:1] and model.design.formula.intercept else []
    ), writer.overall()


CAVEAT = (
    "These are associations in this data. They do not show that changing a predictor would change the response: "
    "something left out of the model may lie behind both."
)


def explain(model: Model, covariance: Covariance, name: str | None, level: float) -> Result:
    design, labels = model.design, [term_label(term) for term in model.design.formula.terms]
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
        said, overall = list(_Writer(model, covariance, level).sentences(terms)), []
    parts: list[Part] = [
        Heading(design.formula.text),
        Bullets([*chain(*said), *overall]),
        f"{CAVEAT} Standard errors: {covariance.label}.",
    ]
    curves, own = _Writer(model, covariance, level).curves, design.formula.terms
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
        + f" These are the first {len(splits)}; explain(name) gives any other."
        * (count > len(splits)),
        grid,
        Bullets(lines),
    ]
