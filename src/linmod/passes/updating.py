"""Adding rows to a model from its stored cross-products, without the old rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from linmod.core import wide
from linmod.core.accuracy import SUM_ERROR
from linmod.core.basis import Basis
from linmod.core.solution import Solution
from linmod.core.solve import Solver
from linmod.core.wide import Array
from linmod.formula.design import Design
from linmod.formula.recipe import Recipe, recipe_of
from linmod.formula.values import NUMBER
from linmod.passes import fitting, tally
from linmod.passes.model import Model
from linmod.passes.reread import Rereader
from linmod.passes.tally import Ranges
from linmod.sources.base import Request, Source


def widened(recipe: Recipe, more: Source) -> Recipe:
    """The recipe, knowing of any further declared levels or coarser storage in the new rows."""
    kinds = {}
    for name, kind in recipe.kinds.items():
        new = more.kind(name, kind.name in ("code", "text"))
        order = (
            new.order if set(kind.order) <= set(new.order) else tuple(dict.fromkeys(kind.order + new.order))
        )
        kinds[name] = kind._replace(single=kind.single or new.single, order=order if kind.order else ())
    return recipe if kinds == recipe.kinds else recipe_of(recipe.formula, tuple(kinds.items()), recipe.roles)


def _translation(old: Design, new: Design) -> Array | None:
    """On the old rows, the new design's columns as combinations of the old one's; None if they are the same."""
    if old.levels == new.levels:
        return None
    places = [{level: k for k, level in enumerate(levels)} for levels in old.levels]
    matrix = np.zeros((old.layout.width, new.layout.width))
    matrix[old.p :, new.p :] = np.eye(new.layout.width - new.p)
    for column in range(new.p):
        strand, cell = new.strand_of(column)
        picks = {f: places[f].get(new.levels[f][k], -1) for f, k in zip(strand.factors, cell, strict=True)}
        if -1 not in picks.values():
            matrix[:, column] = old.express(strand.parts, picks, int(new.layout.owners[column]))
    return matrix


class _Growing:
    """The solver's passes: over the new rows, plus the old rows' stored sums in the basis asked for."""

    def __init__(self, old: Solution, translation: Array | None, rereader: Rereader, share: float) -> None:
        self.old = old
        self.translation = translation
        self.rereader = rereader
        self.share = share

    def stored(self, basis: Basis) -> Array:
        recipes = basis.to_raw(np.eye(len(basis.centres)))
        mix = self.old.basis.to_working(
            recipes if self.translation is None else wide.matmul(self.translation, recipes)
        )
        gram = mix.T @ self.old.gram @ mix
        real = gram.diagonal() > 8 * SUM_ERROR * (self.old.gram.diagonal() @ mix**2)  # not just rounding
        return (gram + gram.T) / 2 * np.outer(real, real)

    def gram(self, basis: Basis) -> Array:
        return self.stored(basis) + self.rereader.gram(basis)

    def noise(self, recipes: Array) -> Array | None:
        found = self.rereader.noise(recipes)
        return None if found is None else found / self.share

    def gradient(self, recipe: Array) -> None:
        return None


def updated(model: Model, recipe: Recipe, more: Source) -> Model:
    """For a recipe that learns no constants and absorbs nothing. The result has no source."""
    request, old = Request(recipe.kinds, recipe.work), model.solution
    found = more.reduce(request, partial(tally.tally_batch, recipe, {}), partial(tally.merge, recipe))
    account = model.account if found is None else model.account.merge(found.account)
    model = replace(
        model,
        account=account,
        source=None,
        notes=tuple(dict.fromkeys([*model.notes, *more.notes(recipe.kinds)])),
    )
    if found is None or found.sums is None:
        return model
    seen = tuple(
        tuple(dict.fromkeys(a + b)) for a, b in zip(model.design.levels, found.sums.levels, strict=True)
    )
    design = fitting.design_for(recipe, {}, account, seen)
    sums = found.sums.with_levels(design.levels)
    _, own, squares = fitting.starting_point(design, sums)
    weight, added = old.weight + sums.products.dense[0, 0], sums.products.dense[0, 0]
    rereader = Rereader.of(design, more, found.account, sums.ranges)
    passes = _Growing(old, _translation(model.design, design), rereader, added / weight)
    raw = passes.stored(Basis.centred(0 * own.centres))
    centres = own.centres.copy()
    dense = design.layout.dense_places[1:]
    if design.formula.intercept:
        centres[dense] += (raw[0, dense] / old.weight - centres[dense]) * (old.weight / weight)
    gram = passes.stored(Basis.centred(centres)) + sums.products.about(centres[dense]).gram(design.layout)
    solver = Solver(design.p, account.nobs, squares + raw.diagonal(), weight, design.precision, passes)
    return replace(
        model,
        design=design,
        ranges=model.ranges.merge(sums.ranges),
        solution=solver.solve(gram, Basis.centred(centres)),
    )


def with_unit_weights(model: Model, name: str) -> Model:
    """An unweighted model, as if it had had a column of ones for weights. The result has no source."""
    design, rows = model.design, model.account.used
    kinds = (*design.recipe.kinds.items(), (name, NUMBER))
    roles = design.recipe.roles._replace(weights=name)
    ones = Ranges(
        np.ones(1), np.ones(1), np.full(1, float(rows)), np.ones(1).view(np.uint64) * np.uint64(rows)
    )
    ranges = Ranges(*map(np.concatenate, zip(model.ranges, ones, strict=True)))
    return replace(
        model,
        design=replace(design, recipe=recipe_of(design.formula, kinds, roles)),
        ranges=ranges,
        source=None,
    )
