"""A SYCL device: dpnp arrays, and kernels submitted to one dpctl queue."""

from __future__ import annotations

import ctypes
import functools
import os
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cache import cached_binary, toolchain
from ..cpu.device import CpuDevice
from ..declarations import Array
from ..device import Device, DeviceUnavailableError
from ..fourier import Convolution
from ..memory import free_host_memory
from ..signature import Signature
from ..tile import COLUMN_GRANULE, PORTABLE_TILE
from .runtime import dpctl, dpnp
from .spirv import with_sub_groups

_ITEMS_PER_GROUP = 64
# One squad of lanes spares barriers, and many rows fill the tiles of a pruned search.
_CPU_TILE = PORTABLE_TILE._replace(lanes=COLUMN_GRANULE, block_rows=256)
_CPU_VECTOR_LANES = 8  # an AVX2 register, of which the tile then needs ten
_C_TYPES = {"int64": ctypes.c_int64, "float32": ctypes.c_float, "float64": ctypes.c_double}
_STARTED_IN_PROCESS = os.getpid()
_PROGRAMS: dict[Any, dict[Signature, Any]] = defaultdict(dict)


class _Program(NamedTuple):
    kernel: Any
    scalars: list[Any]  # for each parameter its ctypes type, or None for a pointer
    owner: Any


def _refuse_after_fork() -> None:
    """A forked child lacks the runtime's threads, and would wait for them for ever."""
    if os.getpid() != _STARTED_IN_PROCESS:
        raise DeviceUnavailableError(
            "SYCL cannot be used in a process that was forked after SYCL had started."
        )


def device_names() -> list[str]:
    """The filter strings of the CPUs and GPUs that dpctl finds."""
    _refuse_after_fork()
    names = [
        device.filter_string for device in dpctl.get_devices() if device.is_cpu or device.is_gpu
    ]
    if not names:
        raise DeviceUnavailableError("dpctl finds no device: no Level Zero or OpenCL driver loads.")
    return names


# One queue a device, however it is named: dpnp does not mix the arrays of two queues.
_queue_of = functools.cache(dpctl.SyclQueue)


@functools.cache
def _queue(selector: Any) -> Any:
    try:
        return _queue_of(dpctl.SyclDevice(selector))
    except dpctl.SyclDeviceCreationError as error:
        raise DeviceUnavailableError(
            f"No SYCL device matches {selector!r}; there are {', '.join(device_names())}."
        ) from error


class SyclDevice(Device):
    """The device of a filter string, a `dpctl.SyclDevice` or a `dpctl.SyclQueue`."""

    _library = dpnp
    _array_type = dpnp.ndarray

    def __init__(self, selector: Any, n_jobs: int | None = None) -> None:
        _refuse_after_fork()
        self.n_jobs = n_jobs
        self._queue = selector if isinstance(selector, dpctl.SyclQueue) else _queue(selector)
        device = self._queue.sycl_device
        self.name = device.filter_string
        self.description = device.name
        self.has_float64 = device.has_aspect_fp64
        # A CPU runs a group's lanes in turn between barriers, so wide groups only add state.
        self.max_lanes = PORTABLE_TILE.lanes if device.is_cpu else 256
        self.tile = _CPU_TILE if device.is_cpu else PORTABLE_TILE
        self.concurrency = device.max_compute_units
        # Teams run loops of unequal lengths, which a CPU should not vectorise across: it is slower.
        self._packed = {
            "items": _ITEMS_PER_GROUP,
            "teams": 2 if device.is_cpu else _ITEMS_PER_GROUP,
        }
        self._placement = {"sycl_queue": self._queue}
        self._programs = _PROGRAMS[self._queue.sycl_context, device]

    def argsort(self, keys: Array) -> Array:
        """A CPU sorts in NumPy, which is some twenty times quicker there than dpctl."""
        if not self._queue.sycl_device.is_cpu:
            return super().argsort(keys)
        return self.upload(CpuDevice(1).argsort(self.download(keys)))

    def offsets(self, counts: Array) -> Array:
        """Convert first: dpctl 0.17's running sum can start before its own conversion has ended."""
        return super().offsets(counts.astype(np.int64))

    def upload(self, array: NDArray[Any]) -> Array:
        return dpnp.asarray(np.require(array, requirements=["C", "E"]), **self._placement)

    def download(self, array: Array) -> NDArray[Any]:
        return np.asarray(dpnp.asnumpy(array))

    def convolution(self, rows: int, columns: int) -> Convolution:
        from .fourier import HostConvolution, SyclConvolution

        kind = HostConvolution if self._queue.sycl_device.is_cpu else SyclConvolution
        return kind(rows, columns, self)

    def _free_memory(self) -> int:
        """SYCL does not say how much of a GPU's memory is in use, so count on nine tenths."""
        device = self._queue.sycl_device
        return free_host_memory() if device.is_cpu else int(0.9 * device.global_mem_size)

    def _load(self, signature: Signature) -> _Program:
        def build() -> bytes:
            from .compiler import compile_spirv

            return compile_spirv(signature)

        binary = cached_binary(signature, toolchain("sycl", "numba", "numba-dpex"), build)
        name, _, spirv = binary.partition(b"\0")
        if self.tile is _CPU_TILE and signature.width == _CPU_TILE.lanes:
            spirv = with_sub_groups(spirv, _CPU_VECTOR_LANES)  # or it may not be vectorised at all
        program = dpctl.program.create_program_from_spirv(self._queue, spirv)
        scalars = [
            _C_TYPES[dtype] if kind == "scalar" else None for kind, dtype in signature.parameters()
        ]
        return _Program(program.get_sycl_kernel(name.decode()), scalars, program)

    def _launch(
        self, program: _Program, signature: Signature, count: int, values: list[Any]
    ) -> None:
        arguments, offsets = [ctypes.c_int64(count)], []
        for value, scalar in zip(values, program.scalars, strict=True):
            if scalar:
                arguments.append(scalar(value))
            else:
                arguments.append(value.get_array().usm_data)
                offsets.append(ctypes.c_int64(value.get_array()._element_offset))
        lanes = self._packed.get(signature.style, signature.width)
        groups = -(-count * signature.width // lanes)
        self._queue.submit(program.kernel, arguments + offsets, [groups * lanes], [lanes]).wait()
