"""Copies large arrays through pinned memory on several threads, which pageable copies do not."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from ..threads import thread_pool

STAGED_BYTES = 2**22
"""Below this size a plain copy is quicker than waking the threads."""

_CHUNK_BYTES = 2**22  # small enough to stay in the host's cache between its two copies
_MOST_THREADS = 16  # 8 leave the bus idle on hosts whose cores copy slowly
_STAGES = 2  # a thread fills one while the bus empties the other
_lock = threading.Lock()


class _Stage(NamedTuple):
    buffer: NDArray[np.uint8]
    stream: Any


@functools.cache
def _stage(device: int, number: int) -> _Stage:
    return _Stage(cupyx.empty_pinned(_CHUNK_BYTES, np.uint8), cupy.cuda.Stream(non_blocking=True))


def _send(stage: _Stage, host: NDArray[np.uint8], memory: Any) -> None:
    stage.stream.synchronize()
    np.copyto(stage.buffer[: host.size], host)
    memory.copy_from_host_async(stage.buffer.ctypes.data, host.size, stage.stream)


def _receive(stage: _Stage, host: NDArray[np.uint8], memory: Any) -> None:
    memory.copy_to_host_async(stage.buffer.ctypes.data, host.size, stage.stream)
    stage.stream.synchronize()
    np.copyto(host, stage.buffer[: host.size])


def _in_chunks(move: Callable[..., None], host: NDArray[Any], array: Any, n_threads: int) -> None:
    flat = host.reshape(-1).view(np.uint8)
    n_threads = min(n_threads, _MOST_THREADS, flat.size // _CHUNK_BYTES + 1)
    chunk = min(_CHUNK_BYTES, -(-flat.size // n_threads))
    starts = iter(range(0, flat.size, chunk))

    def work(number: int) -> None:
        with cupy.cuda.Device(array.device.id):
            stages = [_stage(array.device.id, _STAGES * number + turn) for turn in range(_STAGES)]
            for stage, start in zip(itertools.cycle(stages), starts):
                move(stage, flat[start : start + chunk], array.data + start)
            for stage in stages:
                stage.stream.synchronize()

    cupy.cuda.get_current_stream().synchronize()  # earlier work may still use this memory
    with _lock:
        list(thread_pool().map(work, range(n_threads)))


def staged_upload(host: NDArray[Any], n_threads: int) -> Any:
    """A C-contiguous host array on the current device."""
    array = cupy.empty(host.shape, host.dtype)
    _in_chunks(_send, host, array, n_threads)
    return array


def staged_download(array: Any, n_threads: int) -> NDArray[Any]:
    """A C-contiguous device array on the host."""
    host = np.empty(array.shape, array.dtype)
    _in_chunks(_receive, host, array, n_threads)
    return host
