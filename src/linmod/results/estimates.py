"""Numbers by name."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from linmod.core.wide import Array
from linmod.errors import suggest
from linmod.formula.syntax import loosely


class Estimates(Mapping[str, float]):
    """An ordered, read-only mapping from name to float, which `np.asarray` also accepts."""

    __slots__ = ("_names", "_values")

    def __init__(self, names: tuple[str, ...], values: Array) -> None:
        self._names, self._values = dict(zip(names, values.tolist(), strict=True)), values

    def __getitem__(self, name: str) -> float:
        if name in self._names:
            return self._names[name]
        alike = [own for own in self._names if loosely(own) == loosely(str(name))]
        if len(alike) != 1:
            raise KeyError(f"No coefficient {name!r}. {suggest(name, self._names)}")
        return self._names[alike[0]]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def values(self) -> list[float]:  # type: ignore[override]
        return list(self._names.values())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimates, (tuple(self._names), self._values)

    def __repr__(self) -> str:
        return repr(self._names)
