"""Many small fits at once. Arrays have the group as their last axis.

Only groups that are clearly of full rank and accurate are solved here. Any other is left to a
single fit, so the rank decision and the careful pass exist once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linmod.core.accuracy import STORED, SUM_ERROR, relative_error
from linmod.core.factor import inverse_roots
from linmod.core.wide import EPSILON, Array
from linmod.formula.design import Design
from linmod.formula.recipe import Recipe
from linmod.passes.grouping import TALLIES, design_columns, pair_products
from linmod.passes.reread import changed
from linmod.passes.rows import FULL_LEVERAGE
from linmod.passes.sample import select
from linmod.sources.base import Batch, Request, Source
from linmod.sources.index import Index
from linmod.sources.keys import Keyed, distinct
from linmod.stats.distributions import f_p_value
from linmod.stats.goodness import figures
from linmod.stats.variance.sandwich import leverage_power

_ALLOWED = 2e-11  # relative error
_UNIT = 4 * SUM_ERROR  # a short group's sums are not compensated


def unpacked(upper: Array) -> Array:
    """Rows of upper triangles, as symmetric matrices with the group last."""
    width = int((2 * upper.shape[1]) ** 0.5)
    places = np.zeros((width, width), np.intp)
    places[np.triu_indices(width)] = range(upper.shape[1])
    return np.ascontiguousarray(upper.T)[np.maximum(places, places.T)]


def _squares_along(vectors: Array, inverse: Array) -> Array:
    """|v' U|^2 for each group."""
    return (np.einsum("ig,ijg->jg", vectors, inverse) ** 2).sum(axis=0)


@dataclass
class Stack:
    """The groups' solutions. Those that pass `core.solve`'s tests of rank and accuracy are `settled`."""

    design: Design
    tallies: Array
    centres: Array  # of the columns but the constant
    inverse: Array  # U, with the response as its last column
    root: Array  # T U
    effects: Array
    settled: Array
    meat: Array | None = None

    @staticmethod
    def of(design: Design, sums: Array, centres: Array | None) -> Stack:
        p = design.p
        intercept = design.formula.intercept
        whole = unpacked(sums[:, TALLIES:])
        gram = whole if intercept else whole[1:, 1:]
        nobs = sums[:, 2]
        shifts = np.zeros((len(whole) - 1, len(sums))) if centres is None else centres.T
        working = np.einsum("iig->ig", gram)
        with np.errstate(all="ignore"):
            inverse = inverse_roots(gram)
            root, squares = inverse.copy(), working.copy()
            if intercept:
                root[0] -= np.einsum("ig,ijg->jg", shifts, inverse[1:])
                squares[1:] += shifts * (2 * gram[0, 1:] + shifts * gram[0, 0])
            growth = np.einsum("ig,ijg->jg", working, inverse**2)
            rounding = np.maximum(design.precision.rounding[: p + 1, None], STORED)
            noise = np.einsum("ig,ijg->jg", squares * rounding**2, root**2)
            offsets = np.sqrt(squares / working)[design.precision.computed[: p + 1]]
            unit = _UNIT + EPSILON * offsets.max(axis=0, initial=0.0)
            error = relative_error(unit, growth[:p].max(axis=0), growth[p], nobs - p, 0.0)
            settled = (error <= _ALLOWED) & (noise.max(axis=0) < 1) & (nobs > p)
            if not intercept:  # whether a constant is spanned takes a single fit to decide
                settled &= _squares_along(whole[0, 1:], inverse[:, :p]) < (1 - 1e-6) * whole[0, 0]
            effects = np.einsum("ig,ijg->jg", gram[p], inverse[:, :p])
        return Stack(design, sums[:, :TALLIES].T, shifts, inverse, root, effects, settled)

    def add_robust(self, kind: str, source: Source, by: Sequence[str], index: Index) -> None:
        """The meat of HC0 to HC3, by a further pass."""
        recipe, p = self.design.recipe, self.design.p
        work = partial(
            _scores,
            recipe,
            self.design,
            tuple(by),
            index,
            self.centres,
            np.where(self.settled, self.inverse, 0.0),
            leverage_power(kind),
        )
        found = source.reduce(Request(recipe.kinds, recipe.work + 4 * p), work, Keyed.merge)
        if found is None or (np.asarray(found.keys[0]) < 0).any():
            raise changed()
        sums = np.zeros((len(self.settled), found.sums.shape[1]))
        sums[np.asarray(found.keys[0])] = found.sums
        if (np.abs(sums[self.settled, 0] - 1) > 1e-6).any():
            raise changed()
        nobs = self.tallies[2]
        with np.errstate(all="ignore"):
            meat = unpacked(sums[:, 1:])[1:, 1:] * (nobs if kind == "HC1" else nobs - p)
            invertible = np.einsum("ijg->g", inverse_roots(meat) ** 2) < 1e8
        self.settled &= np.isfinite(meat).all(axis=(0, 1)) & invertible
        self.meat = meat

    def results(self) -> tuple[Array, Array, dict[str, Any]]:
        """The settled groups' estimates and standard errors, a row for each, and their figures."""
        p, on, constant = self.design.p, self.settled, int(self.design.formula.intercept)
        pivot = self.inverse[p, p, on]
        root = self.root[:p, :, on]
        effects = self.effects[constant:, on]
        ssr = (effects**2).sum(axis=0)
        found = figures(self.tallies[2, on].astype(int), p, constant, ssr, pivot**-2, self.tallies[3, on])
        if self.meat is None:
            variance, wald = (root[:, :p] ** 2).sum(axis=1), ssr
        else:
            variance = np.einsum("ijg,jkg,ikg->ig", root[:, :p], self.meat[..., on], root[:, :p])
            wald = _squares_along(effects, inverse_roots(self.meat[constant:, constant:, on]))
        if p > constant:
            found["statistic"] = wald / (p - constant) / found["sigma"] ** 2
        return (-root[:, p] / pivot).T, (found["sigma"] * np.sqrt(variance)).T, found


def with_p_value(found: dict[str, Any]) -> dict[str, Any]:
    return found | {"p_value": f_p_value(found["statistic"], found["df_model"], found["df_resid"])}


def _scores(
    recipe: Recipe,
    design: Design,
    by: tuple[str, ...],
    index: Index,
    centres: Array,
    inverse: Array,
    power: int,
    batch: Batch,
) -> Keyed | None:
    """For each group, with residuals scaled to unit length: their sum of squares, and the meat."""
    sample = select(recipe, batch)
    if not sample.size:
        return None
    groups = index.lookup([sample.raw(name) for name in by])
    weights = 1.0 if sample.weights is None else sample.weights
    z = [1.0] * design.formula.intercept + [
        c - s[groups] for c, s in zip(design_columns(design, sample), centres, strict=True)
    ]
    *q, resid = (
        np.sum([z[i] * inverse[i, j].take(groups) for i in range(j + 1)], axis=0) for j in range(len(z))
    )
    precision = 1.0 if sample.precision is None else sample.precision
    codes, keys = distinct([groups])
    squares = resid * resid * weights
    leverage = precision * sum(column * column for column in q)
    with np.errstate(all="ignore"):
        room = np.where(leverage > FULL_LEVERAGE, np.nan, 1 - leverage) ** power
        meat = pair_products(q, squares * precision / room, codes, len(keys[0]), batch.large)
    return Keyed(keys, np.column_stack([np.bincount(codes, squares), meat]))
