"""JSON Lines: an object on each line. A value may be a number in one line and text in the next."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain

import polars as pl

from linmod.errors import LinmodError
from linmod.sources.files.decoding import Text
from linmod.sources.files.table import Chunk, Hint, Options, Table


class JsonLines(Table):
    def __init__(self, path: str, label: str, options: Options) -> None:
        super().__init__(path, label, options)
        self.text, names = Text(self), dict[str, None]()
        for line, run in self._runs():  # a key may first appear on any line
            names |= dict.fromkeys(self._read(line, run, None).columns)
        self.names = list(names)
        if not names:
            raise LinmodError(f"{label} is empty: it has no rows.")

    def _runs(self) -> Iterator[tuple[int, bytes]]:
        rest, line = b"", 1
        for block in chain(self.text.blocks(), [b"\n"]):
            run, newline, rest = (rest + block).removeprefix(b"\xef\xbb\xbf").rpartition(b"\n")
            if b"NaN" in run:  # not JSON, but Python writes it for a missing number
                run = re.sub(rb'("(?:[^"\\]|\\.)*+")|NaN', lambda found: found[1] or b"null", run)
            if run.strip():
                yield line, run
            line += run.count(b"\n") + len(newline)

    def _read(self, first: int, run: bytes, names: list[str] | None) -> pl.DataFrame:
        try:
            if names is None:
                return pl.DataFrame(
                    schema=dict.fromkeys(
                        pl.scan_ndjson(io.BytesIO(run), infer_schema_length=None).collect_schema()
                    )
                )
            return pl.read_ndjson(run, schema=dict.fromkeys(names, pl.String))
        except pl.exceptions.PolarsError:
            keys: dict[str, None] = {}
            for line, text in enumerate(run.split(b"\n"), first):
                try:
                    keys |= dict.fromkeys(json.loads(text or "{}", parse_constant=int).keys())
                except (ValueError, AttributeError, RecursionError):
                    shown = text[:60].decode(errors="ignore")
                    raise self.refusal(
                        line, f"{shown!r} is not a JSON object. JSON Lines has one on each line."
                    ) from None
            if names is None:  # only the types disagree
                return pl.DataFrame(schema=keys)
            raise

    def chunks(self, wanted: Mapping[str, Hint]) -> Iterator[Chunk]:
        for line, run in self._runs():
            frame = self._read(line, run, list(wanted) or self.names[:1])
            regular = frame.height == run.count(b"\n") + 1
            lines = (
                range(line, line + frame.height)
                if regular
                else [k for k, text in enumerate(run.split(b"\n"), line) if text.strip()]
            )
            yield Chunk(frame.to_dict(), lines)
