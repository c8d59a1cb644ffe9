"""From paths, folders and globs to tables, each opened by its format."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from polars.exceptions import PanicException

from linmod.errors import LinmodError, suggest
from linmod.sources.files.delimited import Delimited
from linmod.sources.files.table import Options, Table
from linmod.sources.forks import require_polars_threads

_PACKED = r"(\.(gz|bz2|xz|zst|zip))?$"
_TABLES = re.compile(
    r"\.(csv|tsv|tab|psv|parquet|pq|arrows?|feather|ipc|jsonl|ndjson|xls[xmb]?|ods|dta|z?sav)" + _PACKED,
    re.IGNORECASE,
)
_LAST_RESORT = re.compile(r"\.(txt|dat|json)" + _PACKED, re.IGNORECASE)


class Place:
    """A file, what to call it, and the values that its folders' names give (as in year=2024)."""

    def __init__(self, path: str, label: str, constants: dict[str, str] | None = None) -> None:
        self.path = os.path.abspath(path)
        self.label = label
        self.constants = constants or {}


def _spooled(stream: Any, label: str) -> Place:
    """A pipe can be read only once, so it goes to a private file that lasts as long as its Place."""
    with tempfile.NamedTemporaryFile(prefix="linmod-", delete=False) as file:
        place = Place(file.name, label)
        weakref.finalize(place, Path(file.name).unlink, missing_ok=True)
        shutil.copyfileobj(stream, file)
    return place


def _naturally(path: Any) -> list[Any]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", str(path)))]


def _in_folder(folder: Path) -> list[Place]:
    found = [
        p
        for p in folder.rglob("*")
        if p.is_file() and not any(part[0] in "._~" for part in p.relative_to(folder).parts)
    ]
    tables = [p for p in found if _TABLES.search(p.name)]
    headers = set(map(_first_line, tables))  # a .txt file may be data, or only a word about it
    paths = tables + [
        p for p in found if _LAST_RESORT.search(p.name) and (not tables or _first_line(p) in headers)
    ]
    if not paths:
        raise LinmodError(f"The folder {folder} holds no data files.")
    return [
        Place(str(path), str(path), _constants(path.relative_to(folder)))
        for path in sorted(paths, key=_naturally)
    ]


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return re.sub(rb"\W", b"", file.readline(2000)).lower()


def _constants(path: Path) -> dict[str, str]:
    pairs = (map(unquote, part.split("=", 1)) for part in path.parts[:-1] if "=" in part)
    return {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}


def places_of(paths: Sequence[Any]) -> list[Place]:
    places = []
    for given in map(os.fspath, paths):
        path = os.path.expanduser(given)
        with reading(given):
            if given == "-":
                places.append(_spooled(sys.stdin.buffer, "standard input"))
            elif os.path.isdir(path):
                places += _in_folder(Path(path))
            elif os.path.isfile(path):  # before any globbing, as a name may hold [ or *
                places.append(Place(path, given))
            elif os.path.exists(path):
                with open(path, "rb") as stream:
                    places.append(_spooled(stream, given))
            elif matches := sorted(filter(os.path.isfile, glob.glob(path, recursive=True)), key=_naturally):
                places += [
                    Place(match, match, _constants(Path(match)))
                    for match in matches
                    if not os.path.basename(match).startswith("~$")
                ]
            else:
                folder, name = os.path.split(path)
                near = suggest(name, os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ""
                raise LinmodError(f"No file {given!r}.{f' {near}' if near.startswith('Did') else ''}")
    return places


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Each library has errors of its own for a damaged file. They all become a refusal that names it."""
    require_polars_threads()
    try:
        yield
    except (LinmodError, MemoryError):
        raise
    except (Exception, PanicException) as error:
        cause = getattr(error, "strerror", None) or str(error).split("\n")[0] or type(error).__name__
        raise LinmodError(f"Cannot read {label}: {cause}") from error


def open_table(place: Place, options: Options, sought: Collection[str]) -> Table:
    """The content decides the format, since names mislead: many an .xls file is really text."""
    arguments = place.path, place.label, options
    with open(place.path, "rb") as file:
        start = file.read(16)
    if start.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        from linmod.sources.files.typed import Arrow, Parquet

        return Parquet(*arguments) if start.startswith(b"PAR1") else Arrow(*arguments)
    if start.startswith((b"<stata_dta>", b"$FL2", b"$FL3")) or place.path.lower().endswith(".dta"):
        from linmod.sources.files.typed import Labelled

        return Labelled(*arguments, "sav" if start.startswith(b"$") else "dta")
    if start.startswith(b"\xd0\xcf\x11\xe0") or (
        start.startswith(b"PK\x03\x04") and _is_workbook(place.path)
    ):
        from linmod.sources.files.workbook import Workbook

        return Workbook(*arguments, sought)
    if re.search(r"\.(jsonl?|ndjson)" + _PACKED, place.path.lower()) or re.match(
        rb'(\xef\xbb\xbf)?\s*\{\s*"', start
    ):
        from linmod.sources.files.records import JsonLines

        return JsonLines(*arguments)
    return Delimited(*arguments, sought)


def _is_workbook(path: str) -> bool:
    with zipfile.ZipFile(path) as archive:
        return not {"[Content_Types].xml", "content.xml"}.isdisjoint(archive.namelist())
