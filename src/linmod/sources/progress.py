"""A progress bar for a pass that takes long, on a terminal only."""

import sys
import threading
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

_PATIENCE = 1.0  # seconds before the bar appears
_shown = threading.Lock()  # a terminal has room for one bar


def tracked(batches: Iterator[Any], total: int | None) -> Iterator[Any]:
    """The batches, counted on standard error once they have taken a while."""
    began = time.monotonic()
    for batch in batches:
        if time.monotonic() - began > _PATIENCE and sys.stderr and sys.stderr.isatty():
            if _shown.acquire(blocking=False):
                try:
                    yield from _with_bar(chain([batch], batches), total)
                finally:
                    _shown.release()
                return
        yield batch


def _with_bar(batches: Iterator[Any], total: int | None) -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.completed:,.0f} rows"), BarColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        for batch in batches:
            bar.update(task, completed=batch.start)
            yield batch
