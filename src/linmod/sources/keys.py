"""Sums by label, for columns with any number of labels: clusters, groups and absorbed effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from linmod.core.wide import Array
from linmod.sources.columns import Column, factorize, level_names, take

Keys = tuple[Column, ...]  # distinct combinations of labels, a column for each part


def distinct(columns: Sequence[Column]) -> tuple[Array, Keys]:
    """Each row's position among the distinct combinations, and those. No value may be missing."""
    codes, first = factorize(columns[0])
    keys: Keys = (first,)
    for column in columns[1:]:
        inner, values = factorize(column)
        codes, pairs = factorize(codes * len(values) + inner)
        old, new = np.divmod(np.asarray(pairs), len(values))
        keys = (*(take(key, old) for key in keys), take(values, new))
    return codes, keys


def joined(parts: Sequence[Column]) -> Column:
    """Values from several batches as one column, even where the batches differ in type."""
    if all(isinstance(part, np.ndarray) and part.dtype == parts[0].dtype for part in parts):
        return np.concatenate(parts)
    series = [pl.Series(part) for part in parts]
    if len({part.dtype for part in series}) == 1:
        return pl.concat(series)
    if all(part.dtype.is_numeric() for part in series):
        return pl.concat([part.to_frame("key") for part in series], how="vertical_relaxed").to_series()
    return pl.concat([pl.Series(level_names(part), dtype=pl.String) for part in series])


class Keyed(NamedTuple):
    keys: Keys
    sums: Array  # a row for each key

    def merge(self, other: Keyed) -> Keyed:
        pairs = list(zip(self.keys, other.keys, strict=True))
        if all(
            isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b) for a, b in pairs
        ):
            return Keyed(self.keys, self.sums + other.sums)
        if len(pairs) == 1 and _in_sequence(*pairs[0]):  # as the batches of sorted data are
            shared = int(self.keys[0][-1] == other.keys[0][0])
            sums = np.concatenate([self.sums, other.sums[shared:]])
            sums[len(self.sums) - 1] += other.sums[0] * shared
            return Keyed((np.concatenate([self.keys[0], other.keys[0][shared:]]),), sums)
        codes, keys = distinct([joined(pair) for pair in pairs])
        sums = np.zeros((len(keys[0]), *self.sums.shape[1:]), self.sums.dtype)
        sums[codes[: len(self.sums)]] = self.sums
        sums[codes[len(self.sums) :]] += other.sums
        return Keyed(keys, sums)

    def sorted(self) -> Keyed:
        order = sorting(self.keys)
        return Keyed(tuple(take(key, order) for key in self.keys), self.sums[order])


def _in_sequence(a: Column, b: Column) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a[-1] == a.max() <= b.min() == b[0]


def sorting(keys: Keys) -> Array:
    """The order of the combinations. Declared levels keep theirs."""
    return np.lexsort([_sortable(key) for key in keys[::-1]])


def _sortable(key: Column) -> Array:
    if isinstance(key, np.ndarray):
        return key
    if key.dtype in (pl.Decimal, pl.Int128, pl.UInt128):  # too long for NumPy
        return np.unique(np.array(key.to_list(), object), return_inverse=True)[1]
    if key.dtype != pl.String:
        return key.to_physical().to_numpy()
    import pyarrow.compute as pc

    return pc.rank(key.rechunk().to_arrow(), tiebreaker="dense").to_numpy()


def merge_each(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """Merge lists of Keyed. Where either is None, so is the result."""
    return [a and b and a.merge(b) for a, b in zip(first, second, strict=True)]
