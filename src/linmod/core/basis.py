"""The working basis W = X T, in which cross-products are well conditioned.

X holds the design's columns, then the response. T is unit upper triangular and exactly known, so
W spans the same nested spaces as X. Most columns are only shifted by a multiple of the constant,
column 0. A *refined* column has had an approximate fit on the earlier columns taken off it, in
double-double, so what is left is known to full relative precision however small it is.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from linmod.core import wide
from linmod.core.wide import Array, Wide

_NO_COLUMNS = np.empty(0, np.intp)


class Basis(NamedTuple):
    centres: Array  # one for each column; 0 for a refined one
    refined: Array  # the positions of the refined columns, ascending
    recipes: Array  # their columns of T

    @staticmethod
    def centred(centres: Array) -> Basis:
        return Basis(centres, _NO_COLUMNS, np.empty((len(centres), 0)))

    def refine(self, positions: Array, recipes: Array) -> Basis:
        """This basis with the given columns of T replaced."""
        stays = ~np.isin(self.refined, positions)
        refined = np.concatenate([self.refined[stays], positions])
        order = np.argsort(refined)
        centres = self.centres.copy()
        centres[positions] = 0.0
        return Basis(centres, refined[order], np.hstack([self.recipes[:, stays], recipes])[:, order])

    def to_raw(self, vectors: Array) -> Array:
        """T @ vectors: combinations of working columns, as combinations of raw ones."""
        raw = vectors.copy()
        if len(self.refined):
            raw[self.refined] = 0.0
            raw += self.recipes @ vectors[self.refined]
        raw[0] -= self.centres @ vectors
        return raw

    def to_working(self, vectors: Wide | Array) -> Array:
        """inv(T) @ vectors, by back substitution in double-double."""
        left = Wide.of(vectors).copy()
        for position, recipe in zip(self.refined[::-1], self.recipes.T[::-1], strict=True):
            used = np.flatnonzero(recipe[:position])
            left[used] = left[used] - left[position][None] * recipe[used, None]
        left[0] = left[0] + wide.matmul(left.T, self.centres[:, None])[:, 0]
        return left.high

    def rows(self, raw: Wide | Array) -> Wide:
        """raw @ T in double-double: rows of the design, or linear functions of coefficients."""
        raw = Wide.of(raw)
        working, shifted = raw.copy(), np.flatnonzero(self.centres)
        working[:, shifted] = raw[:, shifted] - raw[:, :1] * self.centres[shifted]
        working[:, self.refined] = wide.matmul(raw, self.recipes)
        return working
