"""What `verbose=True` shows: a bar for each stage, and the package's log from the level INFO."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_package_logger = logging.getLogger(__package__)


class _Bars:
    """The bars of one verbose call, one at a time."""

    def __init__(self, options: dict[str, Any]) -> None:
        from tqdm.auto import tqdm

        self.tqdm, self._options = tqdm, options
        self.current: Any = None

    def open(self, name: str) -> None:
        self.close()
        self.current = self.tqdm(**{"desc": name, "total": 1, "unit": "step"} | self._options)

    def close(self, is_done: bool = True) -> None:
        if self.current is not None:
            if is_done:  # also a loop that converged before its last step
                self.current.total = self.current.n = max(self.current.n, 1)
            self.current.close()


_bars: ContextVar[_Bars | None] = ContextVar("bars", default=None)


class _Console(logging.Handler):
    """Prints a verbose call's records above its bar, for programs that have not set up logging."""

    def emit(self, record: logging.LogRecord) -> None:
        bars = _bars.get()
        if bars is not None and not hasattr(record, "has_bar"):
            bars.tqdm.write(self.format(record), file=sys.stderr)


class _OpenLog(contextlib.ExitStack):
    """Lets INFO records through for as long as any thread is in a verbose call."""

    _lock, _n_calls = threading.Lock(), 0

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self._n_calls += 1
            if not _package_logger.isEnabledFor(logging.INFO):
                self.callback(_package_logger.setLevel, _package_logger.level)
                _package_logger.setLevel(logging.INFO)
            if not _package_logger.hasHandlers():
                self.callback(_package_logger.removeHandler, console := _Console())
                _package_logger.addHandler(console)
        try:
            yield
        finally:
            with self._lock:
                self._n_calls -= 1
                if self._n_calls == 0:
                    self.close()


_log = _OpenLog()


@contextlib.contextmanager
def reporting(verbose: Any, bar_options: dict[str, Any] | None = None) -> Iterator[None]:
    """Show the stages and the log of the work inside, if `verbose`. The options go to tqdm."""
    if not verbose:
        yield
        return
    bars, is_done = _Bars(bar_options or {}), False
    token = _bars.set(bars)
    try:
        with _log.held():
            yield
        is_done = True
    finally:
        bars.close(is_done)
        _bars.reset(token)


def stage(logger: logging.Logger, name: str) -> None:
    """End the stage before, and begin this one."""
    bars = _bars.get()
    logger.log(logging.DEBUG if bars is None else logging.INFO, name, extra={"has_bar": True})
    if bars is not None:
        bars.open(name)


def count_steps(done: int, total: int) -> None:
    """Say how many steps of the current stage are done, out of at most `total`."""
    bars = _bars.get()
    if bars is not None and bars.current is not None:
        bars.current.total = total
        bars.current.update(done - bars.current.n)
