"""The CPU as a device: NumPy arrays, and kernels that run in spans on a thread pool."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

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
_CACHE_LINE = 64
_C_TYPES = {"int64": ctypes.c_int64, "float32": ctypes.c_float, "float64": ctypes.c_double}
_PROGRAMS: dict[Signature, Any] = {}


class _Program(NamedTuple):
    call: Callable[..., int]
    owner: Any  # keeps the code mapped


def _address(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, which is slow enough to show in a small fit."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):  # read-only, or empty
        return array.ctypes.data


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
        size = int(np.multiply.reduce(shape, axis=None)) * np.dtype(dtype).itemsize
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)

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

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        with blas_limit(self.concurrency) if self._is_capped else contextlib.nullcontext():
            yield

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
        span = _SPAN[signature.style]
        counter = ctypes.c_int64(0)

        def work(n_spans: int, keep_alive: Any = owners) -> int:
            more, exception = ctypes.c_int64(), ctypes.c_void_p()
            outputs = map(ctypes.byref, (more, exception, counter))
            if program.call(*outputs, n_spans, span, count, *raw):
                raise RuntimeError(f"The kernel {signature.kernel.__name__} failed.")
            return more.value

        n_helpers = min(self.concurrency, -(-count // span)) - 1
        helpers: list[Future[int]] = []
        try:
            helpers += (thread_pool().submit(work, _ALL_SPANS) for _ in range(n_helpers))
            n_spans, started = 1, time.perf_counter()
            while work(n_spans):
                now = time.perf_counter()
                if now - started < _SECONDS_UNINTERRUPTED:
                    n_spans *= 8
                started = now
        finally:
            counter.value = count  # after an interrupt, the helpers stop at their next span
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
