"""Formats whose columns have types: Parquet, Arrow, Stata and SPSS."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl
import pyarrow as pa

from linmod.errors import LinmodError, import_extra, listing
from linmod.formula.values import label_of
from linmod.sources.columns import from_arrow
from linmod.sources.files.table import Chunk, Hint, Options, Table

_ROWS = 2**17
_LEAST_CELLS, _MOST_CELLS = 2**19, 2**22  # smaller row groups are joined, and larger ones read in parts


class _Typed(Table):
    spelled = False
    unit = "row"

    def frames(self, names: list[str]) -> Iterator[pl.DataFrame]:
        raise NotImplementedError

    def chunks(self, wanted: Mapping[str, Hint]) -> Iterator[Chunk]:
        row = 1
        for frame in self.frames(list(wanted) or self.names[:1]):
            if frame.height:
                yield Chunk(frame.to_dict(), range(row, row + frame.height))
            row += frame.height


def _is_plain(kind: pa.DataType) -> bool:
    """Whether Polars and Arrow read this type alike. Polars converts even the columns that are not in use."""
    if pa.types.is_timestamp(kind):
        return kind.tz in (None, "UTC")
    others = pa.float32(), pa.float64(), pa.bool_(), pa.date32(), pa.string(), pa.large_string()
    return pa.types.is_integer(kind) or kind in others


class Parquet(_Typed):
    def __init__(self, path: str, label: str, options: Options) -> None:
        import pyarrow.parquet as pq

        super().__init__(path, label, options)
        with pq.ParquetFile(path) as file:
            self.metadata, schema = file.metadata, file.schema_arrow
        self.names = schema.names
        self.is_plain = all(map(_is_plain, schema.types)) and len(set(self.names)) == len(self.names)
        self.size = self.metadata.num_rows

    def _open(self) -> Any:
        import pyarrow.parquet as pq

        return pq.ParquetFile(self.path, metadata=self.metadata, buffer_size=2**20, pre_buffer=False)

    def frames(self, names: list[str]) -> Iterator[pl.DataFrame]:
        """Polars decompresses faster, but only Arrow can read a row group in parts, and any schema."""
        sizes = [self.metadata.row_group(i).num_rows for i in range(self.metadata.num_row_groups)]
        if self.is_plain and len(sizes) > 1 and max(sizes) * len(names) <= _MOST_CELLS:
            yield from self._by_polars(names, sizes)
            return
        rows = max(min(_ROWS, _MOST_CELLS // len(names)), 1000)
        with self._open() as file:
            for group in range(len(sizes)):
                yield from map(from_arrow, file.iter_batches(rows, [group], names))

    def _by_polars(self, names: list[str], sizes: list[int]) -> Iterator[pl.DataFrame]:
        query = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
        query = query.select(pl.nth([self.names.index(name) for name in names]))
        few, read = sum(sizes) // len(sizes) * len(names) < _LEAST_CELLS, 0
        for frame in query.collect_batches(chunk_size=_LEAST_CELLS // len(names) + 1 if few else None):
            read += frame.height
            yield frame
        if read != sum(sizes):  # after a panic, the batches simply stop
            raise LinmodError(
                f"{self.label} is damaged: only {read:,} of its {sum(sizes):,} rows could be read."
            )

    def sample(self, name: str) -> pl.Series:
        with self._open() as file:
            kind = file.schema_arrow.field(name).type
            if pa.types.is_dictionary(kind) and self.size:  # its levels are in the data
                return from_arrow(next(file.iter_batches(1000, columns=[name]))).to_series()
            return pl.Series(pa.array([], kind))


class Arrow(_Typed):
    def __init__(self, path: str, label: str, options: Options) -> None:
        super().__init__(path, label, options)
        self.names = next((batch.schema.names for batch in self._batches()), [])

    def _batches(self) -> Iterator[Any]:
        with pa.OSFile(self.path) as file:
            if file.read_at(6, 0) == b"ARROW1":
                reader = pa.ipc.open_file(file)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                file.seek(0)
                yield from pa.ipc.open_stream(file)

    def frames(self, names: list[str]) -> Iterator[pl.DataFrame]:
        return (from_arrow(batch.select(names)) for batch in self._batches())


class Labelled(_Typed):
    """Stata and SPSS files, whose columns are read whole when first wanted."""

    def __init__(self, path: str, label: str, options: Options, form: str) -> None:
        super().__init__(path, label, options)
        self.form, self.loaded = form, dict[str, pl.Series]()
        meta = self._read(metadataonly=True)[1]
        self.names, self.size = list(meta.column_names), meta.number_rows

    def _read(self, **options: Any) -> tuple[Any, Any]:
        read = getattr(import_extra("pyreadstat", "stata"), f"read_{self.form}")
        return read(self.path, output_format="polars", encoding=self.options.encoding, **options)

    def frames(self, names: list[str]) -> Iterator[pl.DataFrame]:
        if new := [name for name in names if name not in self.loaded]:
            frame, meta = self._read(usecols=new)
            for column in frame:
                if meta.readstat_variable_types[column.name] == "float":
                    column = column.cast(pl.Float32)
                elif column.dtype == pl.String:
                    column = column.str.strip_chars().replace("", None)
                self.loaded[column.name] = self._with_labels(
                    column, meta.variable_value_labels.get(column.name, {})
                )
        yield pl.DataFrame([self.loaded[name] for name in names])

    def _with_labels(self, column: pl.Series, labels: dict[Any, str]) -> pl.Series:
        """Labels become levels in the order of their codes, unless most values have none, as on a scale."""
        values = column.drop_nulls().unique().sort().to_list() if labels else []
        named = [value for value in values if value in labels]
        if len(named) <= len(values) / 2:
            if named:
                shown = listing((f"{label_of(value)} = {labels[value]}" for value in named), quote=False)
                self.note(f"{column.name} stays as it is, since only some values have labels ({shown}).")
            return column
        uses = Counter(labels.get(value) for value in values)
        levels = [
            label_of(v)
            if v not in labels
            else labels[v] + (f" ({label_of(v)})" if uses[labels[v]] > 1 else "")
            for v in values
        ]
        self.note(f"The value labels of {column.name} are its levels.")
        return column.replace_strict(values, levels, default=None, return_dtype=pl.Enum(levels))
