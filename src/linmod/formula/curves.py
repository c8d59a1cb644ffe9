"""Polynomial and spline columns, as R's poly(), bs() and ns() give them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from linmod.core.wide import Array


def monic_polynomials(x: Any, centres: Sequence[float], norms: Sequence[float]) -> list[Any]:
    """P_0 = 1, P_1, ... by the three-term recurrence (Kennedy and Gentle 1980, section 8.6).

    `x` has been scaled to about unit spread. `centres[k]` is the mean of x under the weights P_k^2,
    and `norms[k]` the sum of P_k^2.
    """
    polynomials: list[Any] = [1.0]
    for k, centre in enumerate(centres):
        following = (x - centre) * polynomials[k]
        polynomials.append(following - norms[k] / norms[k - 1] * polynomials[k - 1] if k else following)
    return polynomials


def orthogonal_columns(x: Any, constants: Sequence[float]) -> list[Any]:
    """poly(): `constants` holds the mean and spread of x, the centres, and then the norms."""
    (mean, spread), degree = constants[:2], (len(constants) - 3) // 2
    centres, norms = constants[2 : 2 + degree], constants[2 + degree :]
    polynomials = monic_polynomials((x - mean) / spread, centres, norms)
    return [column / norm**0.5 for column, norm in zip(polynomials[1:], norms[1:], strict=True)]


@lru_cache(maxsize=64)
def spline(knots: tuple[float, ...], degree: int, natural: bool) -> Any:
    """The basis as one vector-valued scipy BSpline. `knots` starts and ends with the boundary."""
    from scipy.interpolate import BSpline

    padded = np.array([knots[0]] * degree + list(knots) + [knots[-1]] * degree)
    mix = np.eye(len(padded) - degree - 1)[:, 1:]
    if natural:  # keep the combinations that have no curvature at either boundary
        curvature = BSpline(padded, mix, degree)([knots[0], knots[-1]], nu=2)
        mix = mix @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return BSpline(padded, mix, degree)


def spline_columns(x: Array, knots: tuple[float, ...], degree: int, natural: bool) -> list[Array]:
    """Past the boundary, bs() continues its outer polynomials and ns() goes on straight.
    An imaginary part of x is a step along the tangent, too."""
    basis = spline(knots, degree, natural)
    inside = np.clip(x.real, knots[0], knots[-1]) if natural else x.real
    values = basis(inside).astype(x.dtype, copy=False)
    outside = np.flatnonzero(inside != x)
    values[outside] += (x - inside)[outside, None] * basis(inside[outside], nu=1)
    return list(values.T)
