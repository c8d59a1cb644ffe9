"""Fitting with absorbed effects: each column is replaced by what the effects leave of it
(Frisch and Waugh 1933; Lovell 1963), and the usual solver does the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.core.basis import Basis
from linmod.core.block import Block
from linmod.core.effects import Effects, without_singletons
from linmod.core.primitives import with_room
from linmod.core.products import Products
from linmod.core.solve import Solver
from linmod.core.threads import meanwhile, ordered_map, serial_blas
from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.recipe import Recipe
from linmod.passes import fitting
from linmod.passes.absorbed import Absorbed, effect_columns
from linmod.passes.model import Model
from linmod.passes.reread import Reader, Rereader, Seen
from linmod.passes.sample import Sample, select
from linmod.passes.summary import summarize_sample
from linmod.sources.base import Batch, Request, Source
from linmod.sources.columns import factorize, take
from linmod.sources.index import Index
from linmod.sources.keys import Keys, distinct, joined, sorting

_LOOSE_CELLS = 2**22  # cells that may pile up before repeats are merged
_NOTHING_LEFT = 1e-13  # of a column's length


class _Cells(NamedTuple):
    """Combinations of levels, which may repeat. None stands for ones."""

    keys: list[Keys]
    codes: list[Array]
    weights: Array | None
    counts: Array | None

    def merged(self) -> _Cells:
        cell, codes = distinct(self.codes)
        weights, counts = (np.bincount(cell, own) * 1.0 for own in (self.weights, self.counts))
        return _Cells(self.keys, [np.asarray(own, np.int32) for own in codes], weights, counts)


def _cells_of(recipe: Recipe, batch: Batch) -> list[_Cells] | None:
    sample = select(recipe, batch)
    if not sample.size:
        return None
    codes, keys = zip(
        *(distinct([sample.raw(name) for name in names]) for names in effect_columns(recipe.formula)),
        strict=True,
    )
    cells = _Cells(list(keys), [own.astype(np.int32) for own in codes], sample.weights, sample.counts)
    return [cells.merged() if np.prod([float(len(own[0])) for own in keys]) < sample.size else cells]


def _combined(parts: Sequence[_Cells]) -> _Cells:
    """The parts as one, with their levels in sorted order."""

    def effect(k: int) -> tuple[Keys, Array]:
        position, keys = distinct(
            [joined(column) for column in zip(*(part.keys[k] for part in parts), strict=True)]
        )
        order = sorting(keys)
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order))
        own = np.split(rank[position], np.cumsum([len(part.keys[k][0]) for part in parts]))
        return tuple(take(key, order) for key in keys), np.concatenate(
            [m.take(part.codes[k]) for m, part in zip(own, parts, strict=False)]
        )

    def amounts(values: list[Array | None]) -> Array | None:
        if all(own is None for own in values):
            return None
        return np.concatenate(
            [
                np.ones(len(part.codes[0])) if own is None else own
                for part, own in zip(parts, values, strict=True)
            ]
        )

    keys, codes = zip(*ordered_map(effect, range(len(parts[0].keys))), strict=True)
    return _Cells(
        list(keys), list(codes), amounts([p.weights for p in parts]), amounts([p.counts for p in parts])
    )


def _pile(a: list[_Cells], b: list[_Cells]) -> list[_Cells]:
    parts = a + b
    return [_combined(parts).merged()] if sum(len(part.codes[0]) for part in parts) > _LOOSE_CELLS else parts


def _survey(recipe: Recipe, source: Source) -> tuple[Absorbed, Callable[[], Effects] | None, list[int]]:
    """The levels that remain without singletons, their equations, and the effects' order in those."""
    parts = source.reduce(Request(recipe.kinds, recipe.work), partial(_cells_of, recipe), _pile)
    columns = effect_columns(recipe.formula)
    if parts is None:
        return Absorbed(columns, [], 0), None, []
    keys, codes, weights, counts = _combined(parts)
    keep = without_singletons(codes, [len(own[0]) for own in keys], counts)
    if keep is not None:
        if not keep.any():
            raise LinmodError(
                f"No rows are left: each is a singleton, alone in a level of {' or '.join(map('^'.join, columns))}."
            )
        for k, own in enumerate(codes):
            present = np.bincount(own[keep], minlength=len(keys[k][0])) > 0
            codes[k] = (present.cumsum(dtype=np.int32) - 1)[own[keep]]
            keys[k] = tuple(take(key, np.flatnonzero(present)) for key in keys[k])
        weights = None if weights is None else weights[keep]
    order = sorted(range(len(keys)), key=lambda k: -len(keys[k][0]))
    effects = meanwhile(
        partial(Effects, [codes[k] for k in order], [len(keys[k][0]) for k in order], weights)
    )
    return (
        Absorbed(columns, [Index(own) for own in keys], 0 if keep is None else int((~keep).sum())),
        effects,
        order,
    )


_LevelSums = list[list[tuple[Array, Array]]]  # for each effect, pieces of (levels, their sums)


def _level_sums(reader: Reader, absorbed: Absorbed, basis: Basis, sample: Sample) -> tuple[Array, _LevelSums]:
    """The columns' sums of squares and their sums by level, less the effects so far."""
    block, codes = reader.block(sample, basis), absorbed.codes(sample)
    block, sums = absorbed.demeaned(block, sample, codes) if absorbed.shifts else block, []
    for own in codes:
        low, high = own.min(), own.max()
        local, levels = (
            factorize(own)
            if high - low > 2 * sample.size
            else (own - low if low else own, np.arange(low, high + 1))
        )
        sums.append([(np.asarray(levels), block.sums(sample.weights, local, len(levels))[:, 1:])])
    return block.products(sample.weights).gram(block.layout).diagonal()[1:], sums


def _totalled(pieces: list[tuple[Array, Array]], size: int) -> Array:
    total = np.zeros((size, pieces[0][1].shape[1]))
    for levels, sums in pieces:
        run = levels[-1] - levels[0] == len(levels) - 1 and (np.diff(levels) > 0).all()
        total[slice(levels[0], levels[-1] + 1) if run else levels] += sums
    return total


def _add_sums(
    sizes: list[int], a: tuple[Array, _LevelSums], b: tuple[Array, _LevelSums]
) -> tuple[Array, _LevelSums]:
    sums = [first + second for first, second in zip(a[1], b[1], strict=True)]
    for k, size in enumerate(sizes):
        if sum(len(levels) for levels, _ in sums[k]) > 2 * size:
            sums[k] = [(np.arange(size), _totalled(sums[k], size))]
    return a[0] + b[0], sums


class _Demeaning:
    """The solver's passes, on columns less their effects. It keeps the effects for the latest basis."""

    def __init__(
        self, rereader: Rereader, absorbed: Absorbed, effects: Callable[[], Effects], order: list[int]
    ) -> None:
        self.rereader, self.absorbed, self.effects, self.order = rereader, absorbed, effects, order
        self.noise = rereader.noise

    def by_effect(self, stacked: Array) -> list[Array]:
        parts = np.split(stacked, self.effects().edges[1:-1])
        return [parts[self.order.index(k)] for k in range(len(parts))]

    def gradient(self, recipe: Array) -> None:
        return None

    def gram(self, basis: Basis) -> Array:
        """Where the effects explain nearly all of a column, the solution is refined on what is left."""
        reader, absorbed, width = (
            self.rereader.reader,
            replace(self.absorbed, shifts=(), explained=()),
            3 * len(basis.centres),
        )
        sizes, first = [len(index) for index in absorbed.indexes], None
        for _ in range(3):
            work = partial(_level_sums, reader, absorbed, basis)
            squares, sums = self.rereader.reduce(work, partial(_add_sums, sizes), width=width)
            found = self.by_effect(
                self.effects().solve(np.vstack([_totalled(sums[k], sizes[k]) for k in self.order]), squares)
            )
            first = squares if first is None else first
            found = [a + b for a, b in zip(absorbed.shifts, found, strict=False)] or found
            absorbed = replace(absorbed, shifts=list(map(with_room, found)))
            gram = self.rereader.reduce(
                partial(_demeaned_products, reader, absorbed, basis), Products.merge, width=width
            ).dense
            explained = gram.diagonal()[1:] <= _NOTHING_LEFT**2 * first
            if (explained | (gram.diagonal()[1:] > 1e-4 * squares)).all():
                break
        self.absorbed = replace(absorbed, explained=np.flatnonzero(explained))
        kept = np.append(True, ~explained)
        gram = gram * np.outer(kept, kept)
        gram[0, 1:] = gram[1:, 0] = 0.0
        return gram


def _demeaned_products(reader: Reader, absorbed: Absorbed, basis: Basis, sample: Sample) -> Products:
    block: Block = absorbed.demeaned(reader.block(sample, basis), sample)
    return block.products(sample.weights)


@serial_blas()
def fit_absorbed(recipe: Recipe, source: Source, notes: Sequence[str]) -> Model:
    absorbed, effects, order = _survey(recipe, source)
    selector = partial(absorbed.select, partial(select, recipe))
    learned = fitting.learn_or_refuse(recipe, source, selector)
    account, sums = fitting.first_pass(
        recipe, source, lambda batch: summarize_sample(recipe, learned, selector(batch))
    )
    assert effects is not None
    design, sums = fitting.freeze(recipe, learned, account, sums)
    plain, basis, squares = fitting.starting_point(design, sums)
    trusting = partial(
        absorbed.select, partial(select, recipe, trusted=() if account.missing else recipe.self_checking)
    )
    passes = _Demeaning(
        Rereader(Reader(design, trusting), source, Seen(account.used, sums.ranges.checksums)),
        absorbed,
        effects,
        order,
    )
    gram = passes.gram(basis)
    rank, exact, links = effects().identify()
    solver = Solver(design.p, account.nobs - rank + 1, squares, plain[0, 0], design.precision, passes)
    solution = solver.solve(gram, basis)
    combinations = np.column_stack([solution.vector, solution.basis.to_working(solution.null)])
    fits = [shifts @ combinations[1:] for shifts in passes.absorbed.shifts]
    total = plain[-1, -1] - plain[0, -1] ** 2 / plain[0, 0]
    absorbed = replace(
        passes.absorbed, rank=rank, total=float(total), links=passes.by_effect(links), fits=fits
    )
    unsure = "The absorbed effects overlap in too many ways to count them all, so df_resid may be a little too small."
    notes = (*source.notes(recipe.kinds), *notes, *[unsure] * (not exact))
    return Model(design, account, sums.ranges, solution, source, notes, source.pandas, absorbed)
