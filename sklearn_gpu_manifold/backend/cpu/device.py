"""The CPU as a device: NumPy arrays, and kernels that run in spans on a crew of threads."""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..declarations import Array
from ..device import Device, Launch, Shape
from ..fourier import Convolution
from ..memory import free_host_memory
from ..signature import Signature
from ..threads import blas_limit, thread_count
from ..tile import TileShape
from .crew import Job, Program, chained, crew
from .machine import processor

_CACHE_LINE = 64
_OBJECT_HEADER = object.__basicsize__
_PROGRAMS: dict[Signature, Any] = {}
_pointer_at = ctypes.c_size_t.from_address


def _address(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, several times sooner. In NumPy's C interface it is the first field."""
    return _pointer_at(id(array) + _OBJECT_HEADER).value


class CpuDevice(Device):
    """The cores that `n_jobs` allows."""

    name = "cpu"
    max_lanes = 1
    tile = TileShape(
        rows=48,
        block_rows=256,
        lanes=1,
        depth_granule=2,
        value_bits=16,
        rounding_share=2.0**-10,
        one_layout=False,
    )
    _library = np
    _array_type = np.ndarray

    def __init__(self, n_jobs: int | None = None) -> None:
        self.concurrency = thread_count(n_jobs)
        self.description = f"{processor()[0]}, {self.concurrency} threads"
        self.n_jobs = n_jobs
        self._placement = {}
        self._programs = _PROGRAMS

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An uninitialised array that starts on a cache line, so that no vector load is split."""
        size = math.prod(map(int, shape)) if isinstance(shape, tuple) else int(shape)
        memory = np.empty(size * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, memory, -_address(memory) % _CACHE_LINE)

    def _argsort(self, keys: Array) -> Array:
        """Sort 32-bit integers together with their positions, which NumPy does in SIMD."""
        if keys.dtype != np.int32:
            return super()._argsort(keys)
        pairs = keys.astype(np.int64)
        pairs <<= 32
        pairs |= np.arange(keys.size, dtype=np.int32)
        pairs.sort()
        return pairs.astype(np.int32)

    def upload(self, array: NDArray[Any]) -> Array:
        return np.require(array, requirements=["C", "A", "E"])

    def download(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def convolution(self, rows: int, columns: int) -> Convolution:
        from .fourier import CpuConvolution

        return CpuConvolution(rows, columns, self)

    def _free_memory(self) -> int:
        return free_host_memory()

    def activate(self) -> contextlib.AbstractContextManager[Any]:
        return super().activate() if self.n_jobs is None else blas_limit(self.concurrency)

    def _load(self, signature: Signature) -> Program:
        crew()
        return Program(signature)

    def _launch(
        self, program: Program, signature: Signature, count: int, values: list[Any]
    ) -> None:
        crew().run([self._job(program, count, values)], self.concurrency)

    def _replay(self, launches: list[Launch]) -> Callable[[], None]:
        jobs = chained(
            [self._job(program, count, values) for program, _, count, values in launches]
        )

        def replay(keep_alive: Any = launches) -> None:
            crew().run(jobs, self.concurrency)

        return replay

    def _job(self, program: Program, count: int, values: list[Any]) -> Job:
        raw = [_address(value) if isinstance(value, np.ndarray) else value for value in values]
        return program.job(count, self.concurrency, raw)
