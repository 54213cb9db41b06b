"""The CPU as a device: NumPy arrays, and kernels that run in spans on a thread pool."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..cache import cached_binary, toolchain
from ..declarations import Array
from ..device import Device, Shape
from ..fourier import Convolution
from ..memory import free_host_memory
from ..signature import Signature
from ..threads import blas_limit, thread_count, thread_pool
from ..tile import TileShape
from .machine import load_object, processor

# Indices in a span. They depend on nothing else, so the thread count cannot change a result.
_SPAN = {"items": 1024, "teams": 64, "groups": 1}
_ALL_SPANS = 2**62
# The calling thread comes back to Python about this often, so that Ctrl-C is heard.
_SECONDS_UNINTERRUPTED = 0.02
# A thread is woken only for this much work, which is about what waking it costs.
_SECONDS_A_THREAD = 60e-6
_CACHE_LINE = 64
_OBJECT_HEADER = object.__basicsize__
_C_TYPES = {"int64": ctypes.c_int64, "float32": ctypes.c_float, "float64": ctypes.c_double}
_PROGRAMS: dict[Signature, Any] = {}
_pointer_at = ctypes.c_size_t.from_address


@dataclass(slots=True)
class _Program:
    call: Callable[..., int]
    owner: Any  # keeps the code mapped
    seconds_a_span: float = 1.0  # in its latest launch. Before the first, worth any thread.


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
        self._is_capped = n_jobs is not None
        self._placement = {}
        self._programs = _PROGRAMS

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An uninitialised array that starts on a cache line, so that no vector load is split."""
        size = math.prod(map(int, shape)) if isinstance(shape, tuple) else int(shape)
        memory = np.empty(size * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, memory, -_address(memory) % _CACHE_LINE)

    def argsort(self, keys: Array) -> Array:
        """Sort 32-bit integers together with their positions, which NumPy does in SIMD."""
        if keys.dtype != np.int32:
            return super().argsort(keys)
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

        return CpuConvolution(rows, columns, self.concurrency)

    def _free_memory(self) -> int:
        return free_host_memory()

    def activate(self) -> contextlib.AbstractContextManager[Any]:
        return blas_limit(self.concurrency) if self._is_capped else super().activate()

    def _load(self, signature: Signature) -> _Program:
        def build() -> bytes:
            from .compiler import compile_object

            return compile_object(signature)

        target = " ".join([toolchain("cpu", "numba", "llvmlite"), *processor()])
        owner, address = load_object(cached_binary(signature, target, build), "entry")
        parameters: list[Any] = [
            ctypes.c_void_p if kind == "pointer" else _C_TYPES[dtype]
            for kind, dtype in signature.parameters()
        ]
        # numba's convention: a status, then pointers to the result and to any exception.
        leading: list[Any] = [ctypes.c_int32, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 3]
        prototype = ctypes.CFUNCTYPE(*leading, *parameters)
        return _Program(prototype(address), owner)

    def _launch(
        self, program: _Program, signature: Signature, count: int, values: list[Any]
    ) -> None:
        self._bind(program, signature, count, values)()

    def _bind(
        self, program: _Program, signature: Signature, count: int, values: list[Any]
    ) -> Callable[[], None]:
        raw = [_address(value) if isinstance(value, np.ndarray) else value for value in values]
        return functools.partial(self._work, program, signature, count, raw, values)

    def _work(
        self, program: _Program, signature: Signature, count: int, raw: list[Any], owners: Any
    ) -> None:
        """Take spans until none is left, with as many helpers as the rest looks worth."""
        span, counter = _SPAN[signature.style], ctypes.c_int64(0)

        def work(n_spans: int, keep_alive: Any = owners) -> int:
            more, exception = ctypes.c_int64(), ctypes.c_void_p()
            outputs = map(ctypes.byref, (more, exception, counter))
            if program.call(*outputs, n_spans, span, count, *raw):
                raise RuntimeError(f"The kernel {signature.kernel.__name__} failed.")
            return more.value

        if count <= span:
            work(1)
            return
        helpers: list[Future[int]] = []
        n_spans, n_taken, seconds = 1, 0, 0.0
        try:
            while (n_left := -((counter.value - count) // span)) > 0:
                n_worth = int(n_left * program.seconds_a_span / _SECONDS_A_THREAD)
                while len(helpers) + 1 < min(self.concurrency, n_left, n_worth):
                    helpers.append(thread_pool().submit(work, _ALL_SPANS))
                started = time.perf_counter()
                work(n_spans)
                took = time.perf_counter() - started
                n_taken, seconds = n_taken + min(n_spans, n_left), seconds + took
                program.seconds_a_span = seconds / n_taken
                if took < _SECONDS_UNINTERRUPTED:
                    n_spans *= 8
        finally:
            counter.value = count  # after an interrupt, the helpers stop at their next span
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
