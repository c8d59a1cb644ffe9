"""What one file offers, whatever its format."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import polars as pl

from linmod.core.wide import Array
from linmod.errors import LinmodError

Hint = Literal["float", "int", "text"]  # what a reader may try first; it can always give text instead


@dataclass(frozen=True)
class Options:
    """How to read, where the defaults must ask. See `linmod.read`."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    date_format: str | None = None
    missing: tuple[str, ...] | None = None
    text: tuple[str, ...] = ()
    skip: tuple[int, ...] = ()
    totals: bool = True
    every_row: bool = False  # keep rows of empty cells, so that results line up with the input


@dataclass
class Chunk:
    columns: dict[str, pl.Series]
    lines: Sequence[int]  # each row's number in its file
    typed: dict[str, Array] = field(default_factory=dict)  # in a workbook, which cells were not text
    marked: dict[int, str] = field(default_factory=dict)  # rows with a word such as "Total"


def folded(name: str) -> str:
    """A name without its case, spacing and Unicode form."""
    return re.sub(r"[\s_\ufeff\u200b]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


class Table:
    """One file. If `spelled`, its cells are text as people type it; otherwise its columns have types."""

    names: list[str]
    spelled = True
    unit = "line"
    size: int | None = None  # rows, or an estimate
    separator = ","

    def __init__(self, path: str, label: str, options: Options) -> None:
        self.path, self.label, self.options = path, label, options
        self.stamp = self._stamp()
        self.notes: dict[str, None] = {}

    def _stamp(self) -> Any:
        found = os.stat(self.path)
        return found.st_size, found.st_mtime_ns

    def require_unchanged(self) -> None:
        if self._stamp() != self.stamp:
            raise LinmodError(f"{self.label} has changed since it was first read. Fit the model again.")

    def chunks(self, wanted: Mapping[str, Hint]) -> Iterator[Chunk]:
        raise NotImplementedError

    def head(self) -> Chunk | None:
        """The first rows of every column, if they are at hand."""
        return None

    @cached_property
    def has_commas(self) -> bool:
        """Whether a cell in the first rows holds a comma."""
        columns = list(head.columns.values()) if (head := self.head()) else []
        return bool(columns) and bool(pl.concat(columns).str.contains(",", literal=True).any())

    def note(self, words: str) -> None:
        self.notes[words] = None

    def refusal(self, line: int, words: str) -> LinmodError:
        return LinmodError(f"{self.label}, {self.unit} {line}: {words}")


def matching(name: str, names: Iterable[str]) -> list[str]:
    """The names equal to this one or, failing that, those that differ only in case and spacing."""
    return [own for own in names if own == name] or [own for own in names if folded(own) == folded(name)]


def text_series(cells: Iterable[str | None]) -> pl.Series:
    return pl.Series(list(cells), dtype=pl.String)
