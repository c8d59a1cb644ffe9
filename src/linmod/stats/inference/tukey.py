"""The studentized range.

SciPy's version integrates each value by itself, some milliseconds apiece, and takes the tail as
1 - cdf. This one does all values at once and integrates the tail itself.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import log_ndtr, logsumexp

from linmod.core.wide import Array

_WIDEST = 60.0  # the chance of a wider range of standard normals is below the least float64


@lru_cache(maxsize=16)
def _log_tail(means: int) -> Any:
    """log P(range > w), from P = k * integral of phi(z) (Phi(z)^(k-1) - (Phi(z) - Phi(z - w))^(k-1))."""
    widths = np.concatenate([np.arange(0, 12, 0.04), np.arange(12, _WIDEST + 1, 0.5)])
    z = widths[:, None] / 2 + np.arange(-9, 9, 0.125)
    below = log_ndtr(z)
    with np.errstate(divide="ignore"):
        ratio = np.maximum(log_ndtr(z - widths[:, None]) - below, -700)
        some = np.log(-np.expm1((means - 1) * np.log1p(-np.exp(ratio))))
    sums = logsumexp((means - 1) * below - z**2 / 2 + some, axis=1)
    return CubicSpline(widths, sums - sums[0])


def range_p_value(q: Array, means: int, df: Any) -> Array:
    """P(range / s > q), where df s^2 is chi-square, by the trapezoid rule in log s."""
    q, df = (a[:, None] for a in np.broadcast_arrays(q, np.asarray(df, float)))
    left, right = 36 / df + 7 / np.sqrt(df), 7 / np.sqrt(df + 6)
    offsets = (left + right) * np.linspace(0, 1, 400 if np.nanmin(df, initial=9) < 5 else 120) - left

    def log_density(t: Array) -> Array:
        return df * (t - np.expm1(2 * t) / 2)

    surplus = np.maximum(q**2 - 8 * np.log(means), 0.0)  # the integrand peaks further left as q grows
    t = offsets - 0.5 * np.log1p(surplus / (2 * df))
    tail = logsumexp(log_density(t) + _log_tail(means)(np.minimum(q * np.exp(t), _WIDEST)), axis=1)
    return np.minimum(np.exp(tail - logsumexp(log_density(offsets), axis=1)), 1.0)


def range_critical(level: float, means: int, df: Any) -> Array:
    """The q with P(range / s > q) = 1 - level, by bisection."""
    distinct, back = np.unique(df, return_inverse=True)
    low, high = np.full(len(distinct), -10.0), np.full(len(distinct), 30.0)
    for _ in range(44):
        middle = (low + high) / 2
        short = range_p_value(np.exp(middle), means, distinct) > 1 - level
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.exp(high)[back]
