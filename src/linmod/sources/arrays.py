"""A matrix of predictors as named columns."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from linmod.errors import LinmodError, counted
from linmod.sources.frames import Frame, is_pandas


def named_columns(matrix: Any, names: Sequence[str] | None) -> dict[str, Any]:
    """The columns of a frame or an array, under `names`, else their own, else x0, x1, ..."""
    if hasattr(matrix, "toarray"):
        raise LinmodError(
            "A sparse matrix is not accepted. Give its categories as columns, or use .toarray()."
        )
    frame = None if is_pandas(matrix, "Series") else Frame.of(matrix)
    if frame is not None:
        for name in frame.twins:
            frame.column(name)
        columns = [frame.data[key] for key in frame.keys.values()]
        own = [key if isinstance(key, str) else f"x{j}" for j, key in enumerate(frame.keys.values())]
    elif isinstance(getattr(matrix, "name", None), str) and matrix.name:
        columns, own = [matrix], [matrix.name]
    else:
        try:
            array = matrix if np.ma.isMaskedArray(matrix) else np.asarray(matrix)
        except ValueError:
            raise LinmodError("The rows of X must all have the same length.") from None
        if array.dtype.kind == "U" and not isinstance(matrix, np.ndarray):
            array = np.array(matrix, object)  # lists that mix numbers and text
        if array.ndim not in (1, 2):
            raise LinmodError(f"X must have one or two dimensions, not the shape {array.shape}.")
        columns = [array] if array.ndim == 1 else list(array.T)
        own = [f"x{j}" for j in range(len(columns))]
    names = own if names is None else [names] if isinstance(names, str) else [str(name) for name in names]
    if len(names) != len(columns) or len(set(names)) != len(names):
        found = counted(len(set(names)), "distinct name")
        raise LinmodError(
            f"X has {counted(len(columns), 'column')}, but there must be one for each of {found}."
        )
    return dict(zip(names, columns, strict=True))


def matrix_source(data: Any, names: Sequence[str]) -> Frame | None:
    """New rows given by position, as a source; None if they are given in another way."""
    numbered = is_pandas(data) and all(isinstance(key, int) and str(key) not in names for key in data.columns)
    rows = isinstance(data, list | tuple) and data and not isinstance(data[0], str | os.PathLike | Mapping)
    if not (numbered or rows or (isinstance(data, np.ndarray) and not data.dtype.names)):
        return None
    if len(names) > 1 and not numbered and np.ndim(data[0] if len(data) else [0]) == 0:
        data = [list(data)]  # a single row
    return Frame.of(named_columns(data, names))
