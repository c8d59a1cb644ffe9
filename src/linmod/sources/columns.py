"""One column of a batch, as a NumPy array of numbers or a Polars series, and its conversions."""

from __future__ import annotations

import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from linmod.core.wide import Array
from linmod.errors import LinmodError
from linmod.formula.values import BOOLEAN, CODE, DATE, NUMBER, TEXT, Kind, Labels, label_of

Column = Array | pl.Series

_SINGLE = Kind("number", single=True)
_KINDS = {pl.String: TEXT, pl.Categorical: TEXT, pl.Date: DATE, pl.Datetime: DATE, pl.Boolean: BOOLEAN}
_NUMERIC = (int, float, Decimal, Fraction, np.integer, np.floating, np.bool_)
_FEW = 2048  # rows below which a Python dict finds levels faster than a library call
_A_DAY = {"ms": 86_400_000, "us": 86_400_000_000, "ns": 86_400_000_000_000}


def column_of(values: Any, name: str) -> Column:
    """Any sequence of values as a column, without a copy where the memory allows."""
    if isinstance(values, pl.Series):
        return _from_objects(values.to_list(), name) if values.dtype == pl.Object else values
    if isinstance(values, np.ndarray):
        return _from_array(values, name)
    if "pandas" in sys.modules and isinstance(
        values, sys.modules["pandas"].Series | sys.modules["pandas"].Index
    ):
        return _from_pandas(values, name)
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return pl.Series(values)
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
        values = [values]
    if isinstance(values, set | frozenset | dict):
        raise LinmodError(f"The column {name!r} must be a sequence, not a {type(values).__name__}.")
    return _from_objects(list(values), name)


def from_arrow(table: Any) -> pl.DataFrame:
    """An Arrow table or batch. An ordered dictionary keeps its order, as pandas' categories do."""
    frame, from_pandas = pl.DataFrame(table), b"pandas" in (table.schema.metadata or {})
    for field, column in zip(table.schema, table.columns, strict=True):
        if (
            hasattr(field.type, "ordered")
            and (field.type.ordered or from_pandas)
            and frame[field.name].dtype == pl.Categorical
        ):
            parts = getattr(column, "chunks", [column])
            levels = dict.fromkeys(
                level for part in parts for level in part.dictionary.to_pylist() if level is not None
            )
            frame = frame.with_columns(frame[field.name].cast(pl.String).cast(pl.Enum(list(levels))))
    return frame


def _from_array(values: Array, name: str) -> Column:
    if isinstance(values, np.ma.MaskedArray):
        plain = (
            np.ma.filled(values, np.nan) if values.dtype.kind == "f" else np.array(values.tolist(), object)
        )
        return _from_array(plain, name)
    if values.ndim != 1:
        if values.size != max(values.shape, default=1):
            raise LinmodError(f"The column {name!r} must have one dimension, not the shape {values.shape}.")
        values = np.asarray(values).reshape(-1)
    if values.dtype.kind in "fiub":
        return values
    if values.dtype.kind in "mM":
        unit = "us" if np.datetime_data(values.dtype)[0] != "ns" else "ns"
        whole_days = np.datetime_data(values.dtype)[0] == "D" and values.dtype.kind == "M"
        return pl.Series(values if whole_days else values.astype(f"{values.dtype.kind}8[{unit}]"))
    return _from_objects(values.tolist(), name)


def _from_pandas(values: Any, name: str) -> Column:
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return _from_array(values.values, name)
    if dtype.name == "category":
        levels = pl.Series([label_of(level) for level in dtype.categories], dtype=pl.String)
        if levels.n_unique() < len(levels):
            raise LinmodError(f"Two categories of {name!r} are written alike. Rename one.")
        return _enum(levels, values.array.codes)
    if dtype.name.startswith("period"):
        return _from_pandas(values.astype("string"), name)
    import pyarrow as pa

    try:
        return pl.Series(pa.array(values, from_pandas=True))
    except (pa.ArrowException, TypeError):
        return _from_objects(values.tolist(), name)


def _is_missing(value: object) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def _from_objects(values: list[Any], name: str) -> Column:
    types = set(map(type, values))
    if types and (types <= {int, float} or types == {bool}):
        if (numbers := np.array(values)).dtype.kind != "O":
            return numbers
    if any(hasattr(kind, "__len__") and not issubclass(kind, str) for kind in types):
        raise LinmodError(f"The column {name!r} holds lists or other objects, not single values.")
    if not types <= {str, type(None)}:
        values = [None if _is_missing(value) else value for value in values]
    types = set(map(type, values)) - {type(None)}
    if not types:
        return pl.Series(values, dtype=pl.Null)
    if types <= {bool, np.bool_}:
        return pl.Series([None if value is None else bool(value) for value in values], dtype=pl.Boolean)
    if all(issubclass(kind, int | np.integer) for kind in types):
        if max(abs(int(value or 0)) for value in values) < 2**63:
            return pl.Series([None if value is None else int(value) for value in values], dtype=pl.Int64)
    if all(issubclass(kind, _NUMERIC) for kind in types):
        return np.array([np.nan if value is None else float(value) for value in values])
    for family in (str, datetime, date, timedelta):
        if all(issubclass(kind, family) for kind in types):
            if family is date and any(issubclass(kind, datetime) for kind in types):
                return pl.Series(np.array(values, "M8[us]"))
            return pl.Series(values, dtype=pl.String if family is str else None)
    examples = {type(value).__name__: value for value in values[::-1] if value is not None}
    found = " and ".join(f"{value!r} ({kind})" for kind, value in list(examples.items())[:3])
    raise LinmodError(f"The column {name!r} must hold numbers, text or dates of one kind, but has {found}.")


def kind_of(column: Column, name: str) -> Kind:
    if isinstance(column, np.ndarray):
        if column.dtype.kind == "b":
            return BOOLEAN
        return _SINGLE if column.dtype.kind == "f" and column.dtype.itemsize < 8 else NUMBER
    kind = column.dtype
    if isinstance(kind, pl.Float64):
        return NUMBER
    if kind.is_numeric() or kind in (pl.Null, pl.Duration):
        return _SINGLE if kind.is_float() else NUMBER
    if isinstance(kind, pl.Enum):
        return Kind("text", order=tuple(kind.categories.to_list()))
    if kind.base_type() in _KINDS:
        return _KINDS[kind.base_type()]
    raise LinmodError(f"The column {name!r} has the type {kind}. Use numbers, text, dates or booleans.")


def as_label(kind: Kind) -> Kind:
    """The kind of a column that serves only as a label."""
    return kind if kind.name == "text" else CODE


def numbers(column: Column, name: str, kind: Kind) -> Array:
    """A column that should be of this kind as float64, with NaN where it is missing."""
    if isinstance(column, pl.Series):
        if isinstance(column.dtype, pl.Float64) and kind.name != "date":
            return _floats(column)
        column = _series_numbers(column, name, kind)
    elif kind.name == "date" and (column == column).any():
        raise LinmodError(f"The column {name!r} must hold dates, not numbers.")
    if column.dtype == np.float64 and column.flags.aligned:
        return column
    return column.astype(np.float64)


def _series_numbers(column: pl.Series, name: str, kind: Kind) -> Array:
    if column.null_count() == len(column):
        return np.full(len(column), np.nan)
    if kind.name == "date" and column.dtype == pl.String:
        if column.drop_nulls().str.contains(r"^\d{4}-\d\d-\d\d").all():
            parsed = column.str.to_datetime(strict=False, time_zone="UTC")
            column = parsed if parsed.null_count() == column.null_count() else column
    found = kind_of(column, name).name
    if found == "text" or (found == "date") != (kind.name == "date"):
        wanted = "dates" if kind.name == "date" else "numbers"
        raise LinmodError(f"The column {name!r} must hold {wanted}, but has {column.drop_nulls()[0]!r}.")
    if isinstance(column.dtype, pl.Datetime | pl.Duration):
        ticks, day = column.to_physical(), _A_DAY[column.dtype.time_unit]
        return (ticks // day).cast(pl.Float64).to_numpy() + (ticks % day).cast(pl.Float64).to_numpy() / day
    return _floats((column.to_physical() if found == "date" else column).cast(pl.Float64))


def _floats(column: pl.Series) -> Array:
    """Filling many nulls first is several times faster than leaving that to `to_numpy`."""
    return filled(column, np.nan) if column.null_count() > 1000 else column.to_numpy()


def filled(column: pl.Series, value: float) -> Array:
    """With `value` for each null. `fill_null` would need Polars' threads (see `forks`)."""
    return column.zip_with(column.is_not_null(), pl.Series([value])).to_numpy()


def missing(column: Column) -> Array | None:
    """Which values are missing, or None if none is."""
    if isinstance(column, pl.Series):
        if not column.dtype.is_float():
            return column.is_null().to_numpy() if column.null_count() else None
        column = column.to_numpy()
    if column.dtype.kind != "f":
        return None
    found = np.isnan(column)
    return found if found.any() else None


def integers(column: Column) -> Array | None:
    """The column as int64, if it is of an integer type that fits and has no missing value."""
    if isinstance(column, pl.Series):
        if column.null_count() or not column.dtype.is_integer() or column.dtype in (pl.Int128, pl.UInt128):
            return None
        column = column.to_numpy()
    if column.dtype.kind not in "iu" or (column.dtype == np.uint64 and column.max(initial=0) >> 63):
        return None
    return column.astype(np.int64, copy=False)


def factorize(column: Column) -> tuple[Array, Column]:
    """Each value's position among the distinct values (-1 if missing), and those values."""
    if (whole := integers(column)) is not None and len(whole):
        low, high = int(whole.min()), int(whole.max())
        if high - low < 8 * len(whole) + 1000:
            offsets = whole - low if low else whole
            present = np.zeros(high - low + 1, bool)
            present[offsets] = True
            values = np.flatnonzero(present)
            if len(values) < len(present):
                table = np.empty(len(present), np.intp)
                table[values] = np.arange(len(values))
                offsets = table.take(offsets)
            return offsets, values + low
    series = pl.Series(column) if isinstance(column, np.ndarray) else column
    if isinstance(series.dtype, pl.Enum):
        codes, used = factorize(series.to_physical())
        return codes, series.dtype.categories.gather(used)
    if series.dtype == pl.Categorical:
        codes, used = factorize(series.to_physical())
        examples = np.empty(len(used) + 1, np.intp)
        examples[codes] = np.arange(len(codes))
        return codes, series.gather(examples[:-1]).cast(pl.String)
    if series.dtype.is_float():
        series = pl.Series(series.to_numpy() + 0.0, nan_to_null=True)  # -0.0 + 0.0 is 0.0
    elif series.dtype == pl.Null:
        series = series.cast(pl.String)
    if series.dtype in (pl.Int128, pl.UInt128) or (len(series) < _FEW and series.dtype != pl.Datetime):
        positions: dict[Any, int] = {None: -1}
        found = [positions.setdefault(value, len(positions) - 1) for value in series.to_list()]
        return np.array(found, np.intp), pl.Series(list(positions)[1:], dtype=series.dtype)
    encoded = series.rechunk().to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    return indices.to_numpy().astype(np.intp), pl.Series(encoded.dictionary)


def encoded(text: pl.Series) -> pl.Series:
    """The same text as an Enum, which `factorize` need not hash, unless it has very many values."""
    codes, values = factorize(text)
    if len(values) > 10_000:
        return text
    order = np.argsort(np.array(level_names(values), object))  # as in a design, which saves recoding
    return _enum(pl.Series(values).gather(order), np.append(np.argsort(order), -1).take(codes))


def _enum(levels: pl.Series, codes: Array) -> pl.Series:
    picks = pl.Series(codes)
    return levels.cast(pl.Enum(levels)).gather(
        picks.set(picks < 0, None) if codes.min(initial=0) < 0 else picks
    )


def level_names(values: Column) -> list[str]:
    """Values as the names of levels."""
    if isinstance(values, np.ndarray):
        return [label_of(value) for value in values]
    if values.dtype == pl.String:
        return values.to_list()
    if values.dtype == pl.Datetime:  # pandas has no plain dates, so midnight must match one
        nanos = values.to_physical().to_numpy() % (1000 if values.dtype.time_unit == "ns" else 1)  # type: ignore[attr-defined]
        names = (str(value).removesuffix(" 00:00:00") for value in values.to_list())
        return [
            f"{name} + {rest:.0f} ns" if rest > 0 else name for name, rest in zip(names, nanos, strict=True)
        ]
    return [label_of(value) for value in (values.to_numpy() if values.dtype.is_float() else values)]


def labels(column: Column) -> Labels:
    if isinstance(column, pl.Series) and isinstance(kind := column.dtype, pl.Enum):
        if len(kind.categories) <= len(column) and not column.null_count():
            return Labels(column.to_physical().to_numpy().astype(np.intp), tuple(kind.categories.to_list()))
    codes, values = factorize(column)
    return Labels(codes, tuple(level_names(values)))


def take(column: Column, rows: Array | None) -> Column:
    if rows is None:
        return column
    return column[rows] if isinstance(column, np.ndarray) else column.gather(rows)
