"""The host's resident memory, as Linux counts it."""

from __future__ import annotations

import ctypes
import gc
import re
from pathlib import Path

from .rows import Row
from .startup import in_new_process

_ONE_CALL = """
import sys
from benchmarks import contenders, memory, rows, workloads

row_name, device, peer = sys.argv[1:]
(row,) = rows.choose_rows([row_name], on_gpu=False)
X, _ = workloads.load(row.data)
memory.reset_peak()
if peer:
    contenders.peers(row, X, device, [peer])[0].call(row, X)
else:
    contenders.own_call(device, row, X)
print(round(memory.peak_megabytes()))
"""


def peak_megabytes() -> float:
    """The most that has been resident since `reset_peak`."""
    return _megabytes("VmHWM")


def reset_peak() -> float | None:
    """The resident memory, from which the peak is now counted anew. None on other systems."""
    try:
        gc.collect()
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or what it kept would not count when used again
        Path("/proc/self/clear_refs").write_text("5")
        return _megabytes("VmRSS")
    except OSError:
        return None


def process_megabytes(row: Row, device: str, peer: str = "") -> int:
    """The peak of a new process that holds a row's input, and imports and calls one library."""
    return in_new_process(_ONE_CALL, row.name, device, peer)


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
