"""How accurate a solution from float64 cross-products is, and how accurate it must be."""

from __future__ import annotations

from typing import Any

import numpy as np

from linmod.core.wide import EPSILON

SUM_ERROR = 2 * EPSILON  # of a cross-product, relative to the lengths of its two columns
STORED = 5e-15  # the rounding of a number saved with 15 digits


def _most(a: Any, b: Any) -> Any:
    """For arrays, and without NumPy's overhead for two floats."""
    return max(a, b) if isinstance(a, float) and isinstance(b, float) else np.maximum(a, b)


def _least(a: Any, b: Any) -> Any:
    return -_most(-a, -b)


def tolerance(nobs: Any) -> Any:
    """The relative error to stay under: 13 digits up to 100 rows, easing to 10.5 at 30,000."""
    return _least(_most(1e-15 * nobs, 1e-13), 3e-11)


def relative_error(unit: Any, growth: Any, cancellation: Any, df: Any, least_t: Any) -> Any:
    """A first-order estimate of the worst error, where each cross-product is off by `unit`.

    `growth` estimates the norm of the inverse of the scaled cross-products, which sets the error
    of the standard errors. `cancellation` is the size of the terms that cancel in the residual sum
    of squares, over that sum. A coefficient's error counts against the larger of itself and its
    standard error, so the smallest t statistic matters. Long sums of repeated values round the
    same way each time, which `drift` allows for.
    """
    drift = _least(_most(df / 100, 1.0), 8.0)
    coefficients = (growth * cancellation * df * drift) ** 0.5 / _most(least_t, 1.0)
    return unit * _most(drift * _most(growth, cancellation), coefficients)
