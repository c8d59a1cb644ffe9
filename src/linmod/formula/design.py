"""A recipe frozen with what the data taught it: levels and constants. It names the columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, product
from math import prod

import numpy as np

from linmod.core.block import Cells
from linmod.core.layout import Layout
from linmod.core.solve import Precision
from linmod.core.wide import Array
from linmod.errors import LinmodError, suggest
from linmod.formula.evaluate import Learned, Scope, carries_rounding
from linmod.formula.functions import call_of, unwrapped
from linmod.formula.recipe import MOST_COLUMNS, Part, Recipe, Strand, too_many_columns
from linmod.formula.syntax import Node
from linmod.formula.terms import Formula, names_in, term_label
from linmod.formula.values import CODE, Kind, in_order

Levels = tuple[tuple[str, ...], ...]


def ordered_levels(node: Node, seen: Iterable[str], kinds: Mapping[str, Kind]) -> tuple[str, ...]:
    """The levels of a factor that have rows, with the reference first."""
    node = unwrapped(node)
    if node.op != "call":
        return tuple(in_order(seen, kinds[node.value] if node.op == "name" else CODE))
    call = call_of(node)
    levels = list(ordered_levels(call.data[0], seen, kinds)) if call.function == "C" else in_order(seen, CODE)
    if "levels" in call.options:
        for level in set(levels) - set(call.options["levels"]):
            raise node.error(f"The level {level!r} is in the data but not in levels=.")
        levels = [level for level in dict.fromkeys(call.options["levels"]) if level in levels]
    if (reference := call.options.get("ref")) is not None:
        if reference not in levels:
            raise node.error(f"No row in use has the level {reference!r}. {suggest(reference, levels)}")
        levels.insert(0, levels.pop(levels.index(reference)))
    return tuple(levels)


def check_size(recipe: Recipe, sizes: Sequence[int]) -> None:
    """Refuse factors whose levels would make too many columns, before anything is allocated."""
    cells = [prod(sizes[f] - (f in s.contrasts) for f in s.factors) for s in recipe.strands[:-1]]
    if sum(cells) > MOST_COLUMNS:
        worst = recipe.strands[int(np.argmax(np.array(cells, float)))]
        label = term_label(recipe.formula.terms[worst.term])
        raise too_many_columns(
            f"{label!r} alone needs {max(cells):,} or more. If it is an ID, leave it out; "
            "to control for it, absorb it with | in the formula."
        )


@dataclass(frozen=True, eq=False)
class Design:
    """Columns 0..p-1 are the model's, column p is the response, and a model with no intercept has
    the constant as a spare column after it."""

    recipe: Recipe
    learned: Learned
    levels: Levels

    @property
    def formula(self) -> Formula:
        return self.recipe.formula

    @cached_property
    def _columns(self) -> list[tuple[int, tuple[int, ...]]]:
        """The strand and the cell of each of the model's columns. Within a term the first
        variable changes fastest, as in R."""
        recipe, columns = self.recipe, [(0, ())] * self.formula.intercept
        factor = {node: f for f, node in enumerate(recipe.factors)}
        by_term: dict[int, list[tuple[list[int], int, tuple[int, ...]]]] = {}
        for s, strand in enumerate(recipe.strands[1:-1], 1):
            spans = [range(f in strand.contrasts, len(self.levels[f])) for f in strand.factors]
            for cell in product(*spans):
                level, part = dict(zip(strand.factors, cell, strict=True)), dict(strand.parts)
                term = self.formula.terms[strand.term]
                order = [level[factor[n]] if n in factor else part[n] or 0 for n in term[::-1]]
                by_term.setdefault(strand.term, []).append((order, s, cell))
        return columns + [(s, cell) for found in by_term.values() for _, s, cell in sorted(found)]

    @cached_property
    def p(self) -> int:
        return len(self._columns)

    @cached_property
    def layout(self) -> Layout:
        strands, width = self.recipe.strands, self.p + 2 - self.formula.intercept
        places = [np.full([len(self.levels[f]) for f in strand.factors], width) for strand in strands]
        places[0][()], places[-1][()] = width - 1, self.p
        for column, (s, cell) in enumerate(self._columns):
            places[s][cell] = column
        return Layout(self.recipe.shape, tuple(places), width)

    @cached_property
    def names(self) -> tuple[str, ...]:
        names = tuple(self._name(self.recipe.strands[s], cell) for s, cell in self._columns)
        for name in (name for name, count in Counter(names).items() if count > 1):
            raise LinmodError(f"Two coefficients would be named {name!r}. Rename that column.")
        return names

    def _name(self, strand: Strand, cell: tuple[int, ...]) -> str:
        if strand.term < 0:
            return "Intercept"
        tags = {node: "" if k is None else f"[{k + 1}]" for node, k in strand.parts}
        for f, level in zip(strand.factors, cell, strict=True):
            tags[self.recipe.factors[f]] = f"[{'T.' * (f in strand.contrasts)}{self.levels[f][level]}]"
        return ":".join(node.label + tags[node] for node in self.formula.terms[strand.term])

    def strand_of(self, column: int) -> tuple[Strand, tuple[int, ...]]:
        """A column's strand, and its level of each of that strand's factors."""
        s, cell = self._columns[column]
        return self.recipe.strands[s], cell

    @cached_property
    def term_columns(self) -> list[Array]:
        """The columns of each term."""
        owners = np.array([self.recipe.strands[s].term for s, _ in self._columns])
        edges = np.searchsorted(owners, np.arange(len(self.formula.terms) + 1))
        return [np.arange(start, end) for start, end in pairwise(edges)]

    @cached_property
    def precision(self) -> Precision:
        rows = []
        for s, strand in enumerate(self.recipe.strands):
            nodes = [node for node, _ in strand.parts]
            nodes += self.formula.offsets if s == len(self.recipe.strands) - 1 else ()
            rounding = max((self.recipe.kinds[name].rounding for name in names_in(nodes)), default=0.0)
            computed = len(nodes) > 1 or any(unwrapped(node).op != "name" for node in nodes)
            rows.append((rounding, computed, all(map(carries_rounding, nodes)), not nodes))
        return Precision(*(np.array(values)[self.layout.owners] for values in zip(*rows, strict=True)))

    def cells(self, scope: Scope, large: bool, response: bool = True) -> Cells:
        """The rows' strands. A level that the design does not know has the code -1."""
        factors = zip(self.recipe.factors, self.levels, strict=True)
        codes = [scope.labels(node).recoded(levels) for node, levels in factors]
        sizes = [len(levels) for levels in self.levels]
        return Cells(scope.size, self.recipe.values(scope, response), codes, sizes, large)

    def express(self, parts: tuple[Part, ...], cell: Mapping[int, int], before: int) -> Array:
        """The product of `parts` and the indicator of `cell` (factor: level), as a combination of
        the columns of the strands up to `before`. The coding rule ensures that there is one."""
        s, strand = next(
            (s, strand)
            for s, strand in enumerate(self.recipe.strands[: before + 1])
            if set(strand.parts) == set(parts)
            and set(cell) <= set(strand.factors)
            and (s or self.formula.intercept)
        )
        combination = np.zeros(self.layout.width)
        free = [f for f in strand.factors if f not in cell]
        reference = next((f for f in cell if f in strand.contrasts and not cell[f]), None)
        if free:
            for level in range(len(self.levels[free[0]])):
                combination += self.express(parts, {**cell, free[0]: level}, s)
        elif reference is not None:
            combination += self.express(parts, {f: cell[f] for f in cell if f != reference}, s - 1)
            for level in range(1, len(self.levels[reference])):
                combination -= self.express(parts, {**cell, reference: level}, s)
        else:
            combination[self.layout.places[s][tuple(cell[f] for f in strand.factors)]] = 1.0
        return combination


@lru_cache(maxsize=64)
def design_of(recipe: Recipe, constants: tuple[tuple[float, ...], ...], levels: Levels) -> Design:
    """The design with these constants for the recipe's learners, and these levels for its factors."""
    check_size(recipe, [len(found) for found in levels])
    return Design(recipe, dict(zip(recipe.learners, constants, strict=True)), levels)
