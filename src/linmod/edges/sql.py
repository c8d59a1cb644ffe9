"""A model's prediction as one SQL expression."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import factorial, log
from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.errors import LinmodError, require_choice
from linmod.formula import curves
from linmod.formula.functions import COMPARISONS, call_of, factor_source, spline_degree, type_of
from linmod.formula.syntax import Node
from linmod.formula.values import days_of
from linmod.passes.model import Model
from linmod.sources.columns import level_names

_DAYS = {"duckdb": "(epoch({}) / 86400e0)", "sqlite": "(julianday({}) - 2440587.5e0)"}
_MOST_LEVELS = 20_000  # of absorbed effects
_FUNCTIONS = {
    "log": "ln(CASE WHEN {0} > 0 THEN {0} END)", "log1p": "ln(CASE WHEN {0} > -1 THEN 1 + {0} END)",
    "sqrt": "sqrt(CASE WHEN {0} >= 0 THEN {0} END)", "expm1": "(exp({0}) - 1)", "I": "{0}",
    "pmax": "CASE WHEN {0} >= {1} THEN {0} WHEN {0} < {1} THEN {1} END",
    "pmin": "CASE WHEN {0} <= {1} THEN {0} WHEN {0} > {1} THEN {1} END",
    "ifelse": "(CASE WHEN {0} <> 0 THEN {1} + 0 * {2} WHEN {0} = 0 THEN {2} + 0 * {1} END)",
    "power": "power({0}, {1})", "square": "power({0}, 2)",
}  # fmt: skip
_OPERATORS = {
    "*": "({0} * {1})", "/": "({0} / NULLIF({1}, 0))", "^": "power({0}, {1})",
    "%%": "({0} - {1} * floor({0} / NULLIF({1}, 0)))",
}  # fmt: skip


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise LinmodError(f"{text!r} holds a NUL character, which SQL cannot.")
    return mark + text.replace(mark, mark * 2) + mark


def _number(value: Any) -> str:
    """With an exponent, since without one a database takes a decimal for fixed-point."""
    text = repr(float(value))
    text += "" if "e" in text else "e0"
    return f"({text})" if text[0] == "-" else text


def _sum(parts: Sequence[str]) -> str:
    """Nested by halves when long, since databases limit an expression's depth."""
    if len(parts) > 50:
        parts = [_sum(parts[: len(parts) // 2]), _sum(parts[len(parts) // 2 :])]
    return f"({' + '.join(parts)})" if len(parts) > 1 else parts[0] if parts else "0e0"


def _polynomial(x: str, coefficients: Sequence[float]) -> str:
    """Horner's form, from coefficients in rising powers."""
    head, *rest = coefficients
    return f"({_number(head)} + {x} * {_polynomial(x, rest)})" if rest else _number(head)


def _truth(condition: str) -> str:
    return f"CASE ({condition}) WHEN TRUE THEN 1e0 WHEN FALSE THEN 0e0 END"


class _Writer:
    def __init__(self, model: Model, dialect: str) -> None:
        self.design = model.design
        self.kinds = model.design.recipe.kinds
        self.days = _DAYS[dialect]

    def number(self, node: Node) -> str:
        op = node.op
        if op == "name":
            column = _quoted(node.value, '"')
            return (
                self.days.format(column)
                if self.kinds[node.value].name == "date"
                else f"CAST({column} AS DOUBLE)"
            )
        if op in ("number", "boolean", "text"):
            return _number(days_of(node.value) if op == "text" else node.value)
        if op in ("==", "!=", "%in%"):
            left, right = node.args if node.args[0].op != "text" else node.args[::-1]
            spell = self.label if type_of(left, self.kinds) == "labels" else self.number
            choices = ", ".join(map(spell, right.args if right.op == "list" else [right])) or "NULL"
            return _truth(f"{spell(left)} {'NOT IN' if op == '!=' else 'IN'} ({choices})")
        if op == "call":
            return self.call(node)
        args = [self.number(arg) for arg in node.args]
        if op in ("&", "|", "!"):  # by arithmetic, so that a null on either side gives null
            return _truth(
                f"{args[0]} = 0"
                if op == "!"
                else f"abs({args[0]}) {'*' if op == '&' else '+'} abs({args[1]}) > 0"
            )
        if op in COMPARISONS:
            return _truth(f"{args[0]} {op} {args[1]}")
        if op == "sum":
            return _sum(
                [arg if sign == "+" else f"(0 - {arg})" for sign, arg in zip(node.value, args, strict=True)]
            )
        return args[0] if op == "group" else _OPERATORS[op].format(*args)

    def call(self, node: Node) -> str:
        call = call_of(node)
        function = call.function
        args = [self.number(arg) for arg in call.data]
        if function in ("mean", "sd"):
            return _number(self.design.learned[node][function == "sd"])
        if function in ("center", "scale"):
            mean, spread = self.design.learned[node]
            spread = spread if function == "scale" and call.options.get("scale", True) else 1.0
            return f"(({args[0]} - {_number(mean * call.options.get('center', True))}) / {_number(spread)})"
        if base := {"log2": 2, "log10": 10}.get(function, call.options.get("base")):
            return f"({_FUNCTIONS['log'].format(*args)} / {_number(log(base))})"
        return _FUNCTIONS.get(function, function + "({0})").format(*args)

    def part(self, node: Node, k: int | None) -> str:
        """A number, or column k of a polynomial or spline."""
        if k is None:
            return self.number(node)
        call, learned = call_of(node), self.design.learned.get(node, ())
        x = self.number(call.data[0])
        if call.options.get("raw"):
            return f"power({x}, {k + 1})"
        if call.function == "poly":
            column = curves.orthogonal_columns(np.polynomial.Polynomial([0, 1]), (0.0, 1.0, *learned[2:]))[k]
            return _polynomial(f"(({x} - {_number(learned[0])}) / {_number(learned[1])})", column.coef)
        natural = call.function == "ns"
        degree = spline_degree(call)
        knots = sorted(set(learned))
        basis = curves.spline(learned, degree, natural)

        def piece(start: float, order: int) -> str:
            return _polynomial(
                f"({x} - {_number(start)})", [basis(start, nu=n)[k] / factorial(n) for n in range(order + 1)]
            )

        pieces = [(f"< {_number(end)}", piece(start, degree)) for start, end in pairwise(knots)]
        pieces = [(f"< {_number(knots[0])}", piece(knots[0], 1))] * natural + pieces
        pieces.append((f">= {_number(knots[-1])}", piece(knots[-1], 1 if natural else degree)))
        return f"CASE {' '.join(f'WHEN {x} {test} THEN {value}' for test, value in pieces)} END"

    def label(self, node: Node) -> str:
        node = factor_source(node)
        if node.op == "text":
            return _quoted(node.value, "'")
        return (
            _quoted(node.value, '"')
            if node.op == "name" and self.kinds[node.value].name in ("text", "code")
            else self.number(node)
        )

    def case(self, node: Node, levels: Sequence[str], value: Callable[[int], str]) -> str:
        """Null for any other level."""
        subject = self.label(node)
        text = any(
            self.kinds[n.value].name == "text"
            for n in node.walk()
            if n.op == "name" and n.value in self.kinds
        )
        numeric = [{"True": "1", "False": "0"}.get(level, level) for level in levels]
        plain = all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?", level) for level in numeric)
        literals = (
            numeric
            if plain and not (text and subject[0] == '"')
            else [_quoted(level, "'") for level in levels]
        )
        return f"CASE {subject} {' '.join(f'WHEN {literal} THEN {value(k)}' for k, literal in enumerate(literals))} END"

    def by_cell(self, factors: Sequence[int], values: Array) -> str:
        if not factors:
            return _number(values)
        node = self.design.recipe.factors[factors[0]]
        levels = self.design.levels[factors[0]]
        return self.case(node, levels, lambda k: self.by_cell(factors[1:], values[k]))

    def terms(self, combination: Array, every: bool) -> list[str]:
        """The products that add up to design row @ combination. With `every`, even those that are 0,
        so that a missing value gives null."""
        padded = np.pad(combination, (0, self.design.layout.width + 1 - len(combination)))
        found = []
        for strand, places in zip(self.design.recipe.strands[:-1], self.design.layout.places, strict=False):
            if padded[places].any() or (every and strand.term >= 0):
                factors = [self.part(*part) for part in strand.parts]
                found.append(" * ".join([self.by_cell(strand.factors, padded[places]), *factors]))
        return found

    def effect(
        self, nodes: Sequence[Node], keys: Sequence[list[str]], rows: Sequence[int], values: Array
    ) -> str:
        if not nodes:
            return _number(values[rows[0]])
        groups: dict[str, list[int]] = {}
        for row in rows:
            groups.setdefault(keys[0][row], []).append(row)
        members = list(groups.values())
        return self.case(
            nodes[0], list(groups), lambda k: self.effect(nodes[1:], keys[1:], members[k], values)
        )


def to_sql(model: Model, dialect: str) -> str:
    require_choice("dialect", dialect, _DAYS)
    writer = _Writer(model, dialect)
    solution = model.solution
    formula = model.design.formula
    absorbed = model.absorbed
    if absorbed and sum(map(len, absorbed.indexes)) > _MOST_LEVELS:
        raise LinmodError(
            f"SQL is limited to {_MOST_LEVELS:,} absorbed levels. Join the table from effects() instead."
        )

    def effects(tables: Sequence[Array]) -> list[str]:
        parts = zip(formula.absorbed, absorbed.indexes if absorbed else (), tables, strict=True)
        return [
            writer.effect(nodes, list(map(level_names, index.keys)), range(len(index)), table)
            for nodes, index, table in parts
        ]

    fits = absorbed.fits if absorbed else ()
    total = _sum(
        [
            *writer.terms(solution.coef, True),
            *map(writer.number, formula.offsets),
            *effects([own[:, 0] for own in fits]),
        ]
    )
    conditions = [f"abs({_sum(effects(absorbed.links))}) <= 1e-6"] if absorbed and len(fits) > 1 else []
    dependences = zip(solution.null.T, solution.tolerances.T, strict=True)
    for k, (null, slack) in enumerate(dependences, 1):  # as in `Solution.estimable`
        parts = [*writer.terms(null[: model.design.p], False), *effects([-own[:, k] for own in fits])]
        share = 1e-7 if absorbed else (slack[null != 0] / np.abs(null[null != 0])).max()
        conditions.append(
            f"abs({_sum(parts)}) <= {_number(share)} * {_sum([f'abs({part})' for part in parts])}"
        )
    broken = _sum([_truth(f"NOT {condition}") for condition in conditions])
    return f"CASE WHEN {broken} = 0 THEN {total} END" if conditions else total
