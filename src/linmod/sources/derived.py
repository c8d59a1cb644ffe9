"""Sources made from others: some of the rows, or several sources in a row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from linmod.core.threads import tree_merge
from linmod.core.wide import Array
from linmod.formula.values import Kind
from linmod.sources.base import Batch, Request, Source, skipping_none
from linmod.sources.columns import take

T = TypeVar("T")


class Filtered(Source):
    """The rows that `choose` picks from each batch, by their positions or by the `extra` columns."""

    def __init__(
        self, whole: Source, choose: Callable[[Batch], Array], extra: Mapping[str, Kind] = {}
    ) -> None:
        self.whole, self.choose, self.extra = whole, choose, extra
        self.names, self.pandas, self.paths = whole.names, whole.pandas, whole.paths

    def kind(self, name: str, label: bool = False) -> Kind:
        return self.whole.kind(name, label)

    def _request(self, request: Request) -> Request:
        return request._replace(kinds={**self.extra, **request.kinds}, positioned=True)

    def map(self, request: Request, work: Callable[[Batch], T]) -> Iterator[T]:
        return self.whole.map(self._request(request), partial(_on_chosen, self.choose, work))

    def reduce(
        self, request: Request, work: Callable[[Batch], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        return self.whole.reduce(self._request(request), partial(_on_chosen, self.choose, work), merge)


def _on_chosen(choose: Callable[[Batch], Array], work: Callable[[Batch], T], batch: Batch) -> T:
    rows = choose(batch)
    if len(rows) < batch.size:
        batch = replace(
            batch, columns={name: take(c, rows) for name, c in batch.columns.items()}, size=len(rows)
        )
    return work(batch)


def without(whole: Source, positions: Array) -> Source:
    """The source less the rows at these positions."""
    gone = np.sort(positions)

    def others(batch: Batch) -> Array:
        low, high = np.searchsorted(gone, [batch.start, batch.start + batch.size])
        return np.delete(np.arange(batch.size), gone[low:high] - batch.start)

    return Filtered(whole, others)


class Chain(Source):
    """Sources one after another. The number of rows must be known for all but the last."""

    def __init__(self, earlier: Source, rows: int, later: Source) -> None:
        self.parts: list[Source] = [*earlier.parts, later] if isinstance(earlier, Chain) else [earlier, later]
        self.starts: list[int] = [*earlier.starts, rows] if isinstance(earlier, Chain) else [0, rows]
        self.names = earlier.names
        self.pandas = earlier.pandas
        self.paths = [*earlier.paths, *later.paths]

    def kind(self, name: str, label: bool = False) -> Kind:
        return self.parts[0].kind(name, label)

    def _shifted(self, work: Callable[[Batch], T]) -> Iterator[tuple[Source, Callable[[Batch], T]]]:
        return (
            (part, partial(_from, start, work)) for part, start in zip(self.parts, self.starts, strict=True)
        )

    def map(self, request: Request, work: Callable[[Batch], T]) -> Iterator[T]:
        return (result for part, own in self._shifted(work) for result in part.map(request, own))

    def reduce(
        self, request: Request, work: Callable[[Batch], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        return tree_merge(
            skipping_none(merge), (part.reduce(request, own, merge) for part, own in self._shifted(work))
        )


def _from(start: int, work: Callable[[Batch], T], batch: Batch) -> T:
    return work(
        replace(batch, start=batch.start + start, row_name=lambda position: batch.row_name(position - start))
    )
