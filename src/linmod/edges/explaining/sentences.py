"""A fit in plain sentences. They speak of association, never of cause."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from math import exp
from typing import Any

import numpy as np

from linmod.edges.explaining.phrases import step, where
from linmod.errors import LinmodError
from linmod.formula.design import Design
from linmod.formula.terms import names_in, term_label
from linmod.passes.model import Model
from linmod.stats import coefficients, goodness
from linmod.stats.explaining import profiles
from linmod.stats.inference import margins
from linmod.stats.levels import few_rows, rare_levels
from linmod.stats.predicting.logged import log_of
from linmod.stats.variance.covariance import Covariance
from linmod.stats.wording import digits_for, percent, short


def curves_of(design: Design) -> set[str]:
    """The columns that have several coefficients of their own, which cannot move apart, and any that
    shares an expression with such a column."""
    formula, recipe = design.formula, design.recipe
    bent = {node for strand in recipe.strands for node, k in strand.parts if k is not None}
    uses = [name for node in (*formula.predictors, *formula.offsets) for name in names_in([node])]
    numeric = {node: names_in([node]) for node in formula.predictors if node not in recipe.factors}
    return {
        name
        for node, names in numeric.items()
        for name in names
        if node in bent or max(map(uses.count, names)) > 1
    }


class Writer:
    def __init__(self, model: Model, covariance: Covariance, level: float) -> None:
        self.model = model
        self.covariance = covariance
        self.level = level
        self.design = model.design
        self.formula = model.design.formula
        self.tidy = coefficients.tidy(model, covariance, level)
        response = self.formula.response
        logged = log_of(response)
        self.rate = logged[1] if logged and logged[1] > 0 else 0.0
        self.response = response.label
        if logged and self.rate:
            self.response = f"{logged[0].label} + {logged[2]:g}" if logged[2] else logged[0].label
        self.rare = [rare_levels(model, f) for f in range(len(self.design.levels))]
        self.curves = curves_of(self.design)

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
            return short(abs(value), digits) + ("%" if self.rate else "")

        def change(value: float) -> str:
            return f"{size(value)} {'lower' if value < 0 else 'higher'}"

        if low < 0 < high:
            bounds = f"{self.interval(low, high, change)}. The data does not settle the direction"
        else:
            bounds = self.interval(high, low, size) if estimate < 0 else self.interval(low, high, size)
        return f"{self.response} that is {change(estimate)}{bounds}"

    def intercept(self) -> str:
        estimate, low, high = self.row(0)
        place, warning = where(self.model, [*self.formula.predictors, *self.formula.offsets])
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
        term = self.formula.terms[t]
        name = self.design.names[column]
        strand, cell = self.design.strand_of(column)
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
        moves = [step(self.model, node) for node, _ in strand.parts]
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
        place, warning = where(self.model, list(dict.fromkeys(partners)))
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
        return ", holding the others fixed" if self.formula.inputs.keys() - named else ""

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
            turn = profiles.turning_point(self.model, self.covariance, name, self.level)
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
        found = goodness.glance(self.model, self.covariance)
        response = self.formula.response.label
        about = (
            "variation in"
            if self.model.solution.constant is not None
            else "sum of squares about 0, not about the mean, of"
        )
        said = (
            [f"R²: the model accounts for {percent(found['r2'])} of the {about} {response} in these rows."]
            if found["r2"] == found["r2"]
            else []
        )
        if (sigma := found["sigma"]) > 0:
            weighted = " of weight 1" if self.design.recipe.roles.weights else ""
            factor = (
                f", a factor of {short(exp(min(sigma * self.rate, 700)), 3)} in {self.response}"
                if self.rate
                else ""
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
    writer = Writer(model, covariance, level)
    said = list(writer.sentences(terms, order))
    if "Intercept" in model.names[:1] and model.design.formula.intercept:
        said.append([writer.intercept()])
    return said, writer.overall()
