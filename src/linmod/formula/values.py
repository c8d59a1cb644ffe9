"""What a column is, and how its values are held."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Literal, NamedTuple

import numpy as np

from linmod.core.accuracy import STORED
from linmod.core.wide import Array


class Kind(NamedTuple):
    """A column's type. A `code` is a number that only serves as a label, such as an ID."""

    name: Literal["number", "boolean", "date", "text", "code"]
    single: bool = False  # stored as float32
    order: tuple[str, ...] = ()  # declared levels

    @property
    def rounding(self) -> float:
        """The relative rounding of a stored value: float32's, or that of 15 decimal digits."""
        return 1.2e-7 if self.single else STORED


NUMBER, BOOLEAN, DATE, TEXT, CODE = map(Kind, ("number", "boolean", "date", "text", "code"))  # type: ignore[arg-type]


class Labels(NamedTuple):
    """A factor's values, as positions in `levels`; -1 is missing. A level may have no rows."""

    codes: Array
    levels: Sequence[str]

    def recoded(self, levels: Sequence[str]) -> Array:
        """The codes as positions in other levels; -1 where a level is not among them."""
        if levels == self.levels:
            return self.codes
        position = {level: i for i, level in enumerate(levels)}
        return np.array([*(position.get(level, -1) for level in self.levels), -1])[self.codes]


def label_of(value: object) -> str:
    """A value as a level's name. 3 and 3.0 are the same level."""
    if isinstance(value, float | np.floating) and abs(float(value)) < 1e16 and value == int(value):
        return str(int(value))
    return str(value)


def labels_of(numbers: Array) -> Labels:
    """Numbers or booleans as a factor."""
    levels, codes = np.unique(numbers, return_inverse=True)
    known = levels[levels == levels]
    return Labels(np.where(codes < len(known), codes, -1), tuple(map(label_of, known)))


def in_order(levels: Iterable[str], kind: Kind) -> list[str]:
    """Levels in declared order, else sorted: as numbers where that is what they are."""
    levels = sorted(levels)
    if kind.order:
        rank = {level: i for i, level in enumerate(kind.order)}
        return sorted(levels, key=lambda level: rank.get(level, len(rank)))
    try:
        return levels if kind.name == "text" else sorted(levels, key=Decimal)
    except InvalidOperation:
        return levels


def days_of(text: str) -> float:
    """An ISO date as days since 1970."""
    return float((date.fromisoformat(text) - date(1970, 1, 1)).days)
