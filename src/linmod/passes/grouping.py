"""Passes that keep the rows of each group apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from linmod.core import primitives
from linmod.core.wide import Array
from linmod.formula.design import Design
from linmod.formula.evaluate import Scope
from linmod.formula.recipe import Recipe
from linmod.formula.values import Kind
from linmod.passes.reread import Reader, changed
from linmod.passes.sample import Sample, select
from linmod.passes.tally import refuse_undefined
from linmod.sources.base import Batch, Request, Source
from linmod.sources.columns import missing, take
from linmod.sources.derived import Filtered
from linmod.sources.frames import Frame
from linmod.sources.index import Index
from linmod.sources.keys import Keyed, distinct, joined

TALLIES = 4  # a group's sums start with its rows, those in use, its observations and its log weights
_MOST_NUMBERS = 2**24  # gathered in memory at once, for groups that are fitted one by one


def pair_products(
    columns: Sequence[Array], weights: Array | None, codes: Array, groups: int, large: bool
) -> Array:
    """For each group, the upper triangle of the cross-products of 1 and the columns."""
    pairs = np.column_stack(np.triu_indices(len(columns) + 1))
    long = len(codes) > 256 and np.bincount(codes).max() > 256
    return primitives.add_by_code(columns, np.zeros(len(columns)), weights, pairs, codes, groups, large, long)


def design_columns(design: Design, sample: Sample) -> list[Array]:
    """The raw columns without the constant: the model's, then the response."""
    reader = Reader(design, partial(select, design.recipe))
    return reader.raw(sample, False).uncentred()[int(design.formula.intercept) : design.p + 1]


def group_sums(
    recipe: Recipe,
    design: Design | None,
    by: Sequence[str],
    centres: tuple[Index, Array] | None,
    batch: Batch,
) -> Keyed | None:
    """Each group's tallies and, given a design, its cross-products: about its own centres, if there are any."""
    labels = [batch.columns[name] for name in by]
    absent = [found for found in map(missing, labels) if found is not None]
    labelled = np.flatnonzero(~np.any(absent, axis=0)) if absent else None
    if labelled is not None and not len(labelled):
        return None
    codes, keys = distinct([take(column, labelled) for column in labels])
    sample, count = select(recipe, batch), len(keys[0])
    rows = np.bincount(codes, minlength=count)
    if sample.kept is not None:
        codes = codes[sample.kept if labelled is None else np.searchsorted(labelled, sample.kept)]
    used = rows if sample.kept is None else np.bincount(codes, minlength=count)
    logs = (
        None
        if sample.precision is None
        else np.log(sample.precision) * (1.0 if sample.counts is None else sample.counts)
    )
    nobs = used if sample.counts is None else np.bincount(codes, sample.counts, count)
    sums: list[Array] = [
        rows,
        used,
        nobs,
        np.zeros(count) if logs is None else np.bincount(codes, logs, count),
    ]
    if design is not None:
        width = design.p + 2 - design.formula.intercept
        products = np.zeros((count, width * (width + 1) // 2))
        with np.errstate(all="ignore"):
            if sample.size:
                columns = design_columns(design, sample)
                if centres is not None:
                    own = centres[1][centres[0].lookup(keys)].T
                    columns = [column - shift[codes] for column, shift in zip(columns, own, strict=True)]
                products = pair_products(columns, sample.weights, codes, count, batch.large)
            if not np.isfinite(products.sum()):
                refuse_undefined(recipe, Scope(sample.columns, sample.size, design.learned), sample)
        sums.append(products)
    return Keyed(keys, np.column_stack(sums) * 1.0)


class Groups:
    """The rows of each group, as sources of their own."""

    def __init__(
        self, source: Source, kinds: Mapping[str, Kind], by: Sequence[str], index: Index, rows: Array
    ) -> None:
        self.source, self.kinds, self.rows = source, kinds, rows
        self.labels = {name: kinds[name] for name in by}
        self.codes: Callable[[Batch], Array] = partial(_codes, tuple(by), index)
        self._order: tuple[Array, Array] | None = None

    def sources(self, wanted: Sequence[int]) -> Iterator[tuple[int, Source]]:
        """One pass serves as many groups as fit in memory. A group that does not is read in place."""
        if isinstance(self.source, Frame) and wanted:
            order, ends = self._order = self._order or self._sorted()
            yield from ((g, self.source.taking(order[ends[g] : ends[g + 1]])) for g in wanted)
            return
        waiting, size, most = list[int](), 0, _MOST_NUMBERS // len(self.kinds)
        for g in wanted:
            if waiting and size + self.rows[g] > most:
                yield from self._gathered(waiting)
                waiting, size = [], 0
            if self.rows[g] > most:
                yield (
                    g,
                    Filtered(
                        self.source,
                        partial(_members, self.codes, np.arange(len(self.rows) + 1) == g),
                        self.labels,
                    ),
                )
            else:
                waiting, size = [*waiting, g], size + self.rows[g]
        yield from self._gathered(waiting) if waiting else ()

    def _sorted(self) -> tuple[Array, Array]:
        codes = np.concatenate(list(self.source.map(Request(self.labels, 8), self.codes)))
        ends = np.bincount(codes + 1, minlength=len(self.rows) + 1).cumsum()
        if not np.array_equal(np.diff(ends), self.rows):
            raise changed()
        return np.argsort(codes, kind="stable"), ends

    def _gathered(self, wanted: list[int]) -> Iterator[tuple[int, Source]]:
        chosen, codes_of = np.zeros(len(self.rows) + 1, bool), self.codes
        chosen[wanted] = True
        rows = Filtered(self.source, partial(_members, codes_of, chosen))
        parts = [
            part
            for part in rows.map(Request(self.kinds, len(self.kinds)), lambda b: (b.columns, codes_of(b)))
            if len(part[1])
        ]
        if sum(len(codes) for _, codes in parts) != self.rows[wanted].sum():
            raise changed()
        codes = np.concatenate([codes for _, codes in parts])
        frame = Frame(
            {name: joined([columns[name] for columns, _ in parts]) for name in self.kinds},
            self.kinds,
            len(codes),
        )
        order = np.argsort(codes, kind="stable")
        for g, start in zip(wanted, np.searchsorted(codes[order], wanted), strict=True):
            yield g, frame.taking(order[start : start + self.rows[g]])


def _codes(by: tuple[str, ...], index: Index, batch: Batch) -> Array:
    return index.lookup([batch.columns[name] for name in by])


def _members(codes: Callable[[Batch], Array], chosen: Array, batch: Batch) -> Array:
    return np.flatnonzero(chosen[codes(batch)])
