"""The first pass: a tally of the cross-products, the levels and the rows."""

from __future__ import annotations

from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from linmod.core.block import Cells
from linmod.core.primitives import Moments, checksum
from linmod.core.products import Products
from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.design import Levels, check_size
from linmod.formula.evaluate import Learned, Scope
from linmod.formula.recipe import Recipe
from linmod.formula.terms import term_label
from linmod.formula.values import Labels
from linmod.passes.account import Account, account_of
from linmod.passes.sample import Sample, require_finite, select
from linmod.sources.base import Batch


class Ranges(NamedTuple):
    """For each of the recipe's numeric columns, over the rows in use."""

    low: Array
    high: Array
    sums: Array  # by counts, but not by precision weights
    checksums: Array

    def merge(self, other: Ranges) -> Ranges:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Ranges(low, high, self.sums + other.sums, self.checksums + other.checksums)


class Sums(NamedTuple):
    ranges: Ranges
    levels: Levels
    products: Products

    def with_levels(self, levels: Levels) -> Sums:
        if levels == self.levels:
            return self
        origins = [
            Labels(np.arange(len(new)), new).recoded(old)
            for new, old in zip(levels, self.levels, strict=True)
        ]
        return Sums(self.ranges, levels, self.products.relevel(origins))


class Tally(NamedTuple):
    account: Account
    sums: Sums | None  # None if no row is in use


def merge(recipe: Recipe, first: Tally, second: Tally) -> Tally:
    """The tally of both sets of rows. Levels are matched by name."""
    a, b, account = first.sums, second.sums, first.account.merge(second.account)
    if a is None or b is None:
        return Tally(account, a or b)
    levels = tuple(tuple(dict.fromkeys(x + y)) for x, y in zip(a.levels, b.levels, strict=True))
    if levels:
        check_size(recipe, [len(found) for found in levels])
    products = a.with_levels(levels).products.merge(b.with_levels(levels).products)
    return Tally(account, Sums(a.ranges.merge(b.ranges), levels, products))


def tally_batch(recipe: Recipe, learned: Learned, batch: Batch) -> Tally:
    """Most batches are complete, so the search for missing values waits until a sum is NaN."""
    with np.errstate(all="ignore"):
        if recipe.self_checking and batch.size:
            sample = select(recipe, batch, recipe.self_checking)
            if sample.kept is None and (sums := _sums(recipe, learned, sample)):
                return Tally(account_of(sample), sums)
        return tally_sample(recipe, learned, select(recipe, batch))


def tally_sample(recipe: Recipe, learned: Learned, sample: Sample) -> Tally:
    sums = _sums(recipe, learned, sample) if sample.size else None
    if sample.size and sums is None:
        refuse_undefined(recipe, Scope(sample.columns, sample.size, learned), sample)
    return Tally(account_of(sample), sums)


def refuse_undefined(recipe: Recipe, scope: Scope, sample: Sample) -> None:
    """Name the expression that made a sum infinite or NaN."""
    formula = recipe.formula
    for node in (formula.response, *formula.offsets, *formula.predictors):
        require_finite(node, scope, sample)
    sizes = [0.0 if value is None else np.abs(value).max() for value in recipe.values(scope)]
    raise out_of_range(recipe, int(np.argmax(sizes)), "large")


def out_of_range(recipe: Recipe, strand: int, way: str) -> LinmodError:
    term = recipe.strands[strand].term
    label = recipe.formula.response.label if term < 0 else term_label(recipe.formula.terms[term])
    return LinmodError(
        f"The values of {label} are too {way}: with their weights they must lie within about "
        "1e-140 to 1e140 for their squares to be held. Change their units."
    )


def _compact(labels: Labels) -> Labels | None:
    """The factor without the levels that have no rows; None if it has an undefined value."""
    if labels.codes.min() < 0:
        return None
    present = np.zeros(len(labels.levels), bool)
    present[labels.codes] = True
    if present.all():
        return labels
    levels = tuple(level for level, here in zip(labels.levels, present, strict=True) if here)
    return Labels((present.cumsum() - 1).take(labels.codes), levels)


def _sums(recipe: Recipe, learned: Learned, sample: Sample) -> Sums | None:
    """None if a value is not finite."""
    scope, factors = Scope(sample.columns, sample.size, learned), []
    for node in recipe.factors:
        if (labels := _compact(scope.labels(node))) is None:
            return None
        factors.append(labels)
    sizes = [len(labels.levels) for labels in factors]
    if factors:
        check_size(recipe, sizes)
    cells = Cells(sample.size, recipe.values(scope), [f.codes for f in factors], sizes, sample.batch.large)
    products, seen = cells.products(recipe.shape, None, sample.weights)
    if not isfinite(products.dense.trace() + sum(table.sum() for table in products.tables.values())):
        return None
    return Sums(_ranges(recipe, sample, seen), tuple(tuple(f.levels) for f in factors), products)


def _ranges(recipe: Recipe, sample: Sample, seen: Moments) -> Ranges:
    """The bare columns' figures come with their cross-products; the others are measured here."""
    known = [seen.low, seen.high, seen.gram[0, 1:] + seen.gram[0, 0] * seen.centres, seen.checksums]
    others = [sample.columns[name] for name in list(recipe.numbers)[len(recipe.bare) :]]
    if others or len(recipe.bare) < len(seen.low):
        places = list(recipe.bare.values())
        measures: list[Any] = [np.min, np.max, np.sum, checksum]
        known = [
            np.concatenate([part[places], np.array([measure(column) for column in others], part.dtype)])
            for part, measure in zip(known, measures, strict=True)
        ]
    ranges = Ranges(*known)
    if sample.weights is None:
        return ranges
    return ranges._replace(sums=np.array([sample.total(sample.columns[name]) for name in recipe.numbers]))
