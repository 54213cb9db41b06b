"""How much memory the package may count on."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from numbers import Real
from pathlib import Path

import psutil
from sklearn.utils import check_scalar

_CONTROL_GROUP = Path("/sys/fs/cgroup")

budget: ContextVar[int | None] = ContextVar("budget", default=None)


@contextlib.contextmanager
def memory_budget(n_bytes: float) -> Iterator[None]:
    """Plan the calls inside, in this thread, as if at most `n_bytes` of the device were free.

    What can be streamed is cut into batches that fit, and any other job that does not fit is
    refused. Use it to leave room for other work on a shared GPU.

    Parameters
    ----------
    n_bytes : int or float
        The memory that one call may use. Inside another budget, the smaller one holds.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_gpu_manifold import KMeans, memory_budget
    >>> X = np.random.default_rng(0).random((100_000, 8))
    >>> model = KMeans(3, random_state=0).fit(X)
    >>> with memory_budget(2**20):
    ...     bool((model.predict(X) == model.labels_).all())
    True
    """
    check_scalar(n_bytes, "n_bytes", Real, min_val=1)
    token = budget.set(int(min(n_bytes, budget.get() or sys.maxsize)))
    try:
        yield
    finally:
        budget.reset(token)


def free_host_memory() -> int:
    """The bytes that this process can still take, within `ulimit -v` and its container's limit."""
    free = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            free.append(limit - process.memory_info().vms)
        with contextlib.suppress(OSError, ValueError):  # no control group, or its limit is "max"
            limit = int((_CONTROL_GROUP / "memory.max").read_text())
            _, held, *_ = (_CONTROL_GROUP / "memory.stat").read_text().split()  # "anon" is first
            free.append(limit - int(held))
    return max(int(min(free)), 0)


def in_units(n_bytes: float) -> str:
    """A size for a message."""
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.2f} MB"
