"""One pool of threads for the process, and the map and merge that run on it."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

from linmod.errors import LinmodError

A = TypeVar("A")
B = TypeVar("B")


class _State:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.local = threading.local()
        self.blas_holders = 0
        self.blas_limit: Any = None


_state = _State()


def thread_count() -> int:
    """The CPUs that this process may use, capped by LINMOD_THREADS or else OMP_NUM_THREADS."""
    if getattr(_state.local, "serial", False):
        return 1
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    own = os.environ.get("LINMOD_THREADS", "")
    if own and not (own.isdecimal() and int(own)):
        raise LinmodError(f"LINMOD_THREADS must be a whole number, 1 or more, not {own!r}.")
    limit = own or os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cpus, int(limit))) if limit.isdecimal() else cpus


def _stay_serial() -> None:
    _state.local.serial = True


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "linmod", initializer=_stay_serial)


def _after_fork() -> None:
    """A child has none of its parent's threads, and may have a lock that one of them held."""
    global _state
    _state = _State()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread for as long as any caller is inside, so that it does not fight ours."""
    state = _state
    with state.lock:
        if not state.blas_holders:
            state.blas_limit = _blas().limit(limits=1)
        state.blas_holders += 1
    try:
        yield
    finally:
        with state.lock:
            state.blas_holders -= 1
            if not state.blas_holders:
                state.blas_limit.restore_original_limits()


@contextmanager
def serial() -> Iterator[None]:
    """Keep this thread's work to one thread, where another scheduler owns the cores."""
    before, _state.local.serial = getattr(_state.local, "serial", False), True
    try:
        yield
    finally:
        _state.local.serial = before


def quiet_blas(rows: float, width: int) -> AbstractContextManager[None]:
    """Serial BLAS for the algebra between passes, unless that is tiny, or large enough to need every core.
    After a threaded call its workers spin for a while, and would slow the next pass."""
    return serial_blas() if rows * width > 2**18 and width < 1000 else nullcontext()


def ordered_map(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """map() on the pool, in order, with only a few items in flight."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    threads, items = thread_count(), chain(iter(first), items)
    del first
    pending: deque[Future[B]] = deque()
    with serial_blas():
        if threads == 1:
            yield from map(work, items)
            return
        try:
            for item in items:
                pending.append(_pool(threads).submit(work, item))
                if len(pending) > threads + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def meanwhile(work: Callable[[], A]) -> Callable[[], A]:
    """Start the work on the pool, and give a function that waits for its result."""
    return _pool(threads).submit(work).result if (threads := thread_count()) > 1 else cache(work)


def tree_merge(merge: Callable[[A, A], A], items: Iterable[A]) -> A:
    """Merge neighbours in pairs, so that rounding grows with the logarithm of their number."""
    stack: list[A] = []
    for count, item in enumerate(items, 1):
        while count % 2 == 0:
            item, count = merge(stack.pop(), item), count // 2
        stack.append(item)
    result = stack.pop()
    while stack:
        result = merge(stack.pop(), result)
    return result
