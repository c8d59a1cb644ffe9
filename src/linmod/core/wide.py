"""Double-double arithmetic: about 32 digits, held as the unevaluated sum of two float64 arrays.

Sums and products keep their rounding error (Knuth's two-sum and Dekker's product, as in
Ogita, Rump and Oishi 2005).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

EPSILON = 2.0**-52
_SPLITTER = 2.0**27 + 1


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded a + b, and its rounding error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded a * b, and its rounding error."""
    product = a * b
    return product, _product_error(product, _halves(a), _halves(b))


def _product_error(product: Any, a: tuple[Any, Any], b: tuple[Any, Any]) -> Any:
    error = a[0] * b[0] - product
    error += a[0] * b[1]
    error += a[1] * b[0]
    error += a[1] * b[1]
    return error


def _halves(a: Any) -> tuple[Any, Any]:
    scaled = a * _SPLITTER
    top = scaled - (scaled - a)
    return top, a - top


@dataclass(slots=True)
class Wide:
    """The number high + low, where high is that sum rounded to float64."""

    high: Any
    low: Any

    __array_ufunc__ = None  # so that `array * wide` comes here and keeps its digits

    @staticmethod
    def of(value: Any) -> Wide:
        if isinstance(value, Wide):
            return value
        return Wide(value, np.zeros(np.shape(value)))

    def __getitem__(self, index: Any) -> Wide:
        return Wide(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: Wide) -> None:
        self.high[index], self.low[index] = value.high, value.low

    def __neg__(self) -> Wide:
        return Wide(-self.high, -self.low)

    def __add__(self, other: Any) -> Wide:
        high, low = _parts(other)
        total, error = two_sum(self.high, high)
        return Wide(*two_sum(total, error + (self.low + low)))

    def __sub__(self, other: Any) -> Wide:
        return self + -other

    def __rsub__(self, other: Any) -> Wide:
        return -self + other

    def __mul__(self, other: Any) -> Wide:
        high, low = _parts(other)
        product, error = two_product(self.high, high)
        return Wide(*two_sum(product, error + (self.high * low + self.low * high)))

    def __truediv__(self, other: Any) -> Wide:
        other = Wide.of(other)
        rough = self.high / other.high
        return Wide(*two_sum(rough, (self - other * rough).high / other.high))

    def __rtruediv__(self, other: Any) -> Wide:
        return Wide.of(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def T(self) -> Wide:
        return Wide(self.high.T, self.low.T)

    def copy(self) -> Wide:
        return Wide(self.high.copy(), self.low.copy())

    def sum(self) -> Wide:
        """The sum over the first axis, taken in pairs."""
        high, low = self.high, self.low.sum(axis=0)
        while len(high) > 1:
            half = len(high) // 2
            total, error = two_sum(high[:half], high[half : 2 * half])
            low = low + error.sum(axis=0)
            high = np.concatenate([total, high[-1:]]) if len(high) % 2 else total
        return Wide(*two_sum(high.sum(axis=0), low))


def _parts(value: Any) -> tuple[Any, Any]:
    return (value.high, value.low) if isinstance(value, Wide) else (value, 0.0)


def rounded(value: Any) -> Any:
    """The float64 nearest to a wide or ordinary value."""
    return _parts(value)[0]


def matmul(left: Wide | Array, right: Array) -> Wide:
    """left @ right for two matrices, skipping the zeros of `right`."""
    across = Wide.of(left).T
    result = Wide.of(np.zeros((right.shape[1], across.high.shape[1])))
    for j, column in enumerate(right.T):
        used = np.flatnonzero(column)
        result[j] = (across[used] * column[used, None]).sum()
    return result.T


def exact_products(factors: Array, rows: Array) -> Array:
    """factors @ rows for two matrices, rounded once. Each row is split only once (Dot2 of Ogita et al.)."""
    halves, result = _halves(rows), np.empty((len(factors), rows.shape[1]))
    for recipe, out in zip(factors, result, strict=True):
        high = low = 0.0
        for j in np.flatnonzero(recipe):
            product = recipe[j] * rows[j]
            high, error = two_sum(high, product)
            low += error + _product_error(product, _halves(recipe[j]), (halves[0][j], halves[1][j]))
        out[:] = high + low
    return result
