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
        if alone:
            result["rmse_of_others"] = (press / (nobs - alone)) ** 0.5 if nobs > alone else np.nan
            result["note"] = f"{counted(alone, 'row')} of leverage 1 cannot be predicted from the others."
        return result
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
    result = {"rmse": np.nan, "folds": folds, "nobs": int(nobs)}
    for products in found:
        # With H = Q_f'Q_f and u = Q_f'e_f, leaving the fold out adds Q_f (I - H)^-1 u to its residuals.
        sums = both.T @ products.gram(working_layout(model)) @ both
        values, vectors = np.linalg.eigh(sums[1:, 1:])
        if values.max(initial=0.0) > FULL_LEVERAGE:
            return result | {
                "note": "A fold holds all the rows behind some coefficient, so it cannot be predicted."
            }
        parts = sums[0, 1:] @ vectors
        total += sums[0, 0] + (parts**2 * (2 - values) / (1 - values) ** 2).sum()
    return result | {"rmse": float(max(total, 0.0) / nobs) ** 0.5}


def _left_out(rows: Rows) -> Array:
    """The sum of (e / (1 - h))^2 (Allen 1974), and the number of rows for which that is 0 / 0."""
    alone = rows.leverage > FULL_LEVERAGE
    squares = (rows.scaled / np.where(alone, np.inf, 1 - rows.leverage)) ** 2
    return np.array(
        [squares.sum() if rows.sample.counts is None else squares @ rows.sample.counts, alone.sum()]
    )


def _fold_products(pattern: Array, folds: int, rows: Rows) -> list[Products]:
    fold, weights = pattern[rows.sample.positions() % len(pattern)], rows.sample.weights
    return [rows.block.products((fold == k) * (1.0 if weights is None else weights)) for k in range(folds)]
