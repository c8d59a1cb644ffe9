"""Looking labels up among a fixed set of any size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from linmod.core.wide import Array
from linmod.sources.columns import Column, factorize, filled, integers, level_names
from linmod.sources.keys import Keys


def _names(values: Column) -> pl.Series:
    text = isinstance(values, pl.Series) and values.dtype == pl.String
    return values if text else pl.Series(level_names(values), dtype=pl.String)  # type: ignore[return-value]


def _whole(names: pl.Series) -> pl.Series:
    """Null where a name is not just how an integer is written."""
    whole = names.cast(pl.Int64, strict=False)
    return whole.set(whole.cast(pl.String).ne_missing(names), None)


class _Part:
    """Distinct labels, held as integers or else as the names of levels. So 7, 7.0 and "7" all match."""

    def __init__(self, values: Column) -> None:
        whole = integers(values)
        if whole is None and not (parsed := _whole(names := _names(values))).null_count():
            whole = parsed.to_numpy()
        self.values: Any = names if whole is None else whole

    @cached_property
    def _finder(self) -> Any:
        if isinstance(self.values, pl.Series):
            return pl.Enum(self.values)
        low, high = int(self.values.min()), int(self.values.max())
        if high - low > 8 * len(self.values) + 10**5:
            order = np.argsort(self.values)
            return None, self.values[order], order
        if high - low == len(self.values) - 1 and (np.diff(self.values) > 0).all():
            return low, None, None
        table = np.full(high - low + 3, -1)  # with a -1 at each end, for whatever lies beyond
        table[self.values - low + 1] = np.arange(len(self.values))
        return low - 1, table, None

    def lookup(self, column: Column) -> Array:
        if not isinstance(self.values, pl.Series) and (whole := integers(column)) is not None:
            low, table, order = self._finder
            if table is None:  # the labels count up, one by one
                codes = whole - low if low else whole
                unsigned, count = codes.view(np.uint64), len(self.values)
                return codes if unsigned.max(initial=0) < count else np.where(unsigned < count, codes, -1)
            if low is not None:
                return table.take(whole - low, mode="clip")
            at = np.minimum(np.searchsorted(table, whole), len(table) - 1)
            return np.where(table[at] == whole, order[at], -1)
        codes, values = factorize(column)
        if isinstance(self.values, pl.Series):
            found = filled(_names(values).cast(self._finder, strict=False).to_physical().cast(pl.Int64), -1)
        else:
            parsed = _whole(_names(values))
            found = np.where(parsed.is_null().to_numpy(), -1, self.lookup(filled(parsed, 0)))
        return np.append(found, -1).take(codes)


class Index:
    """Distinct combinations of labels, and the position of any row's among them."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys

    def __len__(self) -> int:
        return len(self.keys[0])

    def __getstate__(self) -> dict[str, Any]:
        return {"keys": self.keys}

    @cached_property
    def _steps(self) -> list[tuple[_Part, _Part | None]]:
        """For each column, its labels and their pairs with the combinations so far."""
        if len(self.keys) == 1:
            return [(_Part(self.keys[0]), None)]
        codes, values = factorize(self.keys[0])
        steps: list[tuple[_Part, _Part | None]] = [(_Part(values), None)]
        for key in self.keys[1:]:
            inner, values = factorize(key)
            pairs = codes * len(values) + inner
            codes, pairs = (codes, pairs) if key is self.keys[-1] else factorize(pairs)
            steps.append((_Part(values), _Part(pairs)))
        return steps

    def lookup(self, columns: Sequence[Column]) -> Array:
        """-1 for a combination that is not here."""
        codes = self._steps[0][0].lookup(columns[0])
        for column, (part, pairs) in zip(columns[1:], self._steps[1:], strict=True):
            assert pairs is not None
            inner = part.lookup(column)
            codes = pairs.lookup(np.where((codes < 0) | (inner < 0), -1, codes * len(part.values) + inner))
        return codes
