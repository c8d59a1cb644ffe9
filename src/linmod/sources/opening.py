"""The source for whatever a user passes as data."""

import os
from collections.abc import Iterator
from typing import Any

import polars as pl

from linmod.errors import LinmodError
from linmod.sources.base import Source
from linmod.sources.frames import Frame
from linmod.sources.streams import Lazy, Stream


def is_paths(data: Any) -> bool:
    """Whether this is a path, or a list of them."""
    return all(
        isinstance(item, str | os.PathLike)
        for item in (data if isinstance(data, list | tuple) and data else [data])
    )


def source_of(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, pl.LazyFrame):
        return Lazy(data)
    engine = type(data).__module__.partition(".")[0]
    if engine in ("dask", "dask_expr") and hasattr(data, "columns"):
        from linmod.sources.engines.dask import Dask

        return Dask(data)
    if engine == "pyspark" and hasattr(data, "columns"):
        from linmod.sources.engines.spark import Spark

        return Spark(data.to_spark() if hasattr(data, "to_spark") else data)
    if (frame := Frame.of(data)) is not None:
        return frame
    if is_paths(data):
        from linmod.sources.files.source import files

        return files(data)
    if callable(data):
        return Stream(data)
    if isinstance(data, Iterator):
        raise LinmodError("An iterator can be read only once. Pass a function that returns a fresh one.")
    raise LinmodError(
        f"The data must be a frame, a dict of columns, a path or a function, not {type(data).__name__}. "
        "For a matrix, use fit_arrays(X, y)."
    )
