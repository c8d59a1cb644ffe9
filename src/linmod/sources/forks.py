"""Polars' threads do not survive a fork, and work that waits for them never ends.

Rows in memory are handled without those threads. Files and lazy queries need them.
"""

import os
import threading

import polars as pl

from linmod.errors import LinmodError

_PATIENCE = 5.0  # seconds, for a job that takes a millisecond
_answered = threading.Event()
_answered.set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_answered.__init__)  # type: ignore[misc]


def _probe() -> None:
    pl.read_csv(b"a\n1\n")
    _answered.set()


def require_polars_threads() -> None:
    if _answered.is_set():
        return
    threading.Thread(target=_probe, daemon=True).start()
    if not _answered.wait(_PATIENCE):
        raise LinmodError(
            "This process was forked after Polars had started its threads, so it cannot read files or lazy frames. "
            "Start it with multiprocessing.get_context('spawn'), or read the data before the fork."
        )
