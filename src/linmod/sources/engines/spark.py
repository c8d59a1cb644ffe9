"""Spark frames. Work and results travel as Arrow batches."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from linmod.sources.base import Batch, Piece, Request, empty_batch, table
from linmod.sources.engines.job import FAN_IN, Distributed, Job, on_frame
from linmod.sources.frames import Frame

_ROWS = 2**17  # Spark's small batches are joined up to this many rows


class Spark(Distributed):
    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, frame.columns
        self.schema = Frame(_SparkColumns(frame), self.names, 0)

    def _columns(self, names: Sequence[str]) -> Any:
        return self.frame.select(*("`" + name.replace("`", "``") + "`" for name in names))

    def _sizes(self) -> dict[int, int]:
        from pyspark.sql.functions import spark_partition_id

        return dict(self.frame.groupBy(spark_partition_id()).count().collect())

    def _compute(self, job: Job) -> Any:
        from pyspark.sql.functions import expr

        schema = "part long, summary binary"
        summaries = self._columns(self._used(job.request)).mapInArrow(
            lambda batches: _summarize(job, batches), schema
        )
        merged = summaries.withColumn("family", expr(f"part div {FAN_IN}")).groupBy("family")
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
        if sum(map(len, waiting)) * max(batch.num_columns // 32, 1) >= _ROWS:
            yield pa.Table.from_batches(waiting)
            waiting = []
    if waiting:
        yield pa.Table.from_batches(waiting)


def _summarize(job: Job, batches: Iterable[Any]) -> list[Any]:
    from pyspark import TaskContext

    part = TaskContext.get().partitionId()
    return _packed(part, job.run(_joined_up(batches), part)).to_batches()


def _merge_family(job: Job, family: Any) -> Any:
    ordered = family.sort_by("part")
    return _packed(ordered["part"][0].as_py(), job.join(*map(pickle.loads, ordered["summary"].to_pylist())))


def _extend(
    request: Request, work: Callable[[Batch], Piece], names: list[str], batches: Iterable[Any]
) -> Iterator[Any]:
    import pyarrow as pa

    for batch in batches:
        result, made = batch.select(names), on_frame(request, work, batch).rechunk()
        for column in made:
            result = result.append_column(
                column.name,
                column.to_arrow().cast(pa.string() if column.dtype == pl.String else pa.float64()),
            )
        yield result
