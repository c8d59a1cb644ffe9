"""A formula applied to columns of known kinds: which strands it makes, and how they are coded.

None of this depends on the rows, so it is worked out once for each formula and schema.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

from linmod.core.layout import Strands
from linmod.errors import LinmodError
from linmod.formula.evaluate import Scope
from linmod.formula.functions import call_of, column_count, type_of
from linmod.formula.learning import learns
from linmod.formula.syntax import Node
from linmod.formula.terms import Formula, names_in
from linmod.formula.values import Kind

MOST_COLUMNS = 10_000

Part = tuple[Node, int | None]  # a numeric expression, and which of its columns if it has several


class Strand(NamedTuple):
    term: int  # -1 for the constant and the response
    parts: tuple[Part, ...]
    factors: tuple[int, ...]
    contrasts: frozenset[int]  # the factors whose reference level gets no column


class Roles(NamedTuple):
    """The columns that a fit uses besides its formula's."""

    weights: str | None = None
    counts: str | None = None
    others: tuple[str, ...] = ()  # rows that lack one of these are left out too


def too_many_columns(cause: str) -> LinmodError:
    return LinmodError(f"The design would have more than {MOST_COLUMNS:,} columns, the limit. {cause}")


@lru_cache(maxsize=256)
def labelled_names(formula: Formula) -> set[str]:
    """The columns that serve only as labels, whose values need not be numbers."""
    nodes = (formula.response, *formula.predictors, *formula.offsets)
    wrapped = [n for n in nodes if n.op == "call" and call_of(n).function == "C" and n.args[0].op == "name"]
    return set(formula.variables) - set(names_in(node for node in nodes if node not in wrapped))


@dataclass(frozen=True, eq=False)
class Recipe:
    formula: Formula
    kinds: Mapping[str, Kind]  # of every column in use
    roles: Roles
    factors: tuple[Node, ...]
    strands: tuple[Strand, ...]  # the constant, the terms' strands, and the response

    @cached_property
    def shape(self) -> Strands:
        factors = tuple(strand.factors for strand in self.strands)
        return Strands(factors, tuple(bool(strand.parts) for strand in self.strands))

    @cached_property
    def work(self) -> int:
        """About how many numbers a row costs."""
        return len(self.kinds) + len(self.strands) + 8 * len(self.shape.sparse)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """The columns that are read as numbers, each with its position; the bare ones come first."""
        used = [*self.bare, *self.formula.variables, self.roles.weights, self.roles.counts]
        names = (
            n for n in dict.fromkeys(used) if n is not None and self.kinds[n].name not in ("text", "code")
        )
        return {name: at for at, name in enumerate(names)}

    @cached_property
    def labelled(self) -> tuple[str, ...]:
        """The columns that are read as labels."""
        formula = self.formula
        used = names_in([formula.response, *formula.predictors, *formula.offsets])
        return tuple(name for name in used if self.kinds[name].name in ("text", "code"))

    @cached_property
    def bare(self) -> dict[str, int]:
        """The columns that are a dense strand as they stand, with their places among those."""
        found = {}
        for place, s in enumerate(self.shape.dense):
            (node, _), *others = self.strands[s].parts
            offset = s == len(self.strands) - 1 and self.formula.offsets
            if node.op == "name" and not others and not offset:
                found[node.value] = place
        return found

    @cached_property
    def self_checking(self) -> frozenset[str]:
        """The columns in which a missing value is sure to turn the cross-products to NaN."""
        return frozenset(self.bare) - set(names_in(self.factors)) - {self.roles.weights, self.roles.counts}

    @cached_property
    def learners(self) -> tuple[Node, ...]:
        """The calls that learn from the data, inner ones first."""
        tops = (self.formula.response, *self.formula.predictors, *self.formula.offsets)
        calls = (node for top in tops for node in _calls(top))
        return tuple(dict.fromkeys(node for node in calls if learns(node)))

    def values(self, scope: Scope, response: bool = True) -> list[Any]:
        """Each strand's value. With no response, its strand is zero less the offsets."""
        values: list[Any] = [None]
        for strand in self.strands[1:-1]:
            parts = [scope.column(n) if k is None else scope.column(n)[k] for n, k in strand.parts]
            if len(parts) > 1:
                parts = [reduce(operator.mul, map(scope.operand, parts))]
            values.append(parts[0] if parts else None)
        last = scope.column(self.formula.response if response else _ZERO)
        for offset in self.formula.offsets:
            last = scope.operand(last) - scope.column(offset)
        return [*values, last]


_ZERO = Node("number", 0.0)


def _calls(node: Node) -> list[Node]:
    inner = call_of(node).data if node.op == "call" else node.args
    return [call for arg in inner for call in _calls(arg)] + ([node] if node.op == "call" else [])


@lru_cache(maxsize=256)
def recipe_of(formula: Formula, kinds: tuple[tuple[str, Kind], ...], roles: Roles) -> Recipe:
    schema = dict(kinds)
    for role, name in (("weights", roles.weights), ("counts", roles.counts)):
        if name is not None and schema[name].name not in ("number", "boolean"):
            raise LinmodError(f"The {role} column {name!r} must hold numbers, not {schema[name].name}.")
    for node in (formula.response, *formula.offsets):
        if type_of(node, schema) not in ("number", "boolean"):
            raise node.error(f"{node.label} must be one column of numbers, not text or categories.")
    types = {node: type_of(node, schema) for node in formula.predictors}
    factors = {node: i for i, node in enumerate(n for n in types if types[n] in ("labels", "boolean"))}
    strands = [Strand(-1, (), (), frozenset())]
    # For each set of numeric variables, the sets of factors that earlier terms crossed with it.
    crossed: dict[frozenset[Node], list[set[int]]] = {frozenset(): [set()]} if formula.intercept else {}
    for t, term in enumerate(formula.terms):
        numeric = [node for node in term if node not in factors]
        own = {factors[node] for node in term if node in factors}
        earlier = crossed.setdefault(frozenset(numeric), [])
        # A factor has contrasts where the term without it is already spanned. R asks only that an
        # earlier term contain those variables, which loses a column in x:z + x:g.
        contrasts = frozenset(f for f in own if any(own - {f} <= other for other in earlier))
        earlier.append(own)
        choices = [range(column_count(n)) if types[n] == "columns" else [None] for n in numeric]
        if len(strands) + prod(map(len, choices)) > MOST_COLUMNS + 1:
            raise too_many_columns("Use fewer or smaller terms.")
        for picks in product(*choices[::-1]):
            parts = tuple(zip(numeric, picks[::-1], strict=True))
            strands.append(Strand(t, parts, tuple(sorted(own)), contrasts))
    strands.append(Strand(-1, ((formula.response, None),), (), frozenset()))
    return Recipe(formula, schema, roles, tuple(factors), tuple(strands))
