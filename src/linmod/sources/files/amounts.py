"""A column of numbers in a file: its decimal mark and its unit."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from linmod.errors import listing
from linmod.formula.syntax import quoted
from linmod.formula.values import label_of
from linmod.sources.files import numbers
from linmod.sources.files.table import Chunk, text_series

if TYPE_CHECKING:
    from linmod.sources.files.cells import Cells


class Amounts:
    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.table = cells.table
        self.name = cells.name
        self.options = cells.options
        self.units: set[str] = set()

    @cached_property
    def decimal(self) -> str | None:
        """From the column's first cells, else the other columns', else the separator, else all its cells."""
        head, table = self.table.head(), self.table
        if self.options.decimal or head is None:
            return self.options.decimal or "."
        own = self.cells.typed_in(head)
        if mark := numbers.decimal_mark(own):
            return mark
        others = {numbers.decimal_mark(cells.head(200)) for cells in self._neighbours(head)} - {None}
        commas, dots = (own.str.contains(mark, literal=True).any() for mark in ",.")
        if len(others) == 1 and not (table.separator == ";" and others == {"."} and commas):
            return others.pop()
        if not commas and (table.separator == "," or (dots and table.separator != ";")):
            if dots and table.separator != ",":
                self.cells.note(
                    f"The dots in {self.name} are read as decimal marks; decimal=',' makes them thousands."
                )
            return "."
        scans = (
            cells.typed_in(chunk)
            for cells in (self.cells, *self.cells.siblings)
            if cells.table.spelled
            for chunk in cells.scan()
        )
        return next(filter(None, map(numbers.decimal_mark, scans)), None)

    def _neighbours(self, head: Chunk) -> Iterator[pl.Series]:
        for name, cells in list(head.columns.items())[:50]:
            yield cells.filter(~head.typed[name]) if head.typed else cells

    @cached_property
    def _is_machine_written(self) -> bool:
        """Whether a cell that parses as it stands needs no closer look."""
        usual = self.options.missing is None and self.table.separator == "," and self.options.decimal != ","
        return usual and self.cells.is_plain and (not self.table.has_commas or self.decimal == ".")

    def read(self, chunk: Chunk, strict: bool = True) -> pl.Series:
        raw = chunk.columns[self.name]
        if not chunk.typed and self._is_machine_written:
            result = raw.cast(pl.Float64, strict=False)
            if result.null_count() == raw.null_count():
                return result
        cells = numbers.stripped(raw)
        cells = cells.set(numbers.is_missing(cells, self.cells.no_number), None)
        typed = pl.Series(chunk.typed[self.name]) if chunk.typed else pl.repeat(False, len(cells), eager=True)
        marked = (cells.str.contains("[.,]") & ~typed).fill_null(False)
        decimal = self.decimal if marked.any() else "."
        result = cells.cast(pl.Float64, strict=False)
        if decimal != ".":
            simple = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            result = simple.set(cells.str.contains(".", literal=True).fill_null(False), None).zip_with(
                marked, result
            )
        unread = (result.is_null() & cells.is_not_null()).arg_true()
        spelled = numbers.take_apart(cells.gather(unread))
        if decimal is None and (unclear := marked & numbers.take_apart(cells).digits.is_not_null()).any():
            row = int(unclear.arg_true()[0])
            raise self.table.refusal(
                chunk.lines[row],
                f"the mark in {cells[row]!r}, in the column {self.name!r}, could be a decimal mark or separate thousands. "
                "Name the decimal mark with decimal='.' or decimal=',' (--decimal).",
            )
        result = result.scatter(unread, numbers.values(spelled, decimal or ".")) if len(unread) else result
        if strict and (bad := result.is_null() & cells.is_not_null()).any():
            fix = (
                "read it as missing with missing={value} (--missing), "
                + f"or make the column a factor with C({quoted(self.name)})"
            )
            if numbers.take_apart(cells.filter(bad).head(1)).digits[0] is not None:
                raise self.cells.refusal(
                    chunk,
                    bad,
                    f"a number with the decimal mark {decimal!r}",
                    "name the mark with decimal= (--decimal)",
                )
            raise self.cells.refusal(chunk, bad, "a number", fix)
        if len(unread) and strict:
            self._check_units(chunk, unread, spelled, result)
            self.cells.note(
                f"{self.name} is written like {cells[unread[0]]!r}, which is read as {label_of(result[unread[0]])}."
            )
        elif decimal == "," and marked.any():
            self.cells.note(f"{self.name} has decimal commas.")
        codes = text_series(self.options.missing or ()).cast(pl.Float64, strict=False).drop_nulls()
        return result.set(result.is_in(codes.to_list()).fill_null(False), None) if len(codes) else result

    def _check_units(
        self, chunk: Chunk, rows: pl.Series, spelled: numbers.Spelled, result: pl.Series
    ) -> None:
        """Signs are dropped without rescaling, which is safe only if the column has one unit."""
        self.units |= set(spelled.unit.drop_nulls().unique())
        bare = result.clone().scatter(rows.filter(spelled.unit.is_not_null()), None).abs()
        shares = (
            "%" in self.units
            and bool((bare > 0).any())
            and bool((bare <= 1).all())
            and bool((result.abs() > 1).any())
        )
        if len(self.units) > 1 or shares:
            row = int(
                (bare > 0).arg_true()[0]
                if shares
                else rows[int((spelled.unit != spelled.unit.drop_nulls()[0]).arg_max() or 0)]
            )
            mixed = (
                "percentages with what may be shares"
                if shares
                else f"the units {listing(sorted(self.units))}"
            )
            found = chunk.columns[self.name][row]
            raise self.table.refusal(
                chunk.lines[row],
                f"the column {self.name!r} mixes {mixed} ({found!r}). Convert it to one unit.",
            )
