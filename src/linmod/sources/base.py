"""What every source of rows offers: its columns, and a map and merge over its batches."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from linmod.core.primitives import LARGE
from linmod.core.threads import ordered_map, tree_merge
from linmod.errors import LinmodError, suggest
from linmod.formula.values import Kind
from linmod.sources.columns import Column
from linmod.sources.keys import joined
from linmod.sources.progress import tracked

T = TypeVar("T")
Piece = Mapping[str, Column]


class Request(NamedTuple):
    """The columns that a pass wants, and about how many numbers it handles for each row."""

    kinds: Mapping[str, Kind]
    work: int
    positioned: bool = False  # whether the work needs each batch's true `start`


@dataclass(slots=True)
class Batch:
    columns: Piece
    size: int
    start: int  # the position of its first row in the source
    large: bool  # whether the source is big enough for compiled kernels
    row_name: Callable[[int], str]  # of a position in the source


def cut(size: int, work: int, large: bool) -> Iterator[tuple[int, int]]:
    """The starts and ends of equal batches. They follow from the shape alone, not from the machine."""
    rows = max(2**22 // work, min(2**15, 2**24 // work), 64) if large else max(2**20 // work, 256)
    count = -(-size // rows)
    count += count % 2 * (count > 1 and large)
    return ((size * k // count, size * (k + 1) // count) for k in range(count))


def skipping_none(merge: Callable[[T, T], T]) -> Callable[[T | None, T | None], T | None]:
    """A merge for which None stands for no rows."""
    return lambda a, b: b if a is None else a if b is None else merge(a, b)


class Source:
    """Rows that can be read again and again."""

    names: Sequence[str]
    size: int | None = None  # the number of rows, or an estimate, if known beforehand
    paths: Sequence[str] = ()  # the files behind it
    pandas = False  # whether results go back as pandas frames

    def kind(self, name: str, label: bool = False) -> Kind:
        """The kind of a column. With `label`, it is only needed to tell rows apart."""
        raise NotImplementedError

    def pieces(self, kinds: Mapping[str, Kind]) -> Iterable[tuple[Piece, int]]:
        """The wanted columns in order, in pieces of any length, each with that length."""
        raise NotImplementedError

    def find(self, name: str) -> str | None:
        """The source's own spelling of a column's name."""
        if name in self.names:
            return name
        wanted = unicodedata.normalize("NFC", name)
        return next((own for own in self.names if unicodedata.normalize("NFC", own) == wanted), None)

    def no_column(self, name: str) -> str:
        return f"No column {name!r}. {suggest(name, self.names)}"

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise LinmodError(self.no_column(name))
        return found

    def prepared(self, names: Iterable[str], every_row: bool = False) -> Source:
        """The source, told which columns are sought: a file finds its header row by them.
        With `every_row`, as for predictions, a row of empty cells or of totals is a row like any other."""
        return self

    def portable(self, names: Sequence[str]) -> Source | None:
        """A source of these columns that can be pickled, if there can be one."""
        return None

    def notes(self, kinds: Mapping[str, Kind]) -> list[str]:
        """What was converted or skipped in reading these columns."""
        return []

    def row_name(self, position: int) -> str:
        return f"row {position} (counting from 0)"

    def row_labels(self, positions: Iterable[int]) -> list[Any]:
        """What the user calls these rows."""
        return list(positions)

    def batches(self, request: Request) -> Iterator[Batch]:
        start, work = 0, max(request.work, 1)
        for columns, size in self.pieces(request.kinds):
            large = max(self.size or 0, start + size) * work >= 2 * LARGE
            for low, high in cut(size, work, large):
                part = (
                    columns if high - low == size else {n: _slice(c, low, high) for n, c in columns.items()}
                )
                yield Batch(part, high - low, start + low, large, self.row_name)
            start += size

    def map(self, request: Request, work: Callable[[Batch], T]) -> Iterator[T]:
        """The work done on each batch, in order. On a small source, threads would only wait for the GIL."""
        if self.size is not None and self.size * request.work < 2 * LARGE:
            return map(work, self.batches(request))
        return ordered_map(work, tracked(self.batches(request), self.size))

    def reduce(
        self, request: Request, work: Callable[[Batch], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        """The merged work of all batches; None if there are none. Merges keep the rows' order."""
        return tree_merge(skipping_none(merge), _or_none(self.map(request, work)))

    def per_row(self, request: Request, work: Callable[[Batch], Piece]) -> Any:
        """A frame with the work's columns for each of this source's rows."""
        if not self.pandas:  # the batches stay as chunks, which saves a copy
            frames = list(self.map(request, lambda batch: table(work(batch), False)))
            return pl.concat(frames or [table(work(empty_batch(request)), False)])
        parts = list(self.map(request, work)) or [work(empty_batch(request))]
        if len(parts) == 1:
            return self.row_table(parts[0])
        return self.row_table({name: joined([part[name] for part in parts]) for name in parts[0]})

    def row_table(self, columns: Piece) -> Any:
        """A table that has a row for each of this source's rows."""
        return table(columns, self.pandas)


def empty_batch(request: Request) -> Batch:
    return Batch({name: pl.Series(dtype=pl.Null) for name in request.kinds}, 0, 0, False, str)


def _slice(column: Column, low: int, high: int) -> Column:
    return column[low:high] if isinstance(column, np.ndarray) else column.slice(low, high - low)


def _or_none(items: Iterator[T]) -> Iterator[T | None]:
    yield next(items, None)
    yield from items


def table(columns: Mapping[str, Any], pandas: bool) -> Any:
    """Results as a frame. An undefined number is null in Polars, whose NaN would outrank any maximum."""
    if pandas:
        import pandas as pd

        plain = {n: c.to_pandas() if isinstance(c, pl.Series) else c for n, c in columns.items()}
        return pd.DataFrame(plain, copy=False)
    return pl.DataFrame([_series(name, values) for name, values in columns.items()])


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, np.ndarray):
        return pl.Series(name, values, nan_to_null=values.dtype.kind == "f" and bool(np.isnan(values).any()))
    return pl.Series(name, values)
