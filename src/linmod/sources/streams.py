"""Rows that come a frame at a time: from a function, or from a lazy Polars query."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from linmod.errors import LinmodError
from linmod.formula.values import NUMBER, Kind
from linmod.sources.base import Piece, Source
from linmod.sources.columns import as_label, missing
from linmod.sources.forks import require_polars_threads
from linmod.sources.frames import Frame

_LAZY_ROWS = 2**17


class Stream(Source):
    """A function that returns a fresh iterator of frames."""

    def __init__(self, start: Callable[[], Iterable[Any]]) -> None:
        self.start = start
        self.latest: Any = None
        first = next((frame for frame in self._frames() if frame.size), None)
        if first is None:
            raise LinmodError("The function gave no rows. It must return a fresh iterator at each call.")
        self.names, self.pandas = list(first.names), first.pandas
        self.first: Frame | None = first

    def _frames(self) -> Iterator[Frame]:
        made = self.start()
        if not isinstance(made, Iterable) or hasattr(made, "columns") or isinstance(made, Mapping):
            raise LinmodError(f"The function must return an iterator of frames, not {type(made).__name__}.")
        if isinstance(made, Iterator) and made is self.latest:
            raise LinmodError(
                "The function gave the same iterator again. It must return a fresh one at each call."
            )
        self.latest = made if isinstance(made, Iterator) else None
        for item in made:
            if (frame := Frame.of(item)) is None:
                raise LinmodError(f"The function must yield frames, not {type(item).__name__}.")
            yield frame

    def kind(self, name: str, label: bool = False) -> Kind:
        """The kind in the first frame that has a value."""
        for frames in ([self.first] if self.first else [], self._frames()):
            for frame in (frame for frame in frames if frame.size):
                absent = missing(frame.column(name))
                if absent is None or not absent.all():
                    return frame.kind(name, label)
        return as_label(NUMBER) if label else NUMBER

    def pieces(self, kinds: Mapping[str, Kind]) -> Iterator[tuple[Piece, int]]:
        self.first = None
        for frame in self._frames():
            if frame.size:
                yield from frame.pieces(kinds)


class Lazy(Source):
    """A Polars query, run by its streaming engine with only the columns in use."""

    def __init__(self, query: pl.LazyFrame) -> None:
        self.query = query
        empty = pl.DataFrame(schema=query.collect_schema())
        self.schema, self.names = Frame(empty, empty.columns, 0), empty.columns

    def kind(self, name: str, label: bool = False) -> Kind:
        return self.schema.kind(name, label)

    def pieces(self, kinds: Mapping[str, Kind]) -> Iterator[tuple[Piece, int]]:
        require_polars_threads()
        wanted = [pl.nth(self.names.index(self.require(name))).alias(name) for name in kinds] or [pl.nth(0)]
        for frame in _to_the_end(self.query.select(wanted)):
            yield frame.to_dict(), frame.height


def _to_the_end(query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """After a panic, Polars' batches simply stop. So a marked row is put last, and must arrive."""
    schema = query.collect_schema()
    mark = max(schema, key=len) + "_"
    last = pl.DataFrame(schema=schema).clear(1).lazy()
    marked = pl.concat([part.with_columns(pl.lit(part is last).alias(mark)) for part in (query, last)])
    ended = False
    for frame in marked.collect_batches(chunk_size=_LAZY_ROWS):
        ended = bool(frame.height and frame[mark][-1])
        yield frame.head(frame.height - ended).drop(mark)
    if not ended:
        raise LinmodError("Polars stopped before the end of the lazy frame. A file behind it may be damaged.")
