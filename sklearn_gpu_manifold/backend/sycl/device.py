"""A SYCL device: dpnp arrays, and kernels submitted to one dpctl queue."""

from __future__ import annotations

import ctypes
import functools
import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..cache import cached_binary, toolchain
from ..cpu.device import CpuDevice
from ..declarations import Array
from ..device import Device, DeviceUnavailableError, Launch, Shape
from ..fourier import Convolution
from ..memory import free_host_memory
from ..signature import C_TYPES, Signature
from ..tile import COLUMN_GRANULE, PORTABLE_TILE
from .host_memory import ask_for_huge_pages, host_view
from .runtime import INSTRUCTION_SET, dpctl, dpnp
from .spirv import with_sub_groups

_ITEMS_PER_GROUP = 64
_CPU_VECTOR_LANES = 16 if INSTRUCTION_SET == "skx" else 8  # a register; the tile needs ten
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


def sycl_device(selector: Any, n_jobs: int | None = None) -> SyclDevice:
    """The device of a filter string, a `dpctl.SyclDevice` or a `dpctl.SyclQueue`."""
    _refuse_after_fork()
    queue = selector if isinstance(selector, dpctl.SyclQueue) else _queue(selector)
    return (SyclCpuDevice if queue.sycl_device.is_cpu else SyclDevice)(queue, n_jobs)


class SyclDevice(Device):
    """Any device, through one queue. Its settings are a GPU's."""

    max_lanes = 256
    tile = PORTABLE_TILE
    _library = dpnp
    _array_type = dpnp.ndarray
    _packed = {"items": _ITEMS_PER_GROUP, "teams": _ITEMS_PER_GROUP}  # into one work-group

    def __init__(self, queue: Any, n_jobs: int | None = None) -> None:
        device = queue.sycl_device
        self.queue, self.n_jobs = queue, n_jobs
        self.name = device.filter_string
        self.description = device.name
        self.has_float64 = device.has_aspect_fp64
        self.concurrency = device.max_compute_units
        self._placement = {"sycl_queue": queue}
        self._programs = _PROGRAMS[queue.sycl_context, device, type(self)]

    def _offsets(self, counts: Array) -> Array:
        """Convert first: dpctl 0.17's running sum can start before its own conversion has ended."""
        return super()._offsets(counts.astype(np.int64))

    def upload(self, array: NDArray[Any]) -> Array:
        return dpnp.asarray(np.require(array, requirements=["C", "E"]), **self._placement)

    def download(self, array: Array) -> NDArray[Any]:
        return np.asarray(dpnp.asnumpy(array))

    def convolution(self, rows: int, columns: int) -> Convolution:
        from .fourier import SyclConvolution

        return SyclConvolution(rows, columns, self)

    def _free_memory(self) -> int:
        """SYCL does not say how much of a GPU's memory is in use, so count on nine tenths."""
        return int(0.9 * self.queue.sycl_device.global_mem_size)

    def _load(self, signature: Signature) -> _Program:
        return self._program(signature, *self._compiled(signature, vectorise=False))

    def _compiled(self, signature: Signature, vectorise: bool) -> tuple[str, bytes]:
        """The name of the kernel's entry, and its SPIR-V."""

        def build() -> bytes:
            from .compiler import compile_spirv

            return compile_spirv(signature, vectorise)

        target = f"{toolchain('sycl', 'numba', 'numba-dpex')} {vectorise}"
        name, _, spirv = cached_binary(signature, target, build).partition(b"\0")
        return name.decode(), spirv

    def _program(self, signature: Signature, name: str, spirv: bytes) -> _Program:
        program = dpctl.program.create_program_from_spirv(self.queue, spirv)
        scalars = [
            C_TYPES[dtype] if kind == "scalar" else None for kind, dtype in signature.parameters()
        ]
        return _Program(program.get_sycl_kernel(name), scalars, program)

    def _launch(
        self, program: _Program, signature: Signature, count: int, values: list[Any]
    ) -> None:
        self.queue.submit(*self._submission(program, signature, count, values)).wait()

    def _replay(self, launches: list[Launch]) -> Callable[[], None]:
        submissions = [self._submission(*launch) for launch in launches]

        def replay() -> None:
            for submission in submissions:
                self.queue.submit(*submission).wait()

        return replay

    def _submission(
        self, program: _Program, signature: Signature, count: int, values: list[Any]
    ) -> tuple[Any, ...]:
        arguments, offsets = [ctypes.c_int64(count)], []
        for value, scalar in zip(values, program.scalars, strict=True):
            if scalar:
                arguments.append(scalar(value))
            else:
                arguments.append(value.get_array().usm_data)
                offsets.append(ctypes.c_int64(value.get_array()._element_offset))
        lanes = self._packed.get(signature.style, signature.width)
        groups = -(-count * signature.width // lanes)
        return program.kernel, arguments + offsets, [groups * lanes], [lanes]


class SyclCpuDevice(SyclDevice):
    """A CPU. NumPy fills, copies and sorts its arrays, several times sooner than dpnp would."""

    # It runs a group's lanes in turn between barriers, so wide groups only add state.
    max_lanes = PORTABLE_TILE.lanes
    # One squad of lanes spares barriers, and many rows fill the tiles of a pruned search.
    tile = PORTABLE_TILE._replace(lanes=COLUMN_GRANULE, block_rows=256)
    # Teams run loops of unequal lengths, which it should not vectorise across: that is slower.
    _packed = {"items": _ITEMS_PER_GROUP, "teams": 2}

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        array = super().empty(shape, dtype)
        ask_for_huge_pages(array)
        return array

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self.full(shape, 0, dtype)

    def full(self, shape: Shape, value: float, dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        host_view(array)[...] = value
        return array

    def _argsort(self, keys: Array) -> Array:
        return self.upload(CpuDevice(1).argsort(host_view(keys)))

    def _offsets(self, counts: Array) -> Array:
        return self.upload(CpuDevice(1).offsets(host_view(counts)))

    def flatnonzero(self, flags: Array) -> Array:
        return self.upload(CpuDevice(1).flatnonzero(host_view(flags)))

    def upload(self, array: NDArray[Any]) -> Array:
        copy = self.empty(array.shape, array.dtype)
        host_view(copy)[...] = array
        return copy

    def download(self, array: Array) -> NDArray[Any]:
        return host_view(array).copy()

    def convolution(self, rows: int, columns: int) -> Convolution:
        from .fourier import HostConvolution

        return HostConvolution(rows, columns, self)

    def _free_memory(self) -> int:
        return free_host_memory()

    def _load(self, signature: Signature) -> _Program:
        """Kernels of the tile are vectorised across their lanes, and others within each lane."""
        has_tile = signature.width == self.tile.lanes
        name, spirv = self._compiled(signature, vectorise=not has_tile)
        spirv = with_sub_groups(spirv, _CPU_VECTOR_LANES) if has_tile else spirv
        return self._program(signature, name, spirv)
