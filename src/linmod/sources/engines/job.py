"""What the engines share: a pass as a job that runs on each partition."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

from linmod.core.threads import serial, tree_merge
from linmod.errors import LinmodError
from linmod.formula.values import Kind
from linmod.sources.base import Batch, Piece, Request, Source, skipping_none
from linmod.sources.frames import Frame

T = TypeVar("T")

FAN_IN = 16  # summaries merged by one task


class _Partition(Source):
    def __init__(self, frames: Iterable[Any], number: int, start: int) -> None:
        self.frames, self.number, self.start = frames, number, start

    def pieces(self, kinds: Mapping[str, Kind]) -> Iterator[tuple[Piece, int]]:
        for frame in filter(None, map(Frame.of, self.frames)):
            yield from frame.pieces(kinds)

    def row_name(self, position: int) -> str:
        return f"row {position - self.start} of partition {self.number} (counting from 0)"

    def batches(self, request: Request) -> Iterator[Batch]:
        return (replace(batch, start=batch.start + self.start) for batch in super().batches(request))


@dataclass(frozen=True)
class Job:
    """A pass, as it travels. The engine has the cores busy, so each task keeps to one thread."""

    request: Request
    work: Callable[[Batch], Any]
    merge: Callable[[Any, Any], Any]
    starts: Mapping[int, int]

    def run(self, frames: Iterable[Any], number: int) -> Any:
        with serial():
            try:
                return _Partition(frames, number, self.starts.get(number, 0)).reduce(
                    self.request, self.work, self.merge
                )
            except LinmodError as error:  # returned, since an engine would bury it in an error of its own
                return error

    def join(self, *results: Any) -> Any:
        try:
            return tree_merge(skipping_none(self.merge), [None, *map(_raised, results)])
        except LinmodError as error:
            return error


def _raised(result: Any) -> Any:
    if isinstance(result, LinmodError):
        raise result
    return result


class Distributed(Source):
    schema: Frame

    def _compute(self, job: Job) -> Any:
        raise NotImplementedError

    def _sizes(self) -> dict[int, int]:
        raise NotImplementedError

    @cached_property
    def _starts(self) -> dict[int, int]:
        """Counting rows is a job of its own, so it waits for a pass that needs positions."""
        sizes = dict(sorted(self._sizes().items()))
        return dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))

    def _used(self, request: Request) -> list[str]:
        return list(dict.fromkeys(map(self.require, request.kinds))) or [self.names[0]]

    def kind(self, name: str, label: bool = False) -> Kind:
        return self.schema.kind(name, label)

    def reduce(
        self, request: Request, work: Callable[[Batch], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        return _raised(self._compute(Job(request, work, merge, self._starts if request.positioned else {})))

    def map(self, request: Request, work: Callable[[Batch], T]) -> Iterator[T]:
        """This brings every batch's result to the caller, as residuals and `augment` must."""
        return iter(self.reduce(request, lambda batch: [work(batch)], list.__add__) or ())


def on_frame(request: Request, work: Callable[[Batch], Piece], data: Any) -> Any:
    frame = Frame.of(data)
    assert frame is not None
    with serial():
        return frame.per_row(request, work)
