"""Tables as the command prints them."""

import json
import sys
from collections.abc import Sequence
from math import isfinite
from typing import Any

import polars as pl

from linmod.edges.grid import Grid, plain
from linmod.edges.page import Bullets, Page

_RUNNABLE = r"^(\s*[=+\-@]|[\t\r])"  # how a cell starts that a spreadsheet would take for a formula
_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def csv_of(frame: pl.DataFrame, header: bool = True) -> str:
    """CSV in which text that a spreadsheet would run starts with an apostrophe."""

    def defused(text: pl.Series) -> pl.Series:
        runs = text.str.contains(_RUNNABLE) & ~text.str.contains(_NUMBER)
        return ("'" + text).zip_with(runs, text).alias(text.name) if runs.any() else text

    columns = (c.cast(pl.String) if c.dtype in (pl.Enum, pl.Categorical) else c for c in frame)
    frame = pl.DataFrame([defused(c) if c.dtype == pl.String else c for c in columns])
    frame.columns = defused(pl.Series(frame.columns)).to_list()
    return frame.write_csv(include_header=header)


def _defined(value: Any) -> Any:
    if isinstance(value, pl.DataFrame):
        value = value.to_dicts()
    if isinstance(value, dict):
        return {key: _defined(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_defined(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value


def json_of(value: Any) -> str:
    """JSON with null for undefined numbers."""
    return json.dumps(_defined(value), indent=2, ensure_ascii=False, default=str)


def page_of(frame: pl.DataFrame, *before: Any, notes: Sequence[str] = ()) -> Page:
    return Page([*before, Grid.of(frame.to_dict(as_series=False)), Bullets(notes)])


def show(form: str, page: Page, frame: pl.DataFrame, record: Any, notes: Sequence[str] = ()) -> None:
    """Print a result as its page, its table or its record. CSV has no room for notes, so they go to stderr."""
    if form == "csv":
        sys.stdout.write(csv_of(frame))
        for note in notes:
            print(f"linmod: {plain(note)}", file=sys.stderr)
    else:
        print(json_of(record) if form == "json" else getattr(page, f"to_{form}")())
