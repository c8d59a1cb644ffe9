"""Numbers as people read them."""

from math import floor, isfinite, log10
from numbers import Integral
from typing import Any

UNDEFINED = "n/a"


def number(value: float | None, digits: int = 4, least_power: int = -4) -> str:
    """`digits` significant digits, with an exponent only where the plain form would be long."""
    if value is None or not isfinite(value):
        return UNDEFINED
    if value == 0:
        return "0"
    power = floor(log10(abs(float(f"{value:.{digits - 1}e}"))))
    if least_power <= power < max(7, digits):
        return f"{value:.{max(digits - 1 - power, 0)}f}"
    return f"{value:.{digits - 1}e}"


def short(value: float | None, digits: int = 4) -> str:
    """The same without trailing zeros."""
    head, e, power = number(value, digits).partition("e")
    return (head.rstrip("0").rstrip(".") if "." in head else head) + e + power


def digits_for(estimate: float, std_error: float, least: int = 4) -> int:
    """Enough digits that the ends of the estimate's interval differ."""
    if not (std_error > 0 and abs(estimate) > 0):
        return least
    return min(max(least, floor(log10(abs(estimate))) - floor(log10(std_error)) + 2), 9)


def p_value(value: float | None) -> str:
    if value is None or value != value:
        return UNDEFINED
    return "<1e-300" if value < 1e-300 else f"{value:.1e}" if value < 1e-4 else f"{value:.4f}"


def p_clause(value: float) -> str:
    text = short(value, 2) if value >= 0.1 else p_value(value)
    return f"p < {text[1:]}" if text[0] == "<" else f"p = {text}"


def cell(column: str, value: Any, digits: int = 5) -> str:
    """A value of a column of results."""
    if isinstance(value, str | Integral):
        return str(value)
    if column == "p_value":
        return p_value(value)
    return short(value) if column.startswith("df") else number(value, digits)


def percent(share: float) -> str:
    """A share, with enough decimals that only the whole shows as 100%."""
    return next((text for k in range(1, 11) if float((text := f"{share:.{k}%}")[:-1]) != 100), "100%")


def share(value: float) -> str:
    """R² and its kin, with enough decimals that only an exact fit shows as 1."""
    if value != value:
        return UNDEFINED
    return next((text for k in range(4, 13) if float(text := f"{value:.{k}f}") != 1), f"{value:.4f}")
