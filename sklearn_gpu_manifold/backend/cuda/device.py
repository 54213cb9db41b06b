"""An NVIDIA GPU as a device: CuPy arrays, and kernels launched on CuPy's current stream."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..cache import cached_binary, toolchain
from ..declarations import Array
from ..device import Device, DeviceUnavailableError, Shape
from ..fourier import Convolution
from ..signature import Signature
from ..tile import PORTABLE_TILE
from .limits import (
    FIRST_TENSOR_CORE_CAPABILITY,
    TENSOR_CORE_TILE,
    WARP,
    Target,
    launch_bounds,
    threads_per_block,
)
from .transfers import STAGED_BYTES, staged_download, staged_upload

_GROUPS_PER_MULTIPROCESSOR = 16
# A wait spins for this long, since some hosts cannot sleep for under a millisecond. It then sleeps
# for shares of its length so far, by which it may end late.
_SECONDS_SPINNING, _SLEPT_SHARE = 0.1, 0.002
_INLINE_BYTES = 2**16  # of pageable memory, which the driver copies into its queue at once
_ROUND_TRIP_BYTES = 2**17
_NOT_READY = 600  # cudaErrorNotReady
_PROGRAMS: dict[int, dict[Signature, Any]] = defaultdict(dict)
_properties = functools.cache(cupy.cuda.runtime.getDeviceProperties)


class _Program(NamedTuple):
    function: Any
    scalars: list[tuple[int, type]]  # which values are scalars, and the type that each travels as


def _capability(number: int) -> tuple[int, int]:
    return _properties(number)["major"], _properties(number)["minor"]


def device_names() -> list[str]:
    """The GPUs that this process can use."""
    try:
        cupy.cuda.runtime.getDevice()  # fails in a forked child, where the count is remembered
        return [f"cuda:{number}" for number in range(cupy.cuda.runtime.getDeviceCount())]
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceUnavailableError(
            f"CUDA does not start ({error}). It needs an NVIDIA GPU and its driver, and cannot "
            "be used in a process that was forked after CUDA had started."
        ) from error


class CudaDevice(Device):
    """One GPU, by its CUDA number."""

    max_lanes = 256
    max_team = WARP
    _library = cupy
    _array_type = cupy.ndarray

    def __init__(self, number: int, n_jobs: int | None = None) -> None:
        self.name = f"cuda:{number}"
        if self.name not in (names := device_names()):
            raise DeviceUnavailableError(f"There is no {self.name}, only {', '.join(names)}.")
        properties = _properties(number)
        self.description = properties["name"].decode()
        self.concurrency = properties["multiProcessorCount"] * _GROUPS_PER_MULTIPROCESSOR
        oldest = min(map(_capability, range(len(names))))
        self._target = Target(_capability(number), oldest >= FIRST_TENSOR_CORE_CAPABILITY)
        self.tile = TENSOR_CORE_TILE if self._target.tensor_cores else PORTABLE_TILE
        self._number = number
        self.n_jobs = n_jobs
        self._placement = {}
        self._programs = _PROGRAMS[number]

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        """Capture the launches in a CUDA graph, which replays them at 1 µs each."""
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                step()
            finally:
                graph = stream.end_capture()

        def replay(keep_alive: Any = step) -> None:
            graph.launch()

        return replay

    def full(self, shape: Shape, value: float, dtype: DTypeLike) -> Array:
        """CuPy's own spends longer on its arguments than on the launch."""
        array = cupy.empty(shape, dtype)
        array.fill(value)
        return array

    def flatnonzero(self, flags: Array) -> Array:
        """CuPy's waits too, and its several launches outlast a short vector's round trip."""
        if flags.nbytes > _ROUND_TRIP_BYTES:
            return super().flatnonzero(flags)
        return self.upload(np.flatnonzero(self.download(flags) != 0).astype(np.int32))

    def upload(self, array: NDArray[Any]) -> Array:
        host = np.require(array, requirements=["C", "E"])
        if host.nbytes > _INLINE_BYTES:
            self.synchronize()  # or the copy's own waits, which are deaf to Ctrl-C, could be long
        if host.nbytes >= STAGED_BYTES:
            return staged_upload(host, self.n_jobs)
        uploaded = cupy.empty(host.shape, host.dtype)
        uploaded.data.copy_from_host_async(host.ctypes.data, host.nbytes)
        if host.nbytes > _INLINE_BYTES:
            self.synchronize()  # `host` may not outlive this call
        return uploaded

    def download(self, array: Array) -> NDArray[Any]:
        self.synchronize()
        if array.nbytes >= STAGED_BYTES:
            return staged_download(cupy.ascontiguousarray(array), self.n_jobs)
        return np.asarray(array.get())

    def convolution(self, rows: int, columns: int) -> Convolution:
        from .fourier import CudaConvolution

        return CudaConvolution(rows, columns)

    def _free_memory(self) -> int:
        pool = cupy.get_default_memory_pool()
        free = int(cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes())
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def synchronize(self) -> None:
        """The driver's own wait is deaf to Ctrl-C, so the thread that takes signals polls."""
        stream, started = cupy.cuda.get_current_stream(), time.perf_counter()
        takes_signals = threading.current_thread() is threading.main_thread()
        while takes_signals and cupy.cuda.runtime.streamQuery(stream.ptr) == _NOT_READY:
            if (waited := time.perf_counter() - started) > _SECONDS_SPINNING:
                time.sleep(waited * _SLEPT_SHARE)
        stream.synchronize()  # this raises what a kernel has failed with

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        with cupy.cuda.Device(self._number):
            yield

    def _load(self, signature: Signature) -> _Program:
        def build() -> bytes:
            from .compiler import compile_cubin

            return compile_cubin(signature, self._target)

        target = f"{toolchain('cuda', 'numba-cuda', 'cuda-bindings')} {self._target}"
        target += str(launch_bounds(signature, self._target))
        module = cupy.cuda.Module()
        module.load(cached_binary(signature, target, build))
        scalars = [
            (position, np.dtype(dtype).type)
            for position, (kind, dtype) in enumerate(signature.parameters())
            if kind == "scalar"
        ]
        return _Program(module.get_function(signature.kernel.__name__), scalars)

    def _launch(
        self, program: _Program, signature: Signature, count: int, values: list[Any]
    ) -> None:
        for position, scalar in program.scalars:
            values[position] = scalar(values[position])
        threads = threads_per_block(signature)
        blocks = -(-count * signature.width // threads)
        program.function((blocks,), (threads,), (np.int64(count), *values))
