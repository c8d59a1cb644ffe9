"""Fitting with absorbed effects: each column is replaced by what the effects leave of it
(Frisch and Waugh 1933; Lovell 1963), and the usual solver does the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linmod.core.basis import Basis
from linmod.core.effects.rank import rank_of
from linmod.core.primitives import with_room
from linmod.core.products import Products
from linmod.core.solve import Solver
from linmod.core.threads import meanwhile, serial_blas
from linmod.core.wide import Array
from linmod.formula.recipe import Recipe
from linmod.passes import fitting
from linmod.passes.absorbed import Absorbed
from linmod.passes.model import Model
from linmod.passes.reread import Reader, Rereader, changed
from linmod.passes.sample import Sample, select
from linmod.passes.survey import Survey, survey
from linmod.passes.tally import tally_sample
from linmod.sources.base import Source
from linmod.sources.columns import factorize

_NOTHING_LEFT = 1e-13  # of a column's length
_UNSURE = (
    "The absorbed effects overlap in too many ways to count them all, so df_resid may be a little too small."
)

_Piece = tuple[slice | Array, Array]  # some levels, and their sums


class _LevelSums(NamedTuple):
    squares: Array  # of each column
    pieces: list[list[_Piece]]  # for each effect

    @staticmethod
    def of(reader: Reader, absorbed: Absorbed, basis: Basis, sample: Sample) -> _LevelSums:
        """Of the columns less the effects so far."""
        block, pieces = reader.block(sample, basis), []
        if absorbed.shifts:
            block = absorbed.demeaned(block, sample)
        for codes in absorbed.codes(sample):
            low, high = codes.min(), codes.max()
            if low < 0:
                raise changed()
            if high - low > 2 * sample.size:
                codes, found = factorize(codes)
                piece: _Piece = np.asarray(found), block.sums(sample.weights, codes, len(found))[:, 1:]
            else:
                sums = block.sums(sample.weights, codes - low if low else codes, high - low + 1)
                piece = slice(low, high + 1), sums[:, 1:]
            pieces.append([piece])
        return _LevelSums(block.products(sample.weights).gram(block.layout).diagonal()[1:], pieces)

    def merge(self, other: _LevelSums, sizes: list[int]) -> _LevelSums:
        """Pieces are added up only once they take more room than their total would."""
        both = _LevelSums(self.squares + other.squares, list(map(list.__add__, self.pieces, other.pieces)))
        for k, size in enumerate(sizes):
            if sum(len(sums) for _, sums in both.pieces[k]) > 2 * size:
                both.pieces[k] = [(slice(None), both.total(k, size))]
        return both

    def total(self, effect: int, size: int) -> Array:
        total = np.zeros((size, len(self.squares)))
        for levels, sums in self.pieces[effect]:
            total[levels] += sums
        return total


class _Demeaning:
    """The solver's passes, on columns less their effects. It keeps the effects for the latest basis."""

    def __init__(self, rereader: Rereader, found: Survey) -> None:
        self.rereader, self.noise = rereader, rereader.noise
        self.absorbed, self.equations, self.order = found
        self.rank: Any = None  # waits for the effects' Rank

    def by_effect(self, parts: Sequence[Array]) -> list[Array]:
        """From the order of the equations to that of the formula."""
        return [parts[self.order.index(k)] for k in range(len(parts))]

    def gradient(self, recipe: Array) -> None:
        return None

    def gram(self, basis: Basis) -> Array:
        """Where the effects explain nearly all of a column, the solution is refined on what is left."""
        reader = self.rereader.reader
        reduce = partial(self.rereader.reduce, width=3 * len(basis.centres))
        absorbed = replace(self.absorbed, shifts=(), explained=())
        sizes = [len(index) for index in absorbed.indexes]
        whole = None
        for _ in range(3):
            sums = reduce(
                partial(_LevelSums.of, reader, absorbed, basis), partial(_LevelSums.merge, sizes=sizes)
            )
            totals = [sums.total(k, sizes[k]) for k in self.order]
            self.rank = self.rank or meanwhile(partial(rank_of, self.equations()))  # beside the iterations
            shifts = self.by_effect(self.equations().solve(totals, sums.squares))
            for shift, earlier in zip(shifts, absorbed.shifts, strict=False):
                shift += earlier
            absorbed = replace(absorbed, shifts=list(map(with_room, shifts)))
            gram = reduce(partial(_demeaned_products, reader, absorbed, basis), Products.merge).dense
            whole = sums.squares if whole is None else whole
            left = gram.diagonal()[1:]
            explained = left <= _NOTHING_LEFT**2 * whole
            if (explained | (left > 1e-4 * sums.squares)).all():
                break
        self.absorbed = replace(absorbed, explained=np.flatnonzero(explained))
        kept = np.append(True, ~explained)
        gram = gram * np.outer(kept, kept)
        gram[0, 1:] = gram[1:, 0] = 0.0
        return gram


def _demeaned_products(reader: Reader, absorbed: Absorbed, basis: Basis, sample: Sample) -> Products:
    return absorbed.demeaned(reader.block(sample, basis), sample).products(sample.weights)


@serial_blas()
def fit_absorbed(recipe: Recipe, source: Source, notes: Sequence[str]) -> Model:
    found = survey(recipe, source)
    selector = partial(found.absorbed.select, partial(select, recipe))
    learned = fitting.learn_or_refuse(recipe, source, selector)
    account, sums = fitting.first_pass(
        recipe, source, lambda batch: tally_sample(recipe, learned, selector(batch))
    )
    design, sums = fitting.freeze(recipe, learned, account, sums)
    plain, basis, squares = fitting.starting_point(design, sums)
    passes = _Demeaning(Rereader.of(design, source, account, sums.ranges, found.absorbed.select), found)
    gram, rank = passes.gram(basis), passes.rank()
    solver = Solver(design.p, account.nobs - rank.size + 1, squares, plain[0, 0], design.precision, passes)
    solution = solver.solve(gram, basis)
    combinations = np.column_stack([solution.vector, solution.basis.to_working(solution.null)])
    absorbed = replace(
        passes.absorbed,
        rank=rank.size,
        total=float(plain[-1, -1] - plain[0, -1] ** 2 / plain[0, 0]),
        links=passes.by_effect(rank.links),
        fits=[shifts @ combinations[1:] for shifts in passes.absorbed.shifts],
    )
    notes = (*source.notes(recipe.kinds), *notes, *([] if rank.exact else [_UNSURE]))
    return Model(design, account, sums.ranges, solution, source, notes, source.pandas, absorbed)
