"""Dask frames."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from linmod.sources.base import Batch, Piece, Request, empty_batch, table
from linmod.sources.engines.job import FAN_IN, Distributed, Job, on_frame
from linmod.sources.frames import Frame


class Dask(Distributed):
    pandas = True

    def __init__(self, frame: Any) -> None:
        from dask.dataframe.utils import UNKNOWN_CATEGORIES, meta_nonempty

        sample = meta_nonempty(frame._meta)
        unknown = [
            n for n, kind in sample.dtypes.items() if UNKNOWN_CATEGORIES in getattr(kind, "categories", ())
        ]
        self.frame = frame
        self.schema = Frame(sample.astype(dict.fromkeys(unknown, str)), sample.columns, len(sample))
        self.names = list(self.schema.names)

    def _columns(self, request: Request) -> Any:
        return self.frame[[self.schema.keys[name] for name in self._used(request)]]

    def _sizes(self) -> dict[int, int]:
        import dask

        return dict(
            enumerate(dask.compute(*map(dask.delayed(len), self._columns(Request({}, 1)).to_delayed())))
        )

    def _compute(self, job: Job) -> Any:
        from dask import delayed

        shared = delayed(job, traverse=False)
        tasks = [
            delayed(Job.run)(shared, [part], k)
            for k, part in enumerate(self._columns(job.request).to_delayed())
        ]
        while len(tasks) > 1:
            tasks = [delayed(Job.join)(shared, *tasks[k : k + FAN_IN]) for k in range(0, len(tasks), FAN_IN)]
        return tasks[0].compute()

    def per_row(self, request: Request, work: Callable[[Batch], Piece]) -> Any:
        """A lazy Dask frame with the same index."""
        meta = table(work(empty_batch(request)), True).set_axis(self.frame._meta.index)
        return self._columns(request).map_partitions(lambda part: on_frame(request, work, part), meta=meta)
