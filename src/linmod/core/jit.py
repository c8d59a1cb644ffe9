"""Numba, set up once. Only large jobs import this module."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    """Compile to run without the GIL, and cache the result on disk."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that becomes part of the compiled functions that call it."""
    return numba.njit(inline="always", error_model="numpy")(function)
