"""The shape of a design matrix that is never built.

A *strand* is one value for each row (a number, or 1) that lands in the column picked by the row's
levels of some factors. `x` is a strand with no factors, `g` has a factor and no number, and `x:g`
has both. So a factor costs the same whatever its number of levels (the idea of tabmat).
Strand 0 is always the constant.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from math import prod
from typing import NamedTuple

import numpy as np

from linmod.core.wide import Array

Factors = tuple[int, ...]
CROWDED = 25  # columns for each sparse strand, below which dummy columns and BLAS can be faster


class Table(NamedTuple):
    """The sums wanted in each cell of one set of factors. Index 0 in `pairs` is the number 1."""

    strands: list[int]  # whose values are needed: indexes 1, 2, ... in `pairs`
    pairs: Array  # starts with (0, i) for every index i
    uses: list[tuple[int, int, int]]  # (strand, strand, row of `pairs`)


@dataclass(frozen=True)
class Strands:
    """What does not depend on the factors' levels."""

    factors: tuple[Factors, ...]
    valued: tuple[bool, ...]

    @cached_property
    def dense(self) -> list[int]:
        """The strands that have a number and no factor."""
        return [s for s, factors in enumerate(self.factors) if s and not factors]

    @cached_property
    def sparse(self) -> list[int]:
        """The strands that have a factor."""
        return [s for s, factors in enumerate(self.factors) if factors]

    @cached_property
    def unrolled(self) -> bool:
        """Whether there are too many pairs of sparse strands for each to have a table of sums.
        One matrix then holds them all, with a row and a column for every cell."""
        return len(self.sparse) > 16

    def every_cell(self, levels: Sequence[int]) -> Layout:
        """The layout of that matrix: the constant and the dense strands, then the cells."""
        places, width = {}, 0
        for s in (0, *self.dense, *self.sparse):
            shape = [levels[f] for f in self.factors[s]]
            places[s] = np.arange(width, width + prod(shape)).reshape(shape)
            width += prod(shape)
        return Layout(self, tuple(places[s] for s in range(len(places))), width)

    @cached_property
    def tables(self) -> dict[Factors, Table]:
        """Every cross-product with a sparse strand, grouped by the factors that it is summed by."""
        wanted: dict[Factors, list[tuple[int, int]]] = {}
        meetings = [(d, s) for s in self.sparse for d in [0, *self.dense]]
        for s, t in [*meetings, *combinations_with_replacement(self.sparse, 2)]:
            union = tuple(sorted({*self.factors[s], *self.factors[t]}))
            wanted.setdefault(union, []).append((s, t))
        return {union: self._table(meetings) for union, meetings in wanted.items()}

    def _table(self, meetings: list[tuple[int, int]]) -> Table:
        strands = sorted({s for meeting in meetings for s in meeting if self.valued[s]})
        index = {s: i for i, s in enumerate(strands, 1)}
        rows = {(0, i): i for i in range(len(strands) + 1)}
        uses = []
        for s, t in meetings:
            i, j = sorted((index.get(s, 0), index.get(t, 0)))
            uses.append((s, t, rows.setdefault((i, j), len(rows))))
        return Table(strands, np.array(list(rows)), uses)


@dataclass(frozen=True, eq=False)
class Layout:
    """Strands with known levels. `places[s]` gives the column for each cell of strand s.

    A cell with no column, such as a reference level, has the place `width`: arrays indexed by
    place have a spare last entry.
    """

    strands: Strands
    places: tuple[Array, ...]
    width: int

    @staticmethod
    @lru_cache(maxsize=16)
    def plain(width: int) -> Layout:
        """The constant, followed by dense columns."""
        return Layout(
            Strands(((),) * width, (False,) + (True,) * (width - 1)), tuple(np.arange(width)), width
        )

    @cached_property
    def dense_places(self) -> Array:
        """The columns of the constant and of the dense strands."""
        return np.array([self.places[s].item() for s in [0, *self.strands.dense]])

    @cached_property
    def is_plain(self) -> bool:
        """Whether strand s is simply column s."""
        return np.array_equal(self.dense_places, np.arange(self.width))

    @property
    def is_crowded(self) -> bool:
        """Whether there are very many factors, of few levels each."""
        return self.strands.unrolled and self.width < CROWDED * len(self.strands.sparse)

    @cached_property
    def owners(self) -> Array:
        """The strand of each column."""
        owners = np.zeros(self.width + 1, np.intp)
        for s, places in enumerate(self.places):
            owners[places] = s
        return owners[:-1]

    @cached_property
    def meetings(self) -> dict[Factors, list[tuple[Array, Array, int]]]:
        """For each use of each of `Strands.tables`: the two columns that meet in each cell, and the row of `pairs`."""

        def spread(s: int, union: Factors) -> Array:
            sizes = dict(zip(self.strands.factors[s], self.places[s].shape, strict=True))
            return self.places[s].reshape([sizes.get(f, 1) for f in union])

        return {
            union: [(spread(s, union), spread(t, union), k) for s, t, k in table.uses]
            for union, table in self.strands.tables.items()
        }

    def replacing(self, columns: Array) -> tuple[Layout, list[int]]:
        """The layout in which these columns are dense strands, and the strand that each becomes."""
        if not len(columns):
            return self, []
        places, slots = list(self.places), []
        for column in columns.tolist():
            s = int(self.owners[column])
            if s and not self.strands.factors[s]:
                slots.append(s)
                continue
            places[s] = np.where(places[s] == column, self.width, places[s])
            slots.append(len(places))
            places.append(np.array(column))
        return self._with(places, self.width), slots

    def extended(self, count: int) -> Layout:
        """The layout with this many more dense columns at the end."""
        width = self.width + count
        places = [np.where(found == self.width, width, found) for found in self.places]
        return self._with([*places, *np.arange(self.width, width)], width)

    def _with(self, places: list[Array], width: int) -> Layout:
        added = len(places) - len(self.places)
        strands = Strands(self.strands.factors + ((),) * added, self.strands.valued + (True,) * added)
        return Layout(strands, tuple(places), width)
