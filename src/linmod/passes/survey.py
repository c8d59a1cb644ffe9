"""The pass that finds the absorbed effects' levels, and how they meet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from linmod.core.effects.equations import Equations
from linmod.core.effects.singletons import without_singletons
from linmod.core.threads import meanwhile, ordered_map
from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.recipe import Recipe
from linmod.passes.absorbed import Absorbed, effect_columns
from linmod.passes.fitting import refuse_no_rows
from linmod.passes.sample import select
from linmod.sources.base import Batch, Request, Source
from linmod.sources.columns import take
from linmod.sources.index import Index
from linmod.sources.keys import Keys, distinct, joined, sorting

_LOOSE_CELLS = 2**22  # cells that may pile up before repeats are merged


class Survey(NamedTuple):
    absorbed: Absorbed  # with the levels that remain without singletons
    equations: Callable[[], Equations]  # being set up while the next passes run
    order: list[int]  # of the effects in the equations


class _Cells(NamedTuple):
    """Combinations of levels, which may repeat. None stands for ones."""

    keys: list[Keys]
    codes: list[Array]
    weights: Array | None
    counts: Array | None

    @property
    def size(self) -> int:
        return len(self.codes[0])

    @property
    def levels(self) -> list[int]:
        return [len(keys[0]) for keys in self.keys]

    def merged(self) -> _Cells:
        cell, codes = distinct(self.codes)
        weights, counts = (np.bincount(cell, own) * 1.0 for own in (self.weights, self.counts))
        return _Cells(self.keys, [np.asarray(own, np.int32) for own in codes], weights, counts)

    def keeping(self, keep: Array) -> _Cells:
        """Some of the cells, and only the levels that they have."""
        keys, codes = [], []
        for own, labels in zip(self.codes, self.keys, strict=True):
            present = np.bincount(own[keep], minlength=len(labels[0])) > 0
            codes.append((present.cumsum(dtype=np.int32) - 1)[own[keep]])
            keys.append(tuple(take(key, np.flatnonzero(present)) for key in labels))
        weights, counts = (None if own is None else own[keep] for own in (self.weights, self.counts))
        return _Cells(keys, codes, weights, counts)


def _cells_of(recipe: Recipe, batch: Batch) -> list[_Cells] | None:
    sample = select(recipe, batch)
    if not sample.size:
        return None
    found = [distinct([sample.raw(name) for name in names]) for names in effect_columns(recipe.formula)]
    codes = [own.astype(np.int32) for own, _ in found]
    cells = _Cells([keys for _, keys in found], codes, sample.weights, sample.counts)
    return [cells.merged() if prod(cells.levels) < sample.size else cells]


def _combined(parts: Sequence[_Cells]) -> _Cells:
    """The parts as one, with their levels in sorted order."""

    def effect(k: int) -> tuple[Keys, Array]:
        columns = zip(*(part.keys[k] for part in parts), strict=True)
        position, keys = distinct([joined(column) for column in columns])
        order = sorting(keys)
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order))
        ranks = np.split(rank[position], np.cumsum([part.levels[k] for part in parts[:-1]], dtype=np.intp))
        codes = np.concatenate([_recoded(part.codes[k], own) for part, own in zip(parts, ranks, strict=True)])
        return tuple(take(key, order) for key in keys), codes

    def amounts(values: list[Array | None]) -> Array | None:
        if all(own is None for own in values):
            return None
        filled = [np.ones(part.size) if own is None else own for part, own in zip(parts, values, strict=True)]
        return np.concatenate(filled)

    keys, codes = zip(*ordered_map(effect, range(len(parts[0].keys))), strict=True)
    weights = amounts([part.weights for part in parts])
    counts = amounts([part.counts for part in parts])
    return _Cells(list(keys), list(codes), weights, counts)


def _recoded(codes: Array, new: Array) -> Array:
    return codes + new[0] if (np.diff(new) == 1).all() else new.take(codes)


def _pile(a: list[_Cells], b: list[_Cells]) -> list[_Cells]:
    parts = a + b
    return [_combined(parts).merged()] if sum(part.size for part in parts) > _LOOSE_CELLS else parts


def survey(recipe: Recipe, source: Source) -> Survey:
    parts = source.reduce(Request(recipe.kinds, recipe.work), partial(_cells_of, recipe), _pile)
    if parts is None:
        refuse_no_rows(recipe, source, partial(select, recipe))
    cells, columns, singletons = _combined(parts), effect_columns(recipe.formula), 0
    if (keep := without_singletons(cells.codes, cells.levels, cells.counts)) is not None:
        if not keep.any():
            names = " or ".join(map("^".join, columns))
            raise LinmodError(f"No rows are left: each is a singleton, alone in a level of {names}.")
        cells, singletons = cells.keeping(keep), int((~keep).sum())
    order = sorted(range(len(columns)), key=lambda k: -cells.levels[k])
    codes = [cells.codes[k] for k in order]
    sizes = [cells.levels[k] for k in order]
    equations = meanwhile(partial(Equations, codes, sizes, cells.weights))
    return Survey(Absorbed(columns, [Index(keys) for keys in cells.keys], singletons), equations, order)
