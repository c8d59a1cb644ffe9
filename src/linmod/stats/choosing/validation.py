"""Cross-validation without refitting."""

import operator
from functools import partial
from typing import Any

import numpy as np

from linmod.core.products import Products
from linmod.core.wide import Array
from linmod.errors import LinmodError, counted, require_whole
from linmod.passes.model import Model
from linmod.passes.rows import FULL_LEVERAGE, Rows, reduce_rows, working_layout

_MOST_FOLDS = 1_000
_PATTERN = 2**20  # rows after which the random pattern of folds repeats


def cross_validate(model: Model, folds: int | None, seed: int) -> dict[str, Any]:
    model.refuse_absorbed("Cross-validation", "Enter the effects as factors with C().")
    nobs = model.account.nobs
    if folds is None or require_whole("folds", folds, 2) == nobs:
        press, alone = reduce_rows(model, _left_out, operator.add, leverage=True).tolist()
        result = {"rmse": np.nan if alone else (press / nobs) ** 0.5, "folds": int(nobs), "nobs": int(nobs)}
        return result | (_of_others(press, alone, nobs, "they have leverage 1") if alone else {})
    if folds > min(model.account.used, _MOST_FOLDS):
        raise LinmodError(
            f"folds can be at most {min(model.account.used, _MOST_FOLDS):,}. Leave it out for leave-one-out."
        )
    random = np.random.default_rng(require_whole("seed", seed, 0))
    pattern = random.permutation(min(model.account.rows, _PATTERN)) % folds
    found = reduce_rows(
        model,
        partial(_fold_products, pattern, folds),
        lambda a, b: list(map(Products.merge, a, b)),
        positioned=True,
    )
    both, total = np.column_stack([model.solution.vector, model.solution.inverse]), 0.0
    result, refits = {"rmse": np.nan, "folds": folds, "nobs": int(nobs)}, []
    for products in found:
        # With H = Q_f'Q_f and u = Q_f'e_f, leaving the fold out adds Q_f (I - H)^-1 u to its residuals.
        sums = both.T @ products.gram(working_layout(model)) @ both
        values, vectors = np.linalg.eigh(sums[1:, 1:])
        blind = values > FULL_LEVERAGE  # directions that only this fold's rows can see
        parts = sums[0, 1:] @ vectors
        moves = parts / np.where(blind, np.inf, 1 - values)
        total += sums[0, 0] + (moves**2 * (2 - values)).sum()
        probe = blind * random.uniform(1, 2, len(blind))
        refits.append((both @ np.append(1.0, vectors @ moves), both[:, 1:] @ (vectors @ probe)))
    if not any(probe.any() for _, probe in refits):
        return result | {"rmse": float(max(total, 0.0) / nobs) ** 0.5}
    work = partial(_held_out, pattern, refits)
    press, alone = reduce_rows(model, work, operator.add, positioned=True).tolist()
    return result | _of_others(
        press, alone, nobs, "their own fold holds all the rows behind some coefficient"
    )


def _of_others(press: float, alone: float, nobs: float, cause: str) -> dict[str, Any]:
    return {
        "rmse_of_others": (press / (nobs - alone)) ** 0.5 if nobs > alone else np.nan,
        "note": f"{counted(alone, 'row')} cannot be predicted from the others: {cause}.",
    }


def _fold_of(pattern: Array, rows: Rows) -> Array:
    return pattern[rows.sample.positions() % len(pattern)]


def _held_out(pattern: Array, refits: list[tuple[Array, Array]], rows: Rows) -> Array:
    """The squared errors of the rows that the other folds can predict, and the number that they cannot."""
    fold, found = _fold_of(pattern, rows), np.zeros(2)
    weights = np.ones(len(fold)) if rows.sample.weights is None else rows.sample.weights
    counts = np.ones(len(fold)) if rows.sample.counts is None else rows.sample.counts
    for k, vectors in enumerate(refits):
        errors, unseen = (weights * rows.block.times(vector) ** 2 for vector in vectors)
        alone = unseen > 1 - FULL_LEVERAGE
        found += errors[(fold == k) & ~alone].sum(), counts[(fold == k) & alone].sum()
    return found


def _left_out(rows: Rows) -> Array:
    """The sum of (e / (1 - h))^2 (Allen 1974), and the number of rows for which that is 0 / 0."""
    alone = rows.leverage > FULL_LEVERAGE
    squares = (rows.scaled / np.where(alone, np.inf, 1 - rows.leverage)) ** 2
    return np.array([rows.sample.total(squares), alone.sum()])


def _fold_products(pattern: Array, folds: int, rows: Rows) -> list[Products]:
    fold, weights = _fold_of(pattern, rows), rows.sample.weights
    return [rows.block.products((fold == k) * (1.0 if weights is None else weights)) for k in range(folds)]
