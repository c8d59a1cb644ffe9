"""Files as a source of rows, with their columns matched by name."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from linmod.errors import LinmodError, listing, require_choice, suggest
from linmod.formula.values import NUMBER, TEXT, Kind
from linmod.sources import columns
from linmod.sources.base import Piece, Source
from linmod.sources.files.cells import Cells
from linmod.sources.files.finding import Place, open_table, places_of, reading
from linmod.sources.files.table import Chunk, Hint, Options, Table, matching
from linmod.sources.files.totals import Totals


class Files(Source):
    def __init__(self, places: Sequence[Place], options: Options, sought: tuple[str, ...] = ()) -> None:
        self.places, self.options, self.sought = places, options, sought
        self.paths = [place.path for place in places]
        self.cells: dict[str, list[Cells]] = {}
        self.checked: set[Table] = set()  # for totals

    def __repr__(self) -> str:
        return f"<linmod source: {listing(place.label for place in self.places)}>"

    def portable(self, names: Sequence[str]) -> Files:
        return Files(self.places, self.options, self.sought)

    def prepared(self, names: Iterable[str], every_row: bool = False) -> Files:
        options = replace(self.options, every_row=True, totals=False) if every_row else self.options
        found = Files(self.places, options, tuple(dict.fromkeys(names)))
        for name in options.text:
            found.require(name)
        return found

    @cached_property
    def tables(self) -> list[Table]:
        tables = []
        for place in self.places:
            with reading(place.label):
                tables.append(
                    open_table(place, self.options, [n for n in self.sought if n not in place.constants])
                )
        return tables

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        names = dict.fromkeys(self.tables[0].names)
        for table, place in zip(self.tables, self.places, strict=True):
            names |= {
                name: None
                for name in (*table.names, *place.constants)
                if name not in names and not matching(name, names)
            }
        return list(names)

    @cached_property
    def size(self) -> int | None:  # type: ignore[override]
        return sum(table.size or 0 for table in self.tables) or None

    def find(self, name: str) -> str | None:
        return next(iter(matching(name, self.names)), None)

    def no_column(self, name: str) -> str:
        return f"No column {name!r} in {self.tables[0].label}. {suggest(name, self.names)}"

    def row_name(self, position: int) -> str:
        return f"data row {position + 1}"

    def row_labels(self, positions: Iterable[int]) -> list[Any]:
        return [position + 1 for position in positions]

    def _cells(self, name: str) -> list[Cells]:
        """The column in each file."""
        if name not in self.cells:
            found: list[Cells] = []
            for table, place in zip(self.tables, self.places, strict=True):
                own = matching(name, table.names) or matching(name, place.constants)
                if len(own) > 1:
                    raise LinmodError(
                        f"{table.label} has {len(own)} columns named {name!r}. Rename all but one."
                    )
                if not own:
                    raise LinmodError(f"No column {name!r} in {table.label}. {suggest(name, table.names)}")
                found.append(
                    Cells(table if own[0] in table.names else _Folder(place, self.options), own[0], found)
                )
            self.cells[name] = found
        return self.cells[name]

    def kind(self, name: str, label: bool = False) -> Kind:
        kinds = []
        for cells in self._cells(name):
            with reading(cells.table.label):
                kind = cells.kind if cells.table.spelled else _stored_kind(cells.table, cells.name)
            if kind is not None:
                kinds.append(kind)
                if not kind.order:
                    break
        kind = kinds[0] if kinds else NUMBER
        if kind.order:  # each file may declare only its own levels
            kind = TEXT._replace(order=tuple(dict.fromkeys(level for own in kinds for level in own.order)))
        return columns.as_label(kind) if label else kind

    def pieces(self, kinds: Mapping[str, Kind]) -> Iterator[tuple[Piece, int]]:
        for k, table in enumerate(self.tables):
            with reading(table.label):
                table.require_unchanged()
                yield from self._pieces(table, {name: self._cells(name)[k] for name in kinds}, kinds)
                table.require_unchanged()

    def _pieces(
        self, table: Table, cells: Mapping[str, Cells], kinds: Mapping[str, Kind]
    ) -> Iterator[tuple[Piece, int]]:
        hints: dict[str, Hint] = {
            own.name: own.hint(kinds[name]) if table.spelled else "text"
            for name, own in cells.items()
            if own.table is table
        }
        summed = [name for name, own in cells.items() if kinds[name].name == "number" and own.table is table]
        totals = (
            Totals(table)
            if table.spelled and summed and self.options.totals and table not in self.checked
            else None
        )
        for chunk in table.chunks(hints):
            size, piece = len(chunk.lines), {}
            for name, own in cells.items():
                if own.table is not table:
                    piece[name] = own.convert(next(own.table.chunks({})), kinds[name]).new_from_index(0, size)
                else:
                    piece[name] = (
                        own.convert(chunk, kinds[name]) if table.spelled else chunk.columns[own.name]
                    )
                if kinds[name].name == "number":  # as plain float64, so that later steps copy nothing
                    piece[name] = piece[name].rechunk()
            if totals:
                totals.see(chunk, {name: columns.numbers(piece[name], name, NUMBER) for name in summed})
            yield piece, size
        if totals:
            totals.finish()
            self.checked.add(table)

    def notes(self, kinds: Mapping[str, Kind]) -> list[str]:
        found = [note for table in self.tables for note in table.notes]
        for name in kinds:
            for cells in self._cells(name):
                found += list(cells.notes)[:1]
                if cells.name != name:
                    found.append(f"{name} is the column {cells.name!r}.")
        return list({note.split(" is written like")[0]: note for note in found[::-1]}.values())[::-1]


class _Folder(Table):
    """The values that a file's folders give, as a table of one row."""

    def __init__(self, place: Place, options: Options) -> None:
        super().__init__(place.path, place.label, options)
        self.content = Chunk({name: pl.Series([value]) for name, value in place.constants.items()}, [1])

    def chunks(self, wanted: Mapping[str, Hint]) -> Iterator[Chunk]:
        return iter([self.content])


def _stored_kind(table: Any, name: str) -> Kind | None:
    if hasattr(table, "sample"):
        column = table.sample(name)
    else:
        column = next((chunk.columns[name] for chunk in table.chunks({name: "text"})), pl.Series())
    return None if column.dtype == pl.Null else columns.kind_of(column, name)


def _many(value: Any, kind: type) -> tuple[Any, ...]:
    return tuple(map(kind, [value] if isinstance(value, str) or not isinstance(value, Iterable) else value))


def files(paths: Any, options: Options | None = None) -> Files:
    """The source for a path or a list of them, with the options checked."""
    options = options or Options()
    separator = {"\\t": "\t", "tab": "\t", "whitespace": " ", r"\s+": " "}.get(
        options.separator or "", options.separator
    )
    if separator is not None and (
        not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'
    ):
        raise LinmodError(f"separator must be one character, or ' ' for any white space, not {separator!r}.")
    require_choice("decimal", options.decimal, (None, ".", ","))
    try:
        encoding = options.encoding and codecs.lookup(options.encoding).name
        "a".encode(encoding or "ascii")
        if min(skip := _many(options.skip, int), default=1) < 1:
            raise ValueError("lines count from 1")
    except (LookupError, TypeError, ValueError) as error:
        raise LinmodError(
            f"encoding must name a text encoding, and skip must list line numbers: {error}."
        ) from None
    missing = None if options.missing is None else _many(options.missing, str)
    options = replace(
        options,
        separator=separator,
        encoding=encoding,
        skip=skip,
        missing=missing,
        text=_many(options.text, str),
    )
    return Files(places_of(paths if isinstance(paths, list | tuple) else [paths]), options)
