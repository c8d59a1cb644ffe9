"""Checks on the options that the entry points share."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from linmod.errors import LinmodError, refuse_unknown
from linmod.stats.variance import sandwich
from linmod.stats.variance.covariance import Choice

P = ParamSpec("P")
R = TypeVar("R")


def strict(function: Callable[P, R]) -> Callable[P, R]:
    """Refuse an unknown keyword with a LinmodError that offers the near ones."""
    known = frozenset(inspect.signature(function).parameters) - {"self"}

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if kwargs and not known.issuperset(kwargs):
            refuse_unknown(kwargs.keys() - known, sorted(known))
        return function(*args, **kwargs)

    return checked


def column_name(option: str, value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise LinmodError(f"{option} must be the name of a column, not a {type(value).__name__}.")
    return value


def column_names(option: str, value: str | Sequence[str] | None) -> tuple[str, ...]:
    if value is None or isinstance(value, str):
        return () if value is None else (value,)
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise LinmodError(f"{option} must be the name of a column, or a list of names.")
    return tuple(dict.fromkeys(value))


def covariance_choice(kind: str | None, cluster: Any, lags: int | None) -> Choice:
    """The covariance that a call's three options ask for."""
    return sandwich.choose(kind, column_names("cluster", cluster), lags)
