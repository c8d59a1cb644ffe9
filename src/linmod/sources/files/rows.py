"""Finding the table among rows of cells: its header, its footnotes and its totals."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from linmod.sources.files.table import folded

Row = Sequence[str]

SEARCHED_ROWS = 200  # in which the header is sought
SKIP_HINT = "Delete it, or leave it out with skip={line} (--skip {line})."

_TOTAL = re.compile(
    r"(?i)\s*(?:(?:grand|sub)[ -]?)?(?:totals?|totale|totaal|sum|summe|somme|gesamt|mean|average|avg|итого|合計|合计"
    r"|median|min|max|minimum|maximum|std|sd|stdev|standard deviation|count|all|overall)"
    r"(?:\W.{0,30})?\s*|.{1,40} (?:sub)?total\s*"
)
_REMARK = re.compile(r"(?i)\s*(?:[#*†©]|```|(?:sources?|notes?|quelle|exported|generated)\b|\(?\d+ rows?\b)")
_LETTER = re.compile(r"[^\W\d_]")
_folded = lru_cache(maxsize=2**14)(folded)


class Header(NamedTuple):
    """Candidates compare by their fields, in order."""

    found: int  # how many of the sought names it holds
    regular: bool  # whether the next rows are as wide
    several: bool
    preference: int
    words: int
    earliness: int

    @property
    def row(self) -> int:
        return -self.earliness


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def find_header(rows: Sequence[Row], sought: Collection[str], preference: int = 0) -> Header | None:
    """The row that best holds the sought names. That finds it where sniffing the shape alone fails."""
    wanted, best = set(map(folded, sought)), None
    filled = [i for i, row in enumerate(rows[:SEARCHED_ROWS]) if not is_blank(row)]
    for k, i in enumerate(filled):
        row = rows[i]
        following = [rows[j] for j in filled[k + 1 : k + 4]]
        words = [cell for cell in row if _LETTER.search(cell)]
        found = len(wanted.intersection(_folded(cell.lstrip("# ")) for cell in (words if k else row)))
        regular = all(
            len(row) - 1 <= len(other) <= len(row) + 1 and len(other) > len(row) // 2 for other in following
        )
        several = sum(bool(cell.strip()) for cell in row) > 1
        candidate = Header(found, regular, several, preference, len(words) if found else bool(words), -i)
        best = max(best or candidate, candidate)
        if found == len(wanted) > 1 and regular:
            break
    return best


def header_names(row: Row) -> list[str]:
    names = [" ".join(cell.replace("\ufeff", "").split()) for cell in row]
    return [
        re.sub(r"^# ", "", name) if len(name) > 2 and not j and " of " not in name else name
        for j, name in enumerate(names)
    ]


def footer_start(rows: Sequence[Row]) -> int:
    """Where the notes under a table begin: lone cells of words, set off by a blank row or plainly remarks."""
    start, width = len(rows), max(map(len, rows[-70:]), default=0)
    for i in range(len(rows) - 1, max(len(rows) - 50, -1), -1):
        cells = [cell for cell in rows[i] if cell.strip()]
        if not cells:
            start = min(start, i)
        elif _REMARK.match(cells[0]) and (len(cells) == 1 or len(rows[i]) < width):
            start = i
        elif not _LETTER.search(cells[0]) or (
            len(cells) > 1 and (" " not in cells[0].strip() or len(rows[i]) >= width)
        ):
            break
    return start


def total_word(row: Row) -> str | None:
    """The cell, if any, that calls this row a total."""
    return next(
        (cell.strip() for cell in row if len(cell) > 1 and cell[-1] > "9" and _TOTAL.fullmatch(cell)), None
    )


def marked_rows(rows: Sequence[Row]) -> dict[int, str]:
    suspects = re.compile(
        r"(?i)tota|sum|somme|gesamt|mean|av[eg]|итого|合|median|min|max|st?d|standard|count|all"
    )
    found = (
        (i, total_word([cell.strip(" :") for cell in row]))
        for i, row in enumerate(rows)
        if suspects.search("".join(row))
    )
    return {i: word for i, word in found if word}
