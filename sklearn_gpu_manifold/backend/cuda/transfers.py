"""Copies large arrays through pinned memory, which all the host's threads fill or empty.

A copy from pageable memory does the same on one thread, which cannot keep up with the bus.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from ..copying import copy_bytes, mapped_empty
from ..device import Device
from ..selection import select_device
from ..threads import thread_count

STAGED_BYTES = 2**22
"""Below this size a plain copy is quicker than waking the threads."""

_CHUNK_BYTES = 2**24  # small enough to stay in the host's cache between its two copies
_FEWEST_CHUNKS = 4  # the threads copy one while the bus copies another
_N_STAGES = 3
_MOST_THREADS = 16  # enough for the bus, even on hosts whose cores copy slowly
_locks: dict[int, Any] = {}  # one for the stages of each device


class _Stage(NamedTuple):
    buffer: NDArray[np.uint8]
    copied: Any  # an event: the end of the bus's last use of the buffer

    def start(self, copy: Callable[..., None], n_bytes: int) -> None:
        """Queue a copy from or to the buffer on the current stream."""
        try:
            copy(self.buffer.ctypes.data, n_bytes, cupy.cuda.get_current_stream())
        finally:
            self.copied.record()


@functools.cache
def _stage(device: int, number: int) -> _Stage:
    return _Stage(cupyx.empty_pinned(_CHUNK_BYTES, np.uint8), cupy.cuda.Event(disable_timing=True))


def _chunks(host: NDArray[Any], array: Any) -> Iterator[tuple[_Stage, NDArray[np.uint8], Any]]:
    """Each chunk's stage, its bytes on the host, and its pointer on the device."""
    flat = host.reshape(-1).view(np.uint8)
    size = min(_CHUNK_BYTES, -(-flat.size // _FEWEST_CHUNKS))
    for number, start in zip(itertools.cycle(range(_N_STAGES)), range(0, flat.size, size)):
        yield _stage(array.device.id, number), flat[start : start + size], array.data + start


def _copier(n_jobs: int | None) -> Device:
    return select_device("cpu", min(thread_count(n_jobs), _MOST_THREADS))


def staged_upload(host: NDArray[Any], n_jobs: int | None) -> Any:
    """A C-contiguous host array on the current device, in the order of the current stream."""
    array, cpu = cupy.empty(host.shape, host.dtype), _copier(n_jobs)
    with _locks.setdefault(array.device.id, threading.Lock()):
        for stage, chunk, memory in _chunks(host, array):
            stage.copied.synchronize()
            copy_bytes(cpu, chunk, stage.buffer)
            stage.start(memory.copy_from_host_async, chunk.size)
    return array


def staged_download(array: Any, n_jobs: int | None) -> NDArray[Any]:
    """A C-contiguous device array on the host."""
    cpu = _copier(n_jobs)
    host = mapped_empty(cpu, array.shape, array.dtype)
    chunks = list(_chunks(host, array))

    def request(stage: _Stage, chunk: NDArray[np.uint8], memory: Any) -> None:
        stage.copied.synchronize()
        stage.start(memory.copy_to_host_async, chunk.size)

    with _locks.setdefault(array.device.id, threading.Lock()):
        request(*chunks[0])
        for (stage, chunk, _), following in itertools.zip_longest(chunks, chunks[1:]):
            if following:
                request(*following)
            stage.copied.synchronize()
            copy_bytes(cpu, stage.buffer[: chunk.size], chunk)
    return host
