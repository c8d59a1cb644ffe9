"""The fast way through a run of text. Polars pads short rows and misreads stray quotes, so its
result counts only if the run is shown to be regular."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import polars as pl

from linmod.core.wide import Array
from linmod.sources.files.table import Hint

_TYPES = {"float": pl.Float64, "int": pl.Int64, "text": pl.String}


def read_regular(run: bytes, separator: str, width: int, wanted: Mapping[int, Hint]) -> pl.DataFrame | None:
    """The wanted columns, named by their positions: as hinted, else as text. None if the run is not regular."""
    if separator == " " and b'"' not in run:
        run, separator = _tabbed(run), "\t"
    if separator == " " or not separator.isascii() or width < 2:
        return None
    codes = np.frombuffer(run, np.uint8)
    quotes = np.flatnonzero(codes == ord('"')) if b'"' in run else None
    if quotes is not None and not _tidy_quotes(codes, quotes, ord(separator)):
        return None
    used = sorted({*wanted, width - 1})
    for hints in (wanted, {}):
        types = {j: _TYPES[hint] for j, hint in hints.items()}
        try:
            frame = pl.read_csv(
                run,
                has_header=False,
                separator=separator,
                quote_char=None if quotes is None else '"',
                schema={str(j): types.get(j, pl.String) for j in range(width)},
                columns=None if len(used) == width else used,
                null_values={str(j): "NA" for j, kind in types.items() if kind != pl.String}
                if b"N" in run
                else None,
            )
        except pl.exceptions.PolarsError:
            continue
        complete = not frame[str(width - 1)].null_count()
        if quotes is None and complete and len(used) == width:  # Polars refuses long rows itself
            break
        if not _rectangular(codes, quotes, ord(separator), frame.height, width, complete):
            return None
        break
    else:
        return None
    if not complete and (separator * (width - 1)).encode() in run:  # perhaps a blank row
        return None
    return frame


def _tabbed(run: bytes) -> bytes:
    lines = pl.Series([run.decode()]).str.split("\n").explode().str.strip_chars()
    return lines.str.replace_all(r"[ \t]+", "\t").str.join("\n").item().encode()


def _tidy_quotes(codes: Array, quotes: Array, separator: int) -> bool:
    """Whether quotes only wrap whole cells, or double inside them. The run ends with a newline."""
    edges = [separator, ord("\n"), ord("\r"), ord('"')]
    return not len(quotes) % 2 and bool(
        np.isin(codes[quotes[::2] - 1], edges).all() and np.isin(codes[quotes[1::2] + 1], edges).all()
    )


def _rectangular(
    codes: Array, quotes: Array | None, separator: int, height: int, width: int, complete: bool
) -> bool:
    """Whether the run is `height` lines of `width` cells. If no row is short, a count settles it."""
    if quotes is None and complete:
        return np.count_nonzero(codes == separator) == height * (width - 1)
    marks, ends = np.flatnonzero(codes == separator), np.flatnonzero(codes == ord("\n"))
    if quotes is not None:
        marks = marks[np.searchsorted(quotes, marks) % 2 == 0]
    return len(ends) == height and np.array_equal(
        np.searchsorted(marks, ends), np.arange(1, height + 1) * (width - 1)
    )
