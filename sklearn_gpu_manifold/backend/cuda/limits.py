"""Facts that the compiler and the launcher must agree on."""

from __future__ import annotations

from typing import NamedTuple

from ..declarations import RESIDENT_LANES
from ..signature import Signature
from ..tile import TileShape

WARP = 32

TENSOR_CORE_TILE = TileShape(
    rows=WARP,
    block_rows=WARP,
    lanes=WARP,
    depth_granule=32,
    value_bits=16,
    rounding_share=2.0**-9,
    one_layout=True,
    most_splits=4,
)


FIRST_TENSOR_CORE_CAPABILITY = (8, 0)
"""Ampere brought the 16 x 8 x 16 half-precision product."""

# Every card holds 16 blocks and 1,024 threads on a multiprocessor. These hold twice the threads.
_MOST_BLOCKS = 16
_ROOMY_CAPABILITIES = ((8, 0), (9, 0), (10, 0))


class Target(NamedTuple):
    """What a kernel is compiled for."""

    compute_capability: tuple[int, int]
    tensor_cores: bool  # one value in a process: numba binds a record's methods only once


def threads_per_block(signature: Signature) -> int:
    """A work-group is a block. Items and teams are packed into blocks of four warps."""
    return signature.width if signature.style == "groups" else 4 * WARP


def launch_bounds(signature: Signature, target: Target) -> tuple[int, ...]:
    """The threads in a block and, if the kernel asks, the blocks that must fit a multiprocessor."""
    threads = threads_per_block(signature)
    if signature.kernel not in RESIDENT_LANES:
        return (threads,)
    most = 2048 if target.compute_capability in _ROOMY_CAPABILITIES else 1024
    return threads, min(min(RESIDENT_LANES[signature.kernel], most) // threads, _MOST_BLOCKS)
