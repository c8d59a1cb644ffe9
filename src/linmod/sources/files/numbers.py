"""Numbers as people write them."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

_NO_NUMBER = "na n/a n.a. n.a n.d. nan nat null none nil missing . .. ... - -- --- \u2013 \u2014 ? \\n <na> (null) (blank)"
_ERRORS = "#n/a #na #nv #null! #div/0! #value! #num! #ref!"
MISSING = frozenset(["", *_NO_NUMBER.split(), *_ERRORS.split()])
MISSING_LEVELS = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", "\\N"])

_SPACE = " \0\t\r\n\u00a0\u2009\u202f\u200b\ufeff\u200e\u200f"
_UNIT = r"(?:R|US|AU?|CA?|NZ|HK)?\p{Sc}|%|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|SEK|NOK|DKK|kr\.?|zł|Kč|Rs\.?|Tk"
_DIGITS = {chr(zero + k): str(k) for zero in (0x660, 0x6F0, 0x966, 0x9E6) for k in range(10)}
NARROW = {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # from full-width forms
_LETTERS = {
    **_DIGITS,
    **NARROW,
    "\u2212": "-",
    "\u2013": "-",
    "\u2019": "'",
    **dict.fromkeys("\u00a0\u2009\u202f", " "),
}


class Spelled(NamedTuple):
    """Cells taken apart. `digits` is null where a cell is no number under any convention."""

    negative: pl.Series
    digits: pl.Series
    unit: pl.Series


def stripped(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(_SPACE)


def is_missing(cells: pl.Series, spellings: Collection[str] = MISSING) -> pl.Series:
    """For stripped cells."""
    return cells.str.to_lowercase().is_in(list(spellings)).fill_null(True)


def take_apart(cells: pl.Series) -> Spelled:
    cells = cells.str.replace_many(_LETTERS).str.replace(r"""^'|^="(.*)"$""", "$1")
    unit = cells.str.extract(f"({_UNIT})")
    bare = cells.str.replace(f" ?(?:{_UNIT}) ?", "")
    # Accounts show a negative amount in parentheses, or with the minus after it.
    bare = bare.str.replace(r"^\((\d.*)\)$|^(\d.*)-$", "-$1$2")
    digits = bare.str.extract(r"^[-+]? ?([.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?)$")
    return Spelled(bare.str.starts_with("-"), digits, unit)


def follows(digits: pl.Series, decimal: str) -> pl.Series:
    """Which cells are numbers with this decimal mark. Thousands come in threes, or India's twos."""
    marks = [rf"\{mark}" if mark == "." else mark for mark in ".,' " if mark != decimal]
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{m}\d{{3}})+|[1-9]\d?(?:{m}\d\d)+{m}\d{{3}}" for m in marks)
    return digits.str.contains(
        rf"^(?:(?:{grouped})(?:[{decimal}]\d*)?|\d*(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?)$"
    ).fill_null(False)


def values(spelled: Spelled, decimal: str) -> pl.Series:
    """Null where a cell is no number with this decimal mark."""
    plain = spelled.digits.str.replace_all(f"[{'.,'.replace(decimal, '')}' ]", "").str.replace(
        ",", ".", literal=True
    )
    sizes = plain.cast(pl.Float64, strict=False).set(~follows(spelled.digits, decimal), None)
    return sizes * (1 - 2 * spelled.negative.cast(pl.Float64))


def decimal_mark(cells: pl.Series) -> str | None:
    """The mark that most of these cells demand: 1.5 and 1,234,567 do, while 1.234 and 1,234 do not."""
    marked = cells.filter(cells.str.contains("[.,]"))
    if marked.is_empty():
        return None
    if (
        not marked.str.contains(",", literal=True).any()
        and marked.head(50).str.contains(r"^\s*-?\d*\.(\d\d?|\d{4,})$").mean() == 1
    ):
        return "."
    digits, unit = take_apart(stripped(marked))[1:]
    dot, comma = follows(digits, "."), follows(digits, ",")
    lead = int((dot & ~comma).sum()) - int((comma & ~dot).sum())
    return "." if lead > 0 or (not lead and unit.is_in(["$", "£", "₹"]).any()) else "," if lead else None
