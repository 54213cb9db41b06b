"""The contract that a backend fulfils: arrays, transfers and launches on one device."""

from __future__ import annotations

import contextlib
import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import short_vectors
from .declarations import Array, Local
from .fourier import Convolution
from .memory import budget, in_units
from .signature import Signature, Style, flatten
from .threads import fork_safe_lock, interrupts_deferred
from .tile import PORTABLE_TILE, TileShape

Shape = int | tuple[int, ...]
Launch = tuple[Any, Signature, int, list[Any]]  # the arguments of `Device._launch`

_SURELY_FREE = 2**24  # bytes. Asking how much is free would show in the time of a smaller job.

# Compilers of the numba family are not re-entrant across threads.
_compile_lock = fork_safe_lock()


class DeviceUnavailableError(RuntimeError):
    """A device was asked for by name and cannot be used."""


class Device(ABC):
    """One device. Work that is issued on it runs in order.

    Its arrays have NumPy's `shape`, `dtype`, `size`, `reshape`, slicing, indexing by an array,
    assignment, arithmetic, `@`, `astype`, `copy`, `sum`, `min` and `max`. Use them inside
    `with device.activate():`.
    """

    name: str
    """What `device=` accepts for this device, and what `device_` records."""

    description: str
    """The hardware's own name."""

    n_jobs: int | None
    """The limit on the host's threads, for work that a call on this device does there."""

    tile: TileShape
    has_float64: bool = True

    max_lanes: int
    """The most lanes in a work-group. Where it is 1, local memory is a core's cache."""

    max_team: int = 1
    """The most lanes in a team."""

    concurrency: int
    """About how many work-groups it takes to keep the device busy."""

    _library: Any  # the module that makes its arrays, with NumPy's names
    _array_type: type
    _placement: dict[str, Any]  # the keywords that put one of the library's arrays on this device
    _programs: dict[Signature, Any]  # what `_load` has given, shared by all objects of one device

    @property
    def is_wide(self) -> bool:
        """Whether the device has thousands of slow lanes, as a GPU does, or a few fast ones."""
        return self.max_lanes > PORTABLE_TILE.lanes

    @property
    def groups_are_threads(self) -> bool:
        """Whether a work-group is one lane on a thread of the host, whose loops run in vectors."""
        return self.max_lanes == 1

    def for_each(self, kernel: Callable[..., None], count: int, *arguments: Any) -> None:
        """Run `kernel(index, *arguments)` for each index below `count`, a work-item each.

        For light work: a CPU thread takes a thousand indices at a time and vectorises across them.
        """
        self._run(kernel, "items", 1, count, arguments)

    def for_each_team(
        self, kernel: Callable[..., None], count: int, *arguments: Any, width: int = 8
    ) -> None:
        """Run `kernel(team, index, *arguments)` for each index, on up to `width` lanes each.

        For a loop per index, such as a row's features or edges. `width` is a power of two.
        """
        self._run(kernel, "teams", min(width, self.max_team), count, arguments)

    def for_each_group(
        self, kernel: Callable[..., None], count: int, *arguments: Any, lanes: int = 128
    ) -> None:
        """Run `kernel(item, *arguments)` on `count` work-groups of up to `lanes` lanes.

        `lanes` is a power of two. Arguments may be `Local` memory.
        """
        self._run(kernel, "groups", min(lanes, self.max_lanes), count, arguments)

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        """A function that repeats `step`'s launches as cheaply as the device can.

        `step` may be run once without effect, to capture it. So it must allocate and download
        nothing, and whatever changes between repeats must live in device arrays.
        """
        return step

    def record_launches(self, step: Callable[[Device], object]) -> Callable[[], None]:
        """`record`, for a step that does nothing but launch kernels on the device it is given.

        Every backend can then skip describing the arguments again, which is most of a small launch.
        """
        launches: list[Launch] = []
        recorder = copy.copy(self)
        vars(recorder)["_launch"] = lambda *launch: launches.append(launch)
        step(recorder)
        return self._replay(launches) if launches else lambda: None

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An uninitialised array."""
        return self._library.empty(shape, dtype=dtype, **self._placement)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An array of zeros."""
        return self._library.zeros(shape, dtype=dtype, **self._placement)

    def full(self, shape: Shape, value: float, dtype: DTypeLike) -> Array:
        """An array of one value."""
        return self._library.full(shape, value, dtype=dtype, **self._placement)

    def arange(self, stop: int, dtype: DTypeLike = np.int32) -> Array:
        """The integers below `stop`."""
        return self._library.arange(stop, dtype=dtype, **self._placement)

    def contiguous(self, array: Array, dtype: DTypeLike) -> Array:
        """One of the device's arrays in C order and of this type: itself, if it already is."""
        is_ready = array.dtype == dtype and array.flags["C_CONTIGUOUS"]
        return array if is_ready else array.astype(dtype, order="C")

    def argsort(self, keys: Array, reach: int = sys.maxsize) -> Array:
        """The int32 permutation that sorts a vector; equal keys keep their order.

        `reach` promises that keys which are more places apart than this are in order already.
        """
        size, reach = keys.size, min(reach, keys.size)
        is_short = size * min(2 * reach, size) <= short_vectors.MOST_COMPARISONS
        if not (self.is_wide and is_short and keys.dtype.kind in "iu"):
            return self._argsort(keys)
        keys, order = self.contiguous(keys, keys.dtype), self.empty(size, np.int32)
        self.for_each_team(short_vectors.place_key, size, keys, size, reach, order, width=32)
        return order

    def offsets(self, counts: Array) -> Array:
        """The int64 running totals of integer `counts`, from 0 to their sum: one element more."""
        if not (self.is_wide and 0 < counts.size <= short_vectors.MOST_TOTALLED):
            return self._offsets(counts)
        totals, lanes = self.empty(counts.size + 1, np.int64), short_vectors.TOTALS_PER_GROUP
        arguments = self.contiguous(counts, counts.dtype), counts.size, Local(np.int64, lanes)
        n_groups = -(-totals.size // lanes)
        self.for_each_group(short_vectors.total_block, n_groups, *arguments, totals, lanes=lanes)
        return totals

    def flatnonzero(self, flags: Array) -> Array:
        """The int32 positions of a vector's non-zero elements, in order."""
        return self._library.nonzero(flags)[0].astype(np.int32)

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Array:
        """A host array on the device, C-contiguous. It may share memory: do not write to it."""

    @abstractmethod
    def download(self, array: Array) -> NDArray[Any]:
        """A device array on the host, once the work before it is done. It may share memory."""

    @abstractmethod
    def convolution(self, rows: int, columns: int) -> Convolution:
        """The buffers and plans for convolving grids of this shape."""

    def free_memory(self) -> int:
        """About how many bytes can still be allocated, within any `memory_budget`."""
        return min(self._free_memory(), budget.get() or sys.maxsize)

    def share_that_fits(self, n_bytes: float) -> float:
        """How much of a job of this size the free memory holds, up to 1."""
        if n_bytes <= min(_SURELY_FREE, budget.get() or _SURELY_FREE):
            return 1.0
        return min(self.free_memory() / n_bytes, 1.0)

    def require(self, n_bytes: float, job: str, advice: str = "") -> None:
        """Refuse a job that needs more than the free memory, before it starts."""
        if self.share_that_fits(n_bytes) < 1:
            raise MemoryError(
                f"{job} needs about {in_units(n_bytes)} on {self.name}, and "
                f"{in_units(self.free_memory())} is free. {advice}".strip()
            )

    @abstractmethod
    def _free_memory(self) -> int:
        """`free_memory`, by the device's own account."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the work that has been issued."""

    def activate(self) -> contextlib.AbstractContextManager[Any]:
        """Make the array library work on this device, within its limits."""
        return contextlib.nullcontext()

    def _argsort(self, keys: Array) -> Array:
        return self._library.argsort(keys, kind="stable").astype(np.int32)

    def _offsets(self, counts: Array) -> Array:
        totals = self.zeros(counts.size + 1, np.int64)
        if counts.size:
            totals[1:] = self._library.cumsum(counts, dtype=np.int64)
        return totals

    @abstractmethod
    def _load(self, signature: Signature) -> Any:
        """Compile a kernel, or read it from the cache, and make it ready to launch."""

    @abstractmethod
    def _launch(self, program: Any, signature: Signature, count: int, values: list[Any]) -> None:
        """Start a loaded kernel on the values of `signature.parameters()`."""

    def _replay(self, launches: list[Launch]) -> Callable[[], None]:
        """A function that makes these launches, in order, each time that it is called."""

        def launch_all() -> None:
            for launch in launches:
                self._launch(*launch)

        return self.record(launch_all)

    def _run(
        self,
        kernel: Callable[..., None],
        style: Style,
        width: int,
        count: int,
        arguments: tuple[Any, ...],
    ) -> None:
        if count == 0:
            return
        values: list[Any] = []
        signature = Signature(kernel, style, width, flatten(arguments, self._array_type, values))
        program = self._programs.get(signature)
        if program is None:
            # An interrupt between two of llvmlite's steps makes it free a module twice.
            with _compile_lock, interrupts_deferred():
                program = self._programs.get(signature) or self._load(signature)
                self._programs[signature] = program
        self._launch(program, signature, int(count), values)
