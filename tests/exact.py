"""Least squares in exact fractions: the reference that the accuracy tests compare with."""

from fractions import Fraction
from math import sqrt

import numpy as np


def fractions(values):
    return np.array([Fraction(value) for value in np.asarray(values).tolist()], object)


def inverse(matrix):
    size = len(matrix)
    rows = np.hstack([matrix, np.eye(size, dtype=int).astype(object)]) * Fraction(1)
    for j in range(size):
        rows[j] /= rows[j, j]
        for i in set(range(size)) - {j}:
            rows[i] -= rows[i, j] * rows[j]
    return rows[:, size:]


def solve(columns, y, weights=None, repeats=1):
    """Coefficients and standard errors, with every row taken `repeats` times."""
    x = np.array(columns, object)
    weights = repeats * (np.ones(len(y), int).astype(object) if weights is None else weights)
    bread = inverse((x * weights) @ x.T)
    coef = bread @ ((x * weights) @ y)
    variance = (weights * (y - coef @ x) ** 2).sum() / (repeats * len(y) - len(x))
    return coef.astype(float), np.array([sqrt(variance * v) for v in bread.diagonal()])


def digits(fit, coef, se):
    """Correct digits in the worst standard error, or coefficient against the larger of it and that."""
    errors = [(np.asarray(fit.coef) - coef) / np.maximum(np.abs(coef), se), (np.asarray(fit.se) - se) / se]
    return -np.log10(max(np.nan_to_num(np.abs(errors), nan=1).max(), 1e-17))
