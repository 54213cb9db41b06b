"""Where the steps after the search run: mostly on the host, and the sequential ones on one core."""

from __future__ import annotations

import functools
from typing import Any

from ..backend import Device, select_device

_ROWS_FOR_THREADS = 200_000  # under this, waking threads costs a light pass over rows its gain
_ROWS_FOR_A_GPU = 100_000  # under this, launches and transfers outlast condensing on one core


@functools.cache
def one_core() -> Device:
    """The CPU with one thread."""
    return select_device("cpu", 1)


def run_on_host(step: Any, *arguments: Any) -> None:
    """Run a sequential kernel once, on the CPU."""
    one_core().for_each(step, 1, *arguments)


def host_for(n_rows: int, n_jobs: int | None) -> Device:
    """The CPU, with the threads that pay for a light pass over this many rows."""
    return one_core() if n_rows < _ROWS_FOR_THREADS else select_device("cpu", n_jobs)


def condenser_for(n_rows: int, n_jobs: int | None, device: Device) -> Device:
    """Where to condense a tree that was found on `device`."""
    if n_rows >= _ROWS_FOR_A_GPU and device.is_wide and device.has_float64:
        return device
    return host_for(n_rows, n_jobs)
