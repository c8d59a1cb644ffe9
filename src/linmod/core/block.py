"""A batch of design rows, held as strands, and the products that statistics ask of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from linmod.core import primitives
from linmod.core.basis import Basis
from linmod.core.layout import CROWDED, Factors, Layout, Strands
from linmod.core.primitives import Moments
from linmod.core.products import Products
from linmod.core.wide import Array, Wide, rounded


@dataclass(slots=True)
class Cells:
    """The strands' values and the factors' codes for some rows."""

    size: int
    values: list[Any]  # for each strand: an array, a Wide, or None for 1
    codes: Sequence[Array]
    levels: Sequence[int]
    large: bool

    def cell(self, factors: Factors) -> Array:
        """Each row's cell among all combinations of these factors' levels."""
        cell = self.codes[factors[0]]
        for f in factors[1:]:
            cell = cell * self.levels[f] + self.codes[f]
        return cell

    def products(
        self, strands: Strands, centres: Array | None, weights: Array | None
    ) -> tuple[Products, Moments]:
        """Weighted cross-products, with the dense strands taken about `centres`."""
        dense = [self.values[s] for s in strands.dense]
        seen = primitives.moments(dense, centres, weights, self.size, self.large)
        products = Products(strands, seen.centres, seen.gram, {}, self.levels)
        if not strands.unrolled:
            return products._replace(tables=self._tables(strands, seen.centres, weights)), seen
        whole = Block(self, strands.every_cell(self.levels), seen.centres)
        if whole.layout.is_crowded:
            columns = list(whole.columns()[1:])
            gram = primitives.moments(columns, np.zeros(len(columns)), weights, self.size, self.large).gram
        else:
            gram = products._replace(tables=self._tables(strands, seen.centres, weights)).gram(whole.layout)
        return products._replace(dense=gram), seen

    def terms(self, strands: Strands, union: Factors, centres: Array) -> tuple[list[Array], Array]:
        """The columns whose products the table of these factors holds, and their centres."""
        used = strands.tables[union].strands
        centre = dict(zip(strands.dense, centres.tolist(), strict=True))
        return [self.values[s] for s in used], np.array([centre.get(s, 0.0) for s in used])

    def _tables(self, strands: Strands, centres: Array, weights: Array | None) -> dict[Factors, Array]:
        tables = {}
        for union, table in strands.tables.items():
            shape = [self.levels[f] for f in union]
            terms = self.terms(strands, union, centres)
            sums = primitives.add_by_code(
                *terms, weights, table.pairs, self.cell(union), prod(shape), self.large
            )
            tables[union] = sums.reshape(*shape, len(table.pairs))
        return tables


@dataclass(slots=True)
class Block:
    """Rows of W, whose columns are the strands' values less `centres`, placed by `layout`."""

    cells: Cells
    layout: Layout
    centres: Array  # of the dense strands

    @staticmethod
    def raw(cells: Cells, layout: Layout) -> Block:
        """The rows of X itself."""
        return Block(cells, layout, np.zeros(len(layout.strands.dense)))

    @staticmethod
    def working(cells: Cells, layout: Layout, basis: Basis) -> Block:
        """Raw rows in the working basis."""
        centres = np.append(basis.centres, 0.0)
        if not len(basis.refined):
            return Block(cells, layout, centres[layout.dense_places[1:]])
        refined, slots = layout.replacing(basis.refined)
        values = [rounded(value) for value in cells.values]
        values += [None] * (len(refined.places) - len(values))
        for s in layout.strands.dense:
            place = layout.places[s]
            if isinstance(cells.values[s], Wide) and s not in slots:
                values[s] = (cells.values[s].high - centres[place]) + cells.values[s].low
                centres[place] = 0.0
        for slot, column in zip(slots, Block.raw(cells, layout).exact_times(basis.recipes), strict=True):
            values[slot] = column
        return Block(replace(cells, values=values), refined, centres[refined.dense_places[1:]])

    @staticmethod
    def of_columns(columns: Sequence[Array], size: int, large: bool) -> Block:
        """The constant, followed by these columns."""
        layout = Layout.plain(len(columns) + 1)
        return Block.raw(Cells(size, [None, *columns], [], [], large), layout)

    def _dense(self) -> list[Array]:
        return [self.cells.values[s] for s in self.layout.strands.dense]

    def _sparse(self) -> list[tuple[Array, Any]]:
        """For each strand with a factor: each row's column, and its value."""
        cells, layout = self.cells, self.layout
        return [
            (
                layout.places[s].take(cells.cell(layout.strands.factors[s])),
                1.0 if cells.values[s] is None else cells.values[s],
            )
            for s in layout.strands.sparse
        ]

    def take(self, rows: Array) -> Block:
        cells = self.cells
        values = [None if value is None else value[rows] for value in cells.values]
        return replace(
            self, cells=Cells(len(rows), values, [codes[rows] for codes in cells.codes], cells.levels, False)
        )

    def extended(self, columns: Sequence[Array]) -> Block:
        """The block with these columns after its own."""
        cells = replace(self.cells, values=[*self.cells.values, *columns])
        return Block(
            cells, self.layout.extended(len(columns)), np.append(self.centres, np.zeros(len(columns)))
        )

    def products(self, weights: Array | None) -> Products:
        """W' diag(weights) W, ready to merge."""
        return self.cells.products(self.layout.strands, self.centres, weights)[0]

    def times(self, vector: Array) -> Array:
        """W @ vector."""
        return self.times_and_norms(vector, None)[0]

    def times_and_norms(self, vector: Array, form: Form | None) -> tuple[Array, Array]:
        """W @ vector, and w' A w for each row w where `form` holds A."""
        cells, layout, strands = self.cells, self.layout, self.layout.strands
        if form is not None and layout.is_crowded:
            columns = self.columns()
            return vector @ columns, np.einsum("ij,ij->j", form.matrix @ columns, columns)
        vector, dense = np.append(vector, 0.0), layout.dense_places
        factors = vector[None, dense] if form is None else np.vstack([vector[dense], form.matrix])
        linear, norms = primitives.project(self._dense(), self.centres, factors, cells.size, cells.large)
        for s in strands.sparse:
            picked = vector[layout.places[s]].take(cells.cell(strands.factors[s]))
            linear += picked if cells.values[s] is None else picked * cells.values[s]
        for union, table in form.tables.items() if form else ():
            terms = cells.terms(strands, union, self.centres)
            pairs = strands.tables[union].pairs
            norms += primitives.weigh_by_code(*terms, pairs, cells.cell(union), table, cells.large)
        return linear, norms

    def transform(self, matrix: Array) -> Array:
        """(W @ matrix)', with a row for each column of the matrix."""
        if self.layout.width < min(3 * matrix.shape[1], CROWDED) * len(self.layout.strands.sparse):
            return matrix.T @ self.columns()
        z = primitives.shifted(self._dense(), self.centres, self.cells.size)
        padded = np.vstack([matrix, np.zeros(matrix.shape[1])]).T
        result = padded[:, self.layout.dense_places] @ z
        for place, value in self._sparse():
            result += padded.take(place, axis=1) * value
        return result

    def columns(self) -> Array:
        """W', built in full."""
        size, dense = self.cells.size, self.layout.dense_places
        full, rows = np.zeros((self.layout.width + 1, size)), np.arange(size)
        full[dense[0]] = 1.0
        for place, column, centre in zip(dense[1:], self._dense(), self.centres, strict=True):
            np.subtract(column, centre, out=full[place])
        for place, value in self._sparse():
            full.ravel()[place * size + rows] = value
        return full[:-1]

    def uncentred(self) -> list[Array]:
        """The columns of W with their centres left on, and without a copy where they are dense."""
        if self.layout.is_plain and not self.layout.strands.sparse:
            return [np.broadcast_to(1.0, self.cells.size), *self._dense()]
        return list(replace(self, centres=0 * self.centres).columns())

    def sums(self, weights: Array | None, codes: Array, groups: int) -> Array:
        """The weighted sum of the rows of W in each group."""
        dense = self.layout.dense_places
        large = self.cells.large
        width = self.layout.width + 1
        pairs = np.array([(0, j) for j in range(len(dense))])
        found = primitives.add_by_code(
            self._dense(), self.centres, weights, pairs, codes, groups, large, False
        )
        if self.layout.is_plain and len(dense) == self.layout.width:
            return found
        sums = np.zeros((groups, width))
        sums[:, dense] = found
        starts = codes * width
        for place, value in self._sparse():
            np.add.at(sums.ravel(), starts + place, value if weights is None else value * weights)
        return sums[:, :-1]

    def exact_times(self, recipes: Array) -> list[Array]:
        """The columns of X @ recipes for raw rows X, each worked to 32 digits and rounded once."""
        layout, recipes = self.layout, np.vstack([recipes, np.zeros(recipes.shape[1])]).T
        dense, factors = self._dense(), recipes[:, layout.dense_places]
        if not layout.strands.sparse:
            return list(self._exact_sums(dense, factors))
        sparse, results = self._sparse(), []
        for recipe, row in zip(recipes, factors, strict=True):
            picked = [
                recipe[place] if isinstance(value, float) else Wide.of(value) * recipe[place]
                for s, (place, value) in zip(layout.strands.sparse, sparse, strict=True)
                if recipe[layout.places[s]].any()
            ]
            results.append(self._exact_sums(dense + picked, np.append(row, [1.0] * len(picked))[None])[0])
        return results

    def _exact_sums(self, values: list[Any], factors: Array) -> Array:
        used = [j for j in range(len(values)) if factors[:, 1 + j].any()]
        wide = [j for j in used if isinstance(values[j], Wide)]
        columns = [rounded(values[j]) for j in used] + [values[j].low for j in wide]
        factors = factors[:, [0, *(1 + j for j in used + wide)]]
        return primitives.exact_sums(columns, factors, self.cells.size, self.cells.large)

    def exact_gradient(self, recipe: Array, weights: Array | None) -> Wide:
        """X' diag(weights) X recipe for raw rows X, in double-double throughout."""
        parts = [Wide.of(np.ones(self.cells.size) if v is None else v) for v in self.cells.values]
        high, low = (
            replace(self, cells=replace(self.cells, values=values)).columns()
            for values in ([part.high for part in parts], [part.low for part in parts])
        )
        low[self.layout.dense_places[0]] = 0.0
        columns = Wide(high, low)
        left = (columns * recipe[:, None]).sum()
        return (columns.T * (left if weights is None else left * weights)[:, None]).sum()


@dataclass(frozen=True)
class Form:
    """A positive semi-definite matrix A, made ready for w' A w on the blocks of one layout."""

    matrix: Array  # a triangular F, where F'F is A's part for the dense strands; if crowded, A itself
    tables: dict[Factors, Array]  # what each product in `Strands.tables` counts for, in each cell

    @staticmethod
    def of(root: Array, layout: Layout) -> Form:
        """The form of A = root @ root'."""
        if layout.is_crowded:
            return Form(root @ root.T, {})
        padded, tables = np.vstack([root, np.zeros(root.shape[1])]), {}
        if layout.strands.sparse:
            whole = 2 * (padded @ padded.T)  # two columns meet on both sides of the diagonal
            np.fill_diagonal(whole, whole.diagonal() / 2)
        for union, meetings in layout.meetings.items():
            sums = np.zeros((np.broadcast(*meetings[0][:2]).size, len(layout.strands.tables[union].pairs)))
            for rows, columns, k in meetings:
                sums[:, k] += whole[rows, columns].ravel()
            tables[union] = primitives.with_room(sums)
        part = np.vstack([padded[layout.dense_places].T, np.zeros(len(layout.dense_places))])
        return Form(np.asarray(np.linalg.qr(part, mode="r")), tables)
