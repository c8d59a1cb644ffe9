"""Reading the rows again, under a frozen design, and noticing if they are no longer the same."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from linmod.core.basis import Basis
from linmod.core.block import Block, Cells
from linmod.core.primitives import checksum
from linmod.core.products import Products
from linmod.core.wide import Array, Wide
from linmod.errors import LinmodError
from linmod.formula.design import Design
from linmod.formula.evaluate import Scope
from linmod.formula.values import Kind
from linmod.passes.account import Account
from linmod.passes.sample import Sample, Selector, select
from linmod.passes.tally import Ranges
from linmod.sources.base import Batch, Request, Source, skipping_none

T = TypeVar("T")
Narrow = Callable[[Selector, Batch], Sample] | None  # picks the rows in use from the complete ones


def changed() -> LinmodError:
    return LinmodError("The data has changed since it was first read. Fit the model again.")


class Seen(NamedTuple):
    used: int
    checksums: Array

    def merge(self, other: Seen) -> Seen:
        return Seen(self.used + other.used, self.checksums + other.checksums)


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns a batch into design rows. It holds no data, so it can travel to other machines."""

    design: Design
    selector: Selector

    @staticmethod
    def of(design: Design, account: Account, narrow: Narrow) -> Reader:
        """For the rows that the first pass used. If it found no missing value, checksums stand in for a search."""
        recipe = design.recipe
        selector = partial(select, recipe, trusted=() if account.missing else recipe.self_checking)
        return Reader(design, selector if narrow is None else partial(narrow, selector))

    def cells(self, sample: Sample, careful: bool) -> Cells:
        scope = Scope(sample.columns, sample.size, self.design.learned, careful)
        cells = self.design.cells(scope, sample.batch.large)
        if any(codes.min() < 0 for codes in cells.codes):
            raise changed()
        return cells

    def block(self, sample: Sample, basis: Basis) -> Block:
        return Block.working(self.cells(sample, len(basis.refined) > 0), self.design.layout, basis)

    def raw(self, sample: Sample, careful: bool) -> Block:
        return Block.raw(self.cells(sample, careful), self.design.layout)

    def visit(self, work: Callable[[Sample], T], always: bool, batch: Batch) -> tuple[Seen, T | None]:
        with np.errstate(all="ignore"):
            sample = self.selector(batch)
            sums = np.array([checksum(sample.columns[n]) for n in self.design.recipe.numbers], np.uint64)
            return Seen(sample.size, sums), work(sample) if sample.size or always else None


@dataclass(frozen=True, eq=False)
class Rereader:
    """Later passes over a source. It also serves the solver's careful pass."""

    reader: Reader
    source: Source
    expected: Seen
    positioned: bool = False

    @staticmethod
    def of(
        design: Design, source: Source, account: Account, ranges: Ranges, narrow: Narrow = None
    ) -> Rereader:
        return Rereader(Reader.of(design, account, narrow), source, Seen(account.used, ranges.checksums))

    def _request(self, extra: Mapping[str, Kind], width: int) -> Request:
        recipe = self.reader.design.recipe
        return Request({**extra, **recipe.kinds}, recipe.work + width, self.positioned)

    def _verify(self, seen: Seen | None) -> None:
        if (
            seen is None
            or seen.used != self.expected.used
            or (seen.checksums != self.expected.checksums).any()
        ):
            raise changed()

    def reduce(
        self,
        work: Callable[[Sample], T],
        merge: Callable[[T, T], T],
        extra: Mapping[str, Kind] = {},
        width: int = 0,
    ) -> T:
        """The merged work on the rows in use. `width` counts the further numbers made for each row."""
        both = partial(_merge_both, skipping_none(merge))
        found = self.source.reduce(self._request(extra, width), partial(self.reader.visit, work, False), both)
        self._verify(found and found[0])
        return found[1]  # type: ignore[index]

    def map(self, work: Callable[[Sample], T], extra: Mapping[str, Kind] = {}, width: int = 0) -> Iterator[T]:
        """The work on every batch in order, even one with no row in use."""
        total, visit = None, partial(self.reader.visit, work, True)
        for seen, result in self.source.map(self._request(extra, width), visit):
            total = seen if total is None else total.merge(seen)
            yield result  # type: ignore[misc]
        self._verify(total)

    def gram(self, basis: Basis) -> Array:
        reader = self.reader
        products = self.reduce(
            lambda sample: reader.block(sample, basis).products(sample.weights),
            Products.merge,
            width=3 * len(basis.refined),
        )
        return products.gram(reader.design.layout.replacing(basis.refined)[0])

    def noise(self, recipes: Array) -> Array | None:
        return self.reduce(partial(_noise, self.reader, recipes), operator.add, width=3 * recipes.shape[1])

    def gradient(self, recipe: Array) -> Wide | None:
        reader = self.reader
        return self.reduce(
            lambda sample: reader.raw(sample, True).exact_gradient(recipe, sample.weights),
            Wide.__add__,
        )


def _merge_both(
    merge: Callable[[Any, Any], Any], a: tuple[Seen, Any], b: tuple[Seen, Any]
) -> tuple[Seen, Any]:
    return a[0].merge(b[0]), merge(a[1], b[1])


def _noise(reader: Reader, recipes: Array, sample: Sample) -> Array:
    """Move each stored value up or down by its rounding, and see how far the combinations move.
    A whole number is exact. Two draws keep a few rows from cancelling by luck."""
    design, random = reader.design, np.random.default_rng(0)
    plain = Scope(sample.columns, sample.size, design.learned)
    before = np.array(reader.raw(sample, True).exact_times(recipes))
    weights = np.ones(sample.size) if sample.weights is None else sample.weights
    total = np.zeros(recipes.shape[1])
    for _ in range(2):
        nudged = dict(sample.columns)
        for name in design.recipe.numbers:
            values, kind = nudged[name], design.recipe.kinds[name]
            whole = (values == np.round(values)) & (np.abs(values) < 2.0 ** (24 if kind.single else 53))
            nudged[name] = values + values * kind.rounding * ~whole * random.choice([-1, 1], sample.size)
        cells = design.cells(Scope(nudged, sample.size, design.learned, True, plain), sample.batch.large)
        total += (np.array(Block.raw(cells, design.layout).exact_times(recipes)) - before) ** 2 @ weights / 2
    return total
