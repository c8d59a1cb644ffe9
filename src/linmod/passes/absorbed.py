"""Absorbed effects, once fitted: their levels, and what they take from each column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from linmod.core import primitives
from linmod.core.block import Block
from linmod.core.wide import Array
from linmod.formula.terms import Formula
from linmod.passes.reread import changed
from linmod.passes.sample import Sample, Selector
from linmod.sources.base import Batch
from linmod.sources.columns import Column, factorize, level_names, take
from linmod.sources.index import Index
from linmod.sources.keys import Keyed


def effect_columns(formula: Formula) -> list[tuple[str, ...]]:
    return [tuple(node.value for node in effect) for effect in formula.absorbed]


@dataclass(frozen=True, eq=False)
class Absorbed:
    """Lists have an entry for each effect, in the formula's order, and arrays in them a row for each level."""

    columns: list[tuple[str, ...]]
    indexes: list[Index]
    singletons: int  # rows left out
    rank: int = 0
    total: float = 0.0  # the response's sum of squares about its mean
    links: Sequence[Array] = ()  # these add to zero for an estimable combination of levels
    fits: Sequence[Array] = ()  # on the residual combination of columns, then on each aliased one
    shifts: Sequence[Array] = ()  # on each working column but the constant; not saved
    explained: Any = ()  # the working columns of which nothing is left

    @property
    def names(self) -> list[str]:
        return ["^".join(columns) for columns in self.columns]

    def describe(self) -> str:
        return ", ".join(
            f"{name} ({len(index):,} levels)" for name, index in zip(self.names, self.indexes, strict=True)
        )

    def codes(self, sample: Sample) -> list[Array]:
        return [
            index.lookup([sample.raw(n) for n in names])
            for names, index in zip(self.columns, self.indexes, strict=True)
        ]

    def select(self, selector: Selector, batch: Batch) -> Sample:
        """The selector's rows, less the singletons."""
        sample = selector(batch)
        return (
            sample.keeping(np.min(self.codes(sample), axis=0) >= 0)
            if self.singletons and sample.size
            else sample
        )

    def demeaned(self, block: Block, sample: Sample) -> Block:
        """The working rows less their effects."""
        codes, cells = self.codes(sample), block.cells
        if any(own.min() < 0 for own in codes):
            raise changed()
        columns, centres = block.uncentred()[1:], np.zeros(block.layout.width + 1)
        centres[block.layout.dense_places[1:]] = block.centres
        left = primitives.less_by_code(columns, centres[1:-1], self.shifts, codes, cells.large)
        left[np.asarray(self.explained, np.intp)] = 0.0
        return Block.of_columns(list(left), cells.size, cells.large)

    def nesting(self, sample: Sample, cluster: Sequence[str]) -> list[Keyed | None]:
        """For each effect and cluster column, their distinct pairs; None if those are known to cross,
        or if the effect is that very column."""
        return [
            None if name in names else _nested(index, [sample.raw(n) for n in names], sample.raw(name))
            for names, index in zip(self.columns, self.indexes, strict=True)
            for name in cluster
        ]

    def unnested_rank(self, cluster: Sequence[str], nesting: Sequence[Keyed | None]) -> int:
        """The parameters that count in CR1. As in fixest, an effect nested in the clusters costs none."""
        free = []
        for k, (names, index) in enumerate(zip(self.columns, self.indexes, strict=True)):
            pairs = nesting[k * len(cluster) : (k + 1) * len(cluster)]
            if set(names).isdisjoint(cluster) and not any(
                own and len(own.sums) == len(index) for own in pairs
            ):
                free.append(len(index) - 1)
        return min(self.rank, 1 + sum(free))

    def totals(self, sample: Sample) -> tuple[Array, Array, Array]:
        """For new rows: the sums of their `fits`, which have a level that is unknown, and which
        combine levels that the data does not connect."""
        codes = self.codes(sample)
        fits, links = (
            np.sum([table[own] for table, own in zip(tables, codes, strict=True)], axis=0)
            for tables in (self.fits, self.links)
        )
        return fits.T, np.min(codes, axis=0) < 0, np.abs(links) > 1e-6

    def estimates(self, intercept: float) -> dict[str, Any]:
        """Each later effect is 0 at its first level, and the first effect takes up the rest."""
        values = [fits[:, 0] - fits[0, 0] for fits in self.fits]
        values[0] += intercept + sum(fits[0, 0] for fits in self.fits)
        levels = [
            pl.DataFrame({str(j): level_names(key) for j, key in enumerate(index.keys)})
            for index in self.indexes
        ]
        return {
            "effect": pl.Series(self.names).gather(
                np.repeat(range(len(values)), [len(own) for own in values])
            ),
            "level": pl.concat(
                frame.select(pl.concat_str(pl.all(), separator="^")).to_series() for frame in levels
            ),
            "estimate": np.concatenate(values),
        }


def _nested(index: Index, effect: Sequence[Column], clusters: Column) -> Keyed | None:
    """The pairs of level and cluster, unless a level is in two clusters."""
    for rows in (slice(1000), slice(None)):  # a few rows mostly settle it
        own, levels = factorize(index.lookup([column[rows] for column in effect]))
        theirs, labels = factorize(clusters[rows])
        home = np.empty(len(levels), np.intp)
        home[own] = theirs
        if (home[own] != theirs).any():
            return None
    return Keyed((levels, take(labels, home)), np.zeros((len(levels), 0)))
