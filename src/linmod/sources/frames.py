"""Rows that are already in memory: Polars, pandas and Arrow frames, and dicts of columns."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.values import Kind
from linmod.sources.base import Piece, Source, table
from linmod.sources.columns import Column, as_label, column_of, encoded, from_arrow, kind_of, take

_WORTH_ENCODING = 2_000  # rows


def is_pandas(value: object, kind: str = "DataFrame") -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


class Frame(Source):
    """Columns are converted when first asked for, so unused ones cost nothing and may hold anything."""

    size: int

    def __init__(self, data: Any, keys: Iterable[Any], size: int, index: Any = None) -> None:
        self.data, self.size, self.index, self.pandas = data, size, index, index is not None
        keys = list(keys)
        self.keys = dict(zip(map(str, keys), keys, strict=True))
        self.names = self.keys  # type: ignore[assignment]
        self.twins = set() if len(keys) == len(self.keys) else _repeated(map(str, keys))
        self.converted: dict[str, Column] = {}
        self.encoded: dict[str, pl.Series | None] = {}

    @staticmethod
    def of(data: Any) -> Frame | None:
        """The source for anything that is a table in memory."""
        if isinstance(data, pl.DataFrame):
            return Frame(data.clone(), data.columns, data.height)
        if is_pandas(data):
            return Frame(data.copy(deep=False), data.columns.tolist(), len(data), data.index)
        if isinstance(data, Mapping):
            return Frame._of_columns(data)
        if is_pandas(data, "Series"):  # one row of a frame
            return Frame._of_columns(data.to_dict())
        if getattr(getattr(data, "dtype", None), "names", None):
            return Frame({name: data[name] for name in data.dtype.names}, data.dtype.names, len(data))
        if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
            names = dict.fromkeys(name for row in data for name in row)
            return Frame({name: [row.get(name) for row in data] for name in names}, names, len(data))
        if hasattr(data, "column_names") and hasattr(data, "num_rows"):
            return Frame(_ArrowColumns(data), data.column_names, data.num_rows)
        if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pl.Series):
            return Frame.of(pl.DataFrame(data))
        return None

    @staticmethod
    def _of_columns(data: Mapping[Any, Any]) -> Frame:
        columns, index = {}, None
        for name, values in data.items():
            single = (
                isinstance(values, str) or not hasattr(values, "__iter__") or getattr(values, "ndim", 1) == 0
            )
            columns[name] = [values] if single else values if hasattr(values, "__len__") else list(values)
            if is_pandas(values, "Series"):
                if index is not None and len(index) == len(values) and not index.equals(values.index):
                    raise LinmodError(
                        f"The index of {name!r} differs from that of the other columns, so their rows may "
                        "not match. Align them, or pass .to_numpy() to match by position."
                    )
                index = values.index
        sizes = {len(values): name for name, values in reversed(columns.items())}
        if len(sizes) > 1:
            found = " and ".join(f"{name!r} has {size:,}" for size, name in reversed(sizes.items()))
            raise LinmodError(f"The columns must have the same length, but {found} rows.")
        return Frame(columns, columns, next(iter(sizes), 0), index)

    def column(self, name: str) -> Column:
        if name not in self.converted:
            own = self.require(name)
            if own in self.twins:
                raise LinmodError(f"Several columns are named {own!r}. Rename all but one.")
            self.converted[name] = column_of(self._get(self.keys[own]), name)
        return self.converted[name]

    def _get(self, key: Any) -> Any:
        if isinstance(self.data, pl.DataFrame):
            return self.data.get_column(key)
        if self.pandas and not self.twins and hasattr(type(self.data), "_get_column_array"):
            # Making a Series of each column would take a quarter of a small fit's time.
            values = self.data._get_column_array(self.data.columns.get_loc(key))
            if isinstance(values, np.ndarray):
                return values
        return self.data[key]

    def kind(self, name: str, label: bool = False) -> Kind:
        kind = kind_of(self.column(name), name)
        return as_label(kind) if label else kind

    def pieces(self, kinds: Mapping[str, Kind]) -> Iterable[tuple[Piece, int]]:
        """Text that a second pass wants is encoded once, rather than hashed again in every pass."""
        piece = {}
        for name, kind in kinds.items():
            column = self.column(name)
            if (
                kind.name == "text"
                and self.size > _WORTH_ENCODING
                and isinstance(column, pl.Series)
                and column.dtype == pl.String
            ):
                if name in self.encoded and self.encoded[name] is None:
                    self.encoded[name] = encoded(column)
                column = column if (found := self.encoded.setdefault(name, None)) is None else found
            piece[name] = column
        return [(piece, self.size)]

    def portable(self, names: Sequence[str]) -> Frame:
        columns = {name: self.column(name) for name in names}
        return Frame(columns, columns, self.size, self.index)

    def taking(self, rows: Array) -> Frame:
        """Some of the rows."""
        return Frame(
            _Taken(self, rows), self.names, len(rows), None if self.index is None else self.index[rows]
        )

    def row_name(self, position: int) -> str:
        if self.index is None:
            return super().row_name(position)
        return f"the row labelled {self.row_labels([position])[0]!r}"

    def row_labels(self, positions: Iterable[int]) -> list[Any]:
        return list(positions) if self.index is None else self.index[list(positions)].tolist()

    def row_table(self, columns: Piece) -> Any:
        result = table(columns, self.pandas)
        if self.pandas:
            result.index = self.index
        return result


@dataclass
class _ArrowColumns:
    table: Any

    def __getitem__(self, name: str) -> pl.Series:
        return from_arrow(self.table.select([name])).to_series()


@dataclass
class _Taken:
    whole: Frame
    rows: Array

    def __getitem__(self, name: str) -> Column:
        return take(self.whole.column(name), self.rows)


def _repeated(names: Iterable[str]) -> set[str]:
    seen: set[str] = set()
    return {name for name in names if name in seen or seen.add(name)}  # type: ignore[func-returns-value]
