"""The host threads that all devices share, and the process-wide state that they must guard."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

from .._sklearn import effective_n_threads


def fork_safe_lock() -> threading.RLock:
    """A lock that a fork waits for, so that no child finds it held by a thread that it lacks."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Let Ctrl-C take effect only once the body has ended."""
    handler, heard = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *event: heard.append(event))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if heard:
            handler(*heard[0])


@functools.cache
def _libraries(api: str) -> list[Any]:
    return list(ThreadpoolController().select(user_api=api).lib_controllers)


_blas_lock = fork_safe_lock()
_blas_limits: list[int] = []
_blas_before: dict[Any, int] = {}  # what the first of the current callers found


@contextlib.contextmanager
def blas_limit(n_threads: int) -> Iterator[None]:
    """Cap BLAS's threads. The setting is the whole process's, so the least of all callers holds."""
    try:
        with _blas_lock:
            _blas_limits.append(n_threads)
            _apply_blas_limits()
        yield
    finally:
        with _blas_lock:
            _blas_limits.remove(n_threads)
            _apply_blas_limits()


def serial_blas() -> contextlib.AbstractContextManager[None]:
    """Run the host's linear algebra on one thread, since its rounding follows the thread count."""
    return blas_limit(1)


def _apply_blas_limits() -> None:
    for library in _libraries("blas"):
        now = library.num_threads
        wanted = min([_blas_before.setdefault(library, now), *_blas_limits])
        if wanted != now:
            library.set_num_threads(wanted)
    if not _blas_limits:
        _blas_before.clear()


def thread_count(n_jobs: int | None) -> int:
    """How many threads `n_jobs` allows, within the limits of joblib, threadpoolctl and cgroups."""
    limits = [library.num_threads for library in _libraries("openmp")]
    allowed = _allowed_threads(int(time.monotonic()), *limits)
    if n_jobs is None:
        return allowed
    return min(n_jobs, allowed) if n_jobs > 0 else max(allowed + 1 + n_jobs, 1)


@functools.lru_cache(maxsize=8)
def _allowed_threads(second: int, *openmp_limits: int) -> int:
    """Finding it reads several files, so it is kept for a second, while OpenMP's limits stay."""
    return int(effective_n_threads(only_physical_cores=False))
