"""Dates as people write them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone

import polars as pl

ORDERS = {"day first": "%d/%m/%Y", "month first": "%m/%d/%Y", "year first": "%y/%m/%d"}

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: k for k, name in enumerate(_NAMES.split(), 1) for size in (3, 9)} | {"sept": 9}
_STATA = re.compile(r"^(\d\d?)([a-z]{3})(\d{4})")  # 05jan2020
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?{_PART}([-/ ]|[.,] ?){_PART}(?:[-/ ]|[.,] ?){_PART}"
    r"(?:(?:t|,? +)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|([-+])(\d\d):?(\d\d)?)?)?"
)


def parse(text: str, order: str) -> datetime | None:
    """The moment that the text spells, if it does when its order is read this way.
    A four-digit year in front, or a month's name, fixes the order by itself."""
    found = _DATE.fullmatch(_STATA.sub(r"\1 \2 \3", text.lower()))
    if not found:
        return None
    a, mark, b, c, hour, minute, second, half, sign, hours, minutes = found.groups()
    if (len(a) == 4 and a.isdecimal()) or (
        order == "year first" and mark[0] != "." and len(c) == 2 and (a + b).isdecimal()
    ):
        year, month, day = a, b, c
    elif a in _MONTHS or (order == "month first" and b not in _MONTHS):
        month, day, year = a, b, c
    elif order == "day first" or b in _MONTHS:
        day, month, year = a, b, c
    else:
        return None
    try:
        full_year = int(year) + (len(year) == 2) * (2000 if int(year) < 69 else 1900)
        clock = int(hour or 0) if not half else int(hour) % 12 + 12 * (half == "pm")
        zone = (
            timezone(timedelta(hours=int(f"{sign}{hours}"), minutes=int(f"{sign}{minutes or 0}")))
            if sign
            else UTC
        )
        moment = datetime(
            full_year, _MONTHS.get(month) or int(month), int(day), clock, int(minute or 0), tzinfo=zone
        )
        moment = (moment + timedelta(seconds=float(second or 0))).astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None
    # A two-digit year that lands in the future may as well belong to the last century.
    return moment if len(year) == 4 or (len(year) == 2 and full_year <= datetime.now().year + 1) else None


def looks_like_date(text: str) -> bool:
    found = _DATE.fullmatch(_STATA.sub(r"\1 \2 \3", text.lower()))
    if not found or not all(part.isdecimal() or part in _MONTHS for part in found.group(1, 3, 4)):
        return False
    return any(parse(text, order) for order in ORDERS) or (
        found[2] == "/" and len(found[4]) in (2, 4) and len(found[1]) < 3
    )


def in_format(text: str, form: str) -> datetime | None:
    try:
        moment = datetime.strptime(text, form)
    except (ValueError, re.error):
        return None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def possible_orders(texts: Iterable[str], orders: list[str]) -> list[str]:
    """Those of the orders under which every text is a date that is one under any of them."""
    for text in texts:
        orders = [order for order in orders if parse(text, order)] or orders
        if len(orders) == 1:
            break
    return orders


def iso(cells: pl.Series) -> pl.Series | None:
    """The quick way for the usual spelling; None unless every cell has it."""
    if not cells.str.contains(r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?Z?)?$").all():
        return None
    plain = cells.str.replace("T", " ", literal=True).str.strip_suffix("Z")
    found = plain.str.to_datetime(
        "%Y-%m-%d %H:%M:%S%.f" if (plain.str.len_bytes() > 10).any() else "%Y-%m-%d",
        time_unit="us",
        strict=False,
    )
    return found if found.null_count() == cells.null_count() else None
