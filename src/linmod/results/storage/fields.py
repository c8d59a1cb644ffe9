"""Typed access to parsed JSON that may hold anything."""

from __future__ import annotations

from collections.abc import Collection
from math import isfinite
from typing import Any

import numpy as np

from linmod.core.wide import Array


def packed(matrix: Array) -> dict[str, list[Any]]:
    """A matrix by its entries that are not zero, with their positions in row-major order."""
    flat = matrix.ravel()
    at = np.flatnonzero(flat)
    return {"at": at.tolist(), "values": flat[at].tolist()}


class Fields:
    """An object or a list. Each method returns what it promises, or raises ValueError or LookupError."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def get(self, key: str | int, kind: type) -> Any:
        value = self.content[key]
        if type(value) is not kind or (isinstance(value, float) and not isfinite(value)):
            raise ValueError(f"its field {key!r} is not a valid {kind.__name__}")
        return value

    def optional(self, key: str, kind: type) -> Any:
        return None if self.content[key] is None else self.get(key, kind)

    def names(self) -> list[str]:
        return list(self.content)

    def part(self, key: str | int) -> Fields:
        return Fields(self.get(key, dict))

    def items(self, key: str | int, length: int) -> Fields:
        return Fields(self._list(key, None, length))

    def choice(self, key: str, choices: Collection[str]) -> Any:
        if self.get(key, str) not in choices:
            raise ValueError(f"its field {key!r} has an unknown value")
        return self.content[key]

    def count(self, key: str | int) -> int:
        if not 0 <= self.get(key, int) < 2**200:
            raise ValueError(f"its field {key!r} is not a count")
        return self.content[key]

    def _list(self, key: str | int, kind: type | None, length: int | None = None) -> list[Any]:
        values = self.get(key, list)
        if length not in (None, len(values)) or (kind and not set(map(type, values)) <= {kind}):
            raise ValueError(f"its field {key!r} has the wrong length or type")
        return values

    def texts(self, key: str | int) -> tuple[str, ...]:
        return tuple(self._list(key, str))

    def array(self, key: str | int, length: int | None = None) -> Array:
        values = np.array(self._list(key, float, length), float)
        if not (np.abs(values) < 1e300).all():
            raise ValueError(f"its field {key!r} is not finite")
        return values

    def positions(self, key: str, limit: int) -> Array:
        """Ascending positions below `limit`."""
        at = np.array(self._list(key, int), np.intp)
        if (np.diff(at, prepend=-1, append=limit) <= 0).any():
            raise ValueError(f"its field {key!r} is out of range or order")
        return at

    def matrix(self, key: str, rows: int, columns: int) -> Array:
        part, flat = self.part(key), np.zeros(rows * columns)
        at = part.positions("at", len(flat))
        flat[at] = part.array("values", len(at))
        return flat.reshape(rows, columns)


def symmetric(upper: Array) -> Array:
    """A matrix that was packed by its upper triangle."""
    return upper + np.triu(upper, 1).T
