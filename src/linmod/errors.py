"""Refusals and warnings, and the wording that they share."""

import difflib
from collections.abc import Collection, Iterable
from importlib import import_module
from types import ModuleType


class LinmodError(ValueError):
    """Input that linmod refuses. The message names the cause and what to do."""


class LinmodWarning(UserWarning):
    """Some rows of a result got no number."""


def listing(names: Iterable[object], most: int = 6, *, quote: bool = True) -> str:
    """The first few names, and a count of the rest."""
    names = list(names)
    shown = ", ".join(repr(name) if quote else str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(number: float, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them."""
    folded = {str(other).casefold(): other for other in known}
    near = difflib.get_close_matches(str(name).casefold()[:100], folded, n=3)
    if near:
        return f"Did you mean {' or '.join(repr(folded[key]) for key in near)}?"
    return f"Choose from {listing(folded.values(), 30)}." if folded else "There are none."


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not among the choices."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise LinmodError(f"{option} cannot be {value!r}. Choose from {listing(choices, 20)}.")


def require_whole(option: str, value: object, least: int) -> int:
    """The value as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise LinmodError(f"{option} must be a whole number, {least} or more, not {value!r}.")
    return int(value.__index__())


def refuse_unknown(options: Iterable[str], known: Iterable[str]) -> None:
    """Refuse the first of the keywords that a call had left over."""
    for name in options:
        raise LinmodError(f"There is no option {name!r}. {suggest(name, known)}")


def import_extra(module: str, extra: str) -> ModuleType:
    """An optional dependency, or a refusal that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise LinmodError(
            f'This needs {module}. In a checkout of linmod, run: pip install ".[{extra}]"'
        ) from error
