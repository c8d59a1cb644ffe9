"""A solved least-squares problem, and the linear functions of its coefficients.

With U from the factorization, Q = W U is an orthonormal basis of the design's span. Statistics
work in Q's coordinates, where nothing is ill-conditioned whatever the raw columns are like.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmod.core import wide
from linmod.core.basis import Basis
from linmod.core.wide import Array

_SLACK = 100.0  # how many times its rounding a dependence may miss by in a new row


@dataclass(frozen=True, eq=False)
class Solution:
    """Vectors have an entry for each of the p design columns, the response and any spare column."""

    basis: Basis
    gram: Array  # W'W
    kept: Array  # for each design column, whether it has an estimate
    inverse: Array  # U
    root: Array  # T U; the coefficients' classical covariance is sigma^2 root root'
    vector: Array  # the residuals are W @ vector
    coef: Array  # 0 where aliased
    sse: float  # 0 for a fit that is exact to within rounding
    null: Array  # for each aliased column, the combination of raw columns that vanishes
    weight: float  # the total weight of the rows
    scales: Array  # the root mean square of each raw column
    rounding: Array  # the relative rounding of each raw column
    constant: Array | None  # the combination of raw columns that gives 1, if any does

    @property
    def rank(self) -> int:
        return self.inverse.shape[1]

    @cached_property
    def effects(self) -> Array:
        """Q'y. The square of each is what its column explains after the earlier ones."""
        response = np.zeros((len(self.gram), 1))
        response[len(self.coef)] = 1.0
        return self.coordinates(response)[:, 0]

    def coordinates(self, combinations: Array) -> Array:
        """Q' X combinations."""
        return self.inverse.T @ (self.gram @ self.basis.to_working(combinations))

    def padded(self, functions: Array) -> Array:
        """Rows over the design's columns, with zeros added for the other columns."""
        return np.hstack([functions, np.zeros((len(functions), len(self.gram) - functions.shape[1]))])

    def linear(self, working: Array) -> tuple[Array, Array]:
        """The estimates of functions given as rows of W with no response, and their rows of Q."""
        return -(working @ self.vector), working @ self.inverse

    def independent(self, functions: Array, targets: Array) -> tuple[Array, Array]:
        """The hypotheses functions @ coef = targets, recombined so that their rows of Q are
        orthonormal and span the same nested spaces. Returns the misses and those rows.

        The rows can be parallel to many digits, so they are recombined in double-double.
        """
        raw = self.padded(functions)
        raw[:, len(self.coef)] = targets
        working = self.basis.rows(raw)
        for _ in range(4):
            misses, rows = self.linear(working.high)
            triangle = np.linalg.qr(rows.T, mode="r")
            unmix = np.linalg.inv(triangle)
            if (np.linalg.norm(rows, axis=1) @ np.abs(unmix)).max() < 1e4:
                break
            working = wide.matmul(working.T, unmix).T
        return unmix.T @ misses, unmix.T @ rows

    @cached_property
    def tolerances(self) -> Array:
        """For each raw column and dependence, how far rounding could move it per unit of the column."""
        return _SLACK * np.abs(self.null) * np.maximum(self.rounding, 1e-13)[:, None]

    def estimable(self, functions: Array) -> Array:
        """Whether each function, given over the design's columns, is free of the aliasing."""
        raw = self.padded(functions)
        return (np.abs(raw @ self.null) <= np.abs(raw) @ self.tolerances).all(axis=1)
