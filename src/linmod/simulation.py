"""Data from a known model, with or without a broken assumption."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import polars as pl

from linmod.errors import LinmodError, require_choice, require_whole
from linmod.results.options import strict

Flaw = Literal["curve", "unequal_variance", "autocorrelation", "clusters", "skew", "heavy_tails", "outlier"]


@strict
def simulate(
    n: int = 100,
    coef: Sequence[float] = (1.0, 2.0),
    *,
    sigma: float = 1.0,
    correlation: float = 0.0,
    flaw: Flaw | None = None,
    strength: float = 1.0,
    seed: int | np.random.Generator | None = None,
) -> pl.DataFrame:
    """Rows of y = coef[0] + coef[1] x1 + coef[2] x2 + ... + error, with standard normal predictors.

    Args:
        n: The number of rows.
        coef: The intercept, then a slope for each predictor.
        sigma: The errors' standard deviation.
        correlation: The correlation between any two predictors.
        flaw: An assumption to break. "clusters" adds the column `cluster`, with ten rows to each.
        strength: How badly; 1 does clear harm, and 0 none.
        seed: For repeatable draws.
    """
    require_choice("flaw", flaw, (None, *get_args(Flaw)))
    n, count = require_whole("n", n, 1), np.size(coef) - 1
    if np.ndim(coef) != 1 or count < 1 or np.asarray(coef).dtype.kind not in "iuf":
        raise LinmodError("coef must list the intercept and at least one slope, as in (1, 2).")
    if not (sigma >= 0 and strength >= 0 and -1 / max(count - 1, 1) < correlation < 1):
        raise LinmodError(
            f"sigma and strength cannot be negative, and correlation must lie between {-1 / max(count - 1, 1):.3g} and 1."
        )
    random = np.random.default_rng(seed)
    mix = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(count))
    x, error, extra = mix @ random.normal(size=(count, n)), random.normal(size=n), {}
    share = 1 - 0.2**strength
    match flaw if strength or flaw == "clusters" else None:
        case "curve":
            error += strength * (x[0] ** 2 - 1)
        case "unequal_variance":
            error *= np.exp(strength * x[0] - strength**2)
        case "autocorrelation":
            from scipy.signal import lfilter

            error[1:] *= (1 - share**2) ** 0.5
            error = lfilter([1.0], [1.0, -share], error)
        case "clusters":
            extra["cluster"] = np.arange(n) // 10
            common = random.normal(size=(2, n // 10 + 1))[:, extra["cluster"]]
            x[0], error = (1 - share) ** 0.5 * np.array([x[0], error]) + share**0.5 * common
        case "skew":
            spread = 1.5 * strength
            error = (np.exp(spread * error - spread**2 / 2) - 1) / np.expm1(spread**2) ** 0.5
        case "heavy_tails":
            error = random.standard_t(1 + 1 / strength**2, n)
        case "outlier":
            x[0, -1], error[-1] = 3 + strength * n**0.5 / 2, -10 * strength
    y = coef[0] + np.asarray(coef[1:], float) @ x + sigma * error
    return pl.DataFrame({"y": y, **{f"x{j}": column for j, column in enumerate(x, 1)}, **extra})
