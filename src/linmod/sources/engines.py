"""Dask and Spark frames. Each partition is summarized where it lives, and only summaries travel."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

import polars as pl

from linmod.core.threads import serial, tree_merge
from linmod.errors import LinmodError
from linmod.formula.values import Kind
from linmod.sources.base import Batch, Piece, Request, Source, empty_batch, skipping_none, table
from linmod.sources.frames import Frame

T = TypeVar("T")

_FAN_IN = 16  # summaries merged by one task
_SPARK_ROWS = 2**17  # Spark's small batches are joined up to this many rows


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
class _Job:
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


class _Distributed(Source):
    schema: Frame

    def _compute(self, job: _Job) -> Any:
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
        return _raised(self._compute(_Job(request, work, merge, self._starts if request.positioned else {})))

    def map(self, request: Request, work: Callable[[Batch], T]) -> Iterator[T]:
        """This brings every batch's result to the caller, as residuals and `augment` must."""
        return iter(self.reduce(request, lambda batch: [work(batch)], list.__add__) or ())


def _on_frame(request: Request, work: Callable[[Batch], Piece], data: Any) -> Any:
    frame = Frame.of(data)
    assert frame is not None
    with serial():
        return frame.per_row(request, work)


class Dask(_Distributed):
    pandas = True

    def __init__(self, frame: Any) -> None:
        from dask.dataframe.utils import UNKNOWN_CATEGORIES, meta_nonempty

        sample = meta_nonempty(frame._meta)
        unknown = [
            n for n, kind in sample.dtypes.items() if UNKNOWN_CATEGORIES in getattr(kind, "categories", ())
        ]
        self.frame, self.schema = (
            frame,
            Frame(sample.astype(dict.fromkeys(unknown, str)), sample.columns, len(sample)),
        )
        self.names = list(self.schema.names)

    def _columns(self, request: Request) -> Any:
        return self.frame[[self.schema.keys[name] for name in self._used(request)]]

    def _sizes(self) -> dict[int, int]:
        import dask

        return dict(
            enumerate(dask.compute(*map(dask.delayed(len), self._columns(Request({}, 1)).to_delayed())))
        )

    def _compute(self, job: _Job) -> Any:
        from dask import delayed

        shared = delayed(job, traverse=False)
        tasks = [
            delayed(_Job.run)(shared, [part], k)
            for k, part in enumerate(self._columns(job.request).to_delayed())
        ]
        while len(tasks) > 1:
            tasks = [
                delayed(_Job.join)(shared, *tasks[k : k + _FAN_IN]) for k in range(0, len(tasks), _FAN_IN)
            ]
        return tasks[0].compute()

    def per_row(self, request: Request, work: Callable[[Batch], Piece]) -> Any:
        """A lazy Dask frame with the same index."""
        meta = table(work(empty_batch(request)), True).set_axis(self.frame._meta.index)
        return self._columns(request).map_partitions(lambda part: _on_frame(request, work, part), meta=meta)


class Spark(_Distributed):
    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, frame.columns
        self.schema = Frame(_SparkColumns(frame), self.names, 0)

    def _columns(self, names: Sequence[str]) -> Any:
        return self.frame.select(*("`" + name.replace("`", "``") + "`" for name in names))

    def _sizes(self) -> dict[int, int]:
        from pyspark.sql.functions import spark_partition_id

        return dict(self.frame.groupBy(spark_partition_id()).count().collect())

    def _compute(self, job: _Job) -> Any:
        from pyspark.sql.functions import expr

        schema = "part long, summary binary"
        summaries = self._columns(self._used(job.request)).mapInArrow(
            lambda batches: _summarize(job, batches), schema
        )
        merged = summaries.withColumn("family", expr(f"part div {_FAN_IN}")).groupBy("family")
        rows = merged.applyInArrow(lambda family: _merge_family(job, family), schema).collect()
        return job.join(*(pickle.loads(summary) for _, summary in sorted(rows)))

    def per_row(self, request: Request, work: Callable[[Batch], Piece]) -> Any:
        """A lazy Spark frame. Having no index, it keeps the input's columns in front."""
        from pyspark.sql.types import DoubleType, StringType, StructField, StructType

        made = table(work(empty_batch(request)), False).schema
        kept = [field for field in self.frame.schema.fields if field.name not in made]
        added = [
            StructField(name, StringType() if kind == pl.String else DoubleType())
            for name, kind in made.items()
        ]
        names = [field.name for field in kept]
        return self.frame.mapInArrow(
            lambda batches: _extend(request, work, names, batches), StructType(kept + added)
        )


@dataclass
class _SparkColumns:
    frame: Any

    def __getitem__(self, name: str) -> pl.Series:
        import pyarrow as pa
        from pyspark.sql.pandas.types import to_arrow_type

        return pl.Series(pa.array([], to_arrow_type(self.frame.schema[name].dataType)))


def _packed(part: int, result: Any) -> Any:
    import pyarrow as pa
    from pyspark import cloudpickle

    return pa.table({"part": pa.array([part], pa.int64()), "summary": [cloudpickle.dumps(result)]})


def _joined_up(batches: Iterable[Any]) -> Iterator[Any]:
    import pyarrow as pa

    waiting: list[Any] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) * max(batch.num_columns // 32, 1) >= _SPARK_ROWS:
            yield pa.Table.from_batches(waiting)
            waiting = []
    if waiting:
        yield pa.Table.from_batches(waiting)


def _summarize(job: _Job, batches: Iterable[Any]) -> list[Any]:
    from pyspark import TaskContext

    part = TaskContext.get().partitionId()
    return _packed(part, job.run(_joined_up(batches), part)).to_batches()


def _merge_family(job: _Job, family: Any) -> Any:
    ordered = family.sort_by("part")
    return _packed(ordered["part"][0].as_py(), job.join(*map(pickle.loads, ordered["summary"].to_pylist())))


def _extend(
    request: Request, work: Callable[[Batch], Piece], names: list[str], batches: Iterable[Any]
) -> Iterator[Any]:
    import pyarrow as pa

    for batch in batches:
        result, made = batch.select(names), _on_frame(request, work, batch).rechunk()
        for column in made:
            result = result.append_column(
                column.name,
                column.to_arrow().cast(pa.string() if column.dtype == pl.String else pa.float64()),
            )
        yield result
