"""One column of one file: from cells of text to values, or to a refusal that names the cell."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from linmod.errors import LinmodError
from linmod.formula.values import BOOLEAN, DATE, NUMBER, TEXT, Kind, label_of
from linmod.sources.columns import factorize
from linmod.sources.files import dates, numbers
from linmod.sources.files.amounts import Amounts
from linmod.sources.files.rows import SKIP_HINT
from linmod.sources.files.table import Chunk, Hint, Table, folded, text_series

_JUDGED = 200  # cells from which a column's kind is decided
_EVENED = str.maketrans({**numbers.NARROW, **dict.fromkeys("\0\u200b\u200e\u200f\ufeff", "")})
_TRUTH = {"true": True, "false": False}


class Cells:
    """What a column's spelling turns out to be is settled once, when it first matters."""

    def __init__(self, table: Table, name: str, siblings: Sequence[Cells]) -> None:
        """`siblings` are the same column in all the files, this one included."""
        self.table = table
        self.name = name
        self.siblings = siblings
        self.options = table.options
        self.notes: dict[str, None] = {}
        own = self.options.missing
        self.no_level = frozenset(own) if own and "" in own else numbers.MISSING_LEVELS.union(own or ())
        self.no_number = numbers.MISSING | {word.lower() for word in own or ()}
        self.amounts = Amounts(self)

    def note(self, words: str) -> None:
        self.notes[words] = None

    def typed_in(self, chunk: Chunk) -> pl.Series:
        """The cells that a person typed as text, stripped."""
        cells = numbers.stripped(chunk.columns[self.name])
        return cells.filter(~chunk.typed[self.name]) if chunk.typed else cells

    def scan(self) -> Iterator[Chunk]:
        if head := self.table.head():
            yield head
        yield from self.table.chunks({self.name: "text"})

    @cached_property
    def first_values(self) -> list[str]:
        for chunk in self.scan():
            cells = chunk.columns[self.name].drop_nulls()
            cells = (
                cells
                if len(cells) <= _JUDGED
                else cells.filter(~numbers.is_missing(numbers.stripped(cells), self.no_number))
            )
            if found := [
                text for cell in cells.head(_JUDGED) if (text := cell.strip()).lower() not in self.no_number
            ]:
                return found
        return []

    @cached_property
    def is_plain(self) -> bool:
        """Whether the first values are numbers as a program writes them."""
        return (
            not re.search(r"[^-+.\deE\n]", "\n".join(self.first_values))
            and not text_series(self.first_values).cast(pl.Float64, strict=False).null_count()
        )

    @cached_property
    def kind(self) -> Kind | None:
        """What most of the first values are; None if there are none. The others will be refused."""
        values = self.first_values
        if folded(self.name) in map(folded, self.options.text):
            return TEXT
        if not values:
            return None
        form = self.options.date_format
        if form and dates.in_format(values[0], form):
            return DATE
        if self.is_plain:
            return NUMBER
        if all(text.lower() in _TRUTH for text in values):
            return BOOLEAN
        if sum(map(dates.looks_like_date, values[:40])) > len(values[:40]) / 2:
            return DATE
        numeric = [text for text in values if re.search(r"\d", text)]
        if numeric:
            digits = numbers.take_apart(text_series(numeric)).digits
            numeric = (
                text_series(numeric)
                .filter(numbers.follows(digits, ".") | numbers.follows(digits, ","))
                .to_list()
            )
        return NUMBER if len(numeric) >= len(values) / 2 or len(set(numeric)) > len(set(values)) / 2 else TEXT

    def hint(self, kind: Kind) -> Hint:
        """What a fast reader may safely try."""
        if kind.name not in ("number", "code") or self.options.missing is not None or not self.is_plain:
            return "text"
        whole = all(re.fullmatch(r"-?[1-9]\d{0,17}|0", text) for text in self.first_values)
        if kind.name == "code":
            return "int" if whole and self.kind != TEXT else "text"
        if whole and self.options.decimal != "." and (self.table.separator != "," or self.options.decimal):
            return "int"  # a later mark has yet to be judged
        return "float" if whole or self.amounts.decimal == "." else "text"

    def convert(self, chunk: Chunk, kind: Kind) -> pl.Series:
        cells = chunk.columns[self.name]
        if cells.dtype != pl.String:
            return cells
        if kind.name == "code":
            return self._codes(chunk)
        if kind.name == "text":
            return self._levels(cells)
        return {"number": self.amounts.read, "date": self._dates, "boolean": self._booleans}[kind.name](chunk)

    def refusal(self, chunk: Chunk, bad: pl.Series, wanted: str, fix: str) -> LinmodError:
        row = int(bad.arg_true()[0])
        value, line = chunk.columns[self.name][row].strip(), chunk.lines[row]
        skip = SKIP_HINT.format(line=line)
        if folded(value) == folded(self.name):
            return self.table.refusal(line, f"the header is repeated here ({value!r}). {skip}")
        if row in chunk.marked:
            return self.table.refusal(
                line, f"this looks like a row of totals ({chunk.marked[row]!r}). {skip}"
            )
        fix = fix.replace("{value}", repr(value[:60]))
        said = f"{value[:60]!r} in the column {self.name!r} is not {wanted}. Correct it, or {fix}."
        first = self.table.head()
        return self.table.refusal(
            line, said + (f" If this is a row of units: {skip}" if first and line in first.lines[:1] else "")
        )

    def _booleans(self, chunk: Chunk) -> pl.Series:
        cells = numbers.stripped(chunk.columns[self.name]).str.to_lowercase()
        result = cells.replace_strict(_TRUTH | {"1": True, "0": False}, default=None, return_dtype=pl.Boolean)
        if (bad := result.is_null() & ~numbers.is_missing(cells, self.no_number)).any():
            raise self.refusal(
                chunk, bad, "True or False", f"read the column as text with text={self.name!r} (--text)"
            )
        return result

    @cached_property
    def date_orders(self) -> list[str]:
        """The orders that every date in every file allows."""
        if self is not (first := next(cells for cells in self.siblings if cells.table.spelled)):
            return first.date_orders
        orders = list(dates.ORDERS)
        spelled = (own for own in self.siblings if own.table.spelled)
        for cells in (own.typed_in(chunk) for own in spelled for chunk in own.scan()):
            orders = dates.possible_orders(cells.drop_nulls().unique(maintain_order=True), orders)
            if len(orders) == 1:
                break
        return orders

    def _dates(self, chunk: Chunk) -> pl.Series:
        cells, form = numbers.stripped(chunk.columns[self.name]), self.options.date_format
        cells = cells.set(numbers.is_missing(cells, self.no_number), None)
        if not form and (result := dates.iso(cells)) is not None:
            return result
        texts, moments = cells.drop_nulls().unique(maintain_order=True), []
        for text in texts:
            readings = {dates.in_format(text, form)} - {None} if form else set()
            readings = readings or {dates.parse(text, order) for order in dates.ORDERS}
            if len(readings) > 1:
                dotted = re.match(r"\d+\.", text)  # day first, unless another date shows otherwise
                orders = self.date_orders[: 1 if dotted else None]
                readings = {None} if form else {dates.parse(text, order) for order in orders}
                self.note(f"The dates in {self.name} are read with the {orders[0]}.")
            if len(readings) > 1:
                ways = " or the ".join(self.date_orders)
                raise self.table.refusal(
                    chunk.lines[int((cells == text).arg_true()[0])],
                    f"{text!r} in the column {self.name!r} could have the {ways}. "
                    f"Say which with date_format (--date-format), as in {dates.ORDERS[self.date_orders[0]]!r}.",
                )
            moments.append(readings.pop())
        result = cells.replace_strict(texts, pl.Series(moments, dtype=pl.Datetime("us")), default=None)
        if (bad := result.is_null() & cells.is_not_null()).any():
            raise self.refusal(
                chunk,
                bad,
                "a date with one clear reading",
                "use date_format= (--date-format) or missing={value}",
            )
        return result

    def _levels(self, cells: pl.Series, no_level: Any = None) -> pl.Series:
        codes, found = factorize(cells)
        before = pl.Series(found, dtype=pl.String)
        after = before
        if before.str.contains(r"^\s|\s$|\s\s|[^ -~]").any():
            after = text_series(
                " ".join(unicodedata.normalize("NFC", text.translate(_EVENED)).split()) for text in before
            )
        if (after != before).any():
            self.note(f"Stray spaces or Unicode forms in the levels of {self.name} were evened out.")
        absent = after.is_in(list(self.no_level)) if no_level is None else numbers.is_missing(after, no_level)
        if {"", "NA"}.isdisjoint(self.options.missing or ()) and "NA" in after and self._has_country_codes():
            raise LinmodError(
                f"{self.table.label}: 'NA' in the column {self.name!r} could be missing, or a code like its other values. "
                "Say which with missing='NA' or missing='' (--missing)."
            )
        if not absent.any() and after is before:
            return cells
        return after.set(absent, None).extend_constant(None, 1).gather(np.where(codes < 0, len(after), codes))

    def _has_country_codes(self) -> bool:
        return len(set(self.first_values)) > 1 and all(
            re.fullmatch("[A-Z]{2}|APAC|EMEA|LATAM", text) for text in self.first_values
        )

    def _codes(self, chunk: Chunk) -> pl.Series:
        """A label keeps its digits, however many; but a number or a date is one label however it is spelled."""
        if self.kind in (DATE, BOOLEAN):
            return self.convert(chunk, self.kind)
        no_label = self.no_number - {"none", "nil"} if self.kind == NUMBER else None
        cells = self._levels(chunk.columns[self.name], no_label)
        if self.kind != NUMBER:
            return cells
        if (spelled := ~cells.str.contains(r"^(-?\d+|.*[A-Za-z].*)$").fill_null(True)).any():
            found = (
                pl.DataFrame({"text": cells, "value": self.amounts.read(chunk, strict=False)})
                .filter(spelled)
                .drop_nulls()
                .unique()
            )
            twins = found.filter(pl.col("value").is_duplicated() & (pl.col("value") % 1 != 0))
            if (text := twins["text"].max()) is not None:
                raise self.table.refusal(
                    chunk.lines[int((cells == text).arg_true()[0])],
                    f"{text!r} in the column {self.name!r} is the same number as another label. "
                    f"To keep them apart, pass text={self.name!r} (--text).",
                )
            cells = cells.replace(found["text"], text_series(map(label_of, found["value"])))
            if cells.str.contains(r"^-?(0|[1-9]\d{0,14})(\.\d+)?$").all():
                return cells.cast(pl.Float64)
        whole = cells.cast(pl.Int64, strict=False)
        return whole if whole.cast(pl.String).equals(cells) else cells
