"""How device code is declared: kernels, the helpers they call, and their special arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from numpy.typing import DTypeLike

Array: TypeAlias = Any
"""A C-contiguous device array on the host side; inside a kernel, a flat pointer to its elements."""

Scalar: TypeAlias = Any
"""A number inside a kernel, of whichever width the arguments give it."""

Item: TypeAlias = Any
"""A work-item's handle on its work-group."""

Team: TypeAlias = Any
"""A work-item's handle on the few neighbouring lanes that share one element with it."""

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: set[Callable[..., Any]] = set()
DEVICE_FUNCTIONS: set[Callable[..., Any]] = set()
INTRINSICS: set[Callable[..., Any]] = set()
RESIDENT_LANES: dict[Callable[..., Any], int] = {}


def kernel(function: Function) -> Function:
    """Declare a function that a device can launch."""
    KERNELS.add(function)
    return device_function(function)


def resident_lanes(count: int) -> Callable[[Function], Function]:
    """Ask that `count` lanes of a kernel fit on one compute unit of a GPU, at fewer registers each.

    For kernels that mostly wait on memory. A compiler may ignore it.
    """

    def declare(function: Function) -> Function:
        RESIDENT_LANES[function] = count
        return function

    return declare


def device_function(function: Function) -> Function:
    """Declare a function, or a method of a named tuple, that kernels can call."""
    DEVICE_FUNCTIONS.add(function)
    return function


def intrinsic(function: Function) -> Callable[..., Any]:
    """Declare a numba intrinsic, to be registered with whichever compiler needs it."""
    INTRINSICS.add(function)
    return device_function(function)


@dataclass(frozen=True)
class Local:
    """An argument that the kernel receives as `size` elements of uninitialised local memory.

    The size is compiled in, so it must come from a few classes, never from the input's shape.
    A work-group may hold 48 KiB in all on a GPU, and 256 KiB where it is a single lane.
    """

    dtype: DTypeLike
    size: int


class Static(int):
    """An integer argument that is compiled in: loops over it unroll and branches on it vanish."""
