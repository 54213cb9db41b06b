"""Repulsion summed over all pairs, a tile at a time, in any dimension."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Item,
    Local,
    Scalar,
    Static,
    advance,
    device_function,
    group_barrier,
    group_id,
    group_share,
    kernel,
)
from .pairs import AXES_AT_ONCE, ZERO, Repulsion, Space, is_gpu, squared_gap, three_gaps

_TILE_VALUES = 4096  # 16 KiB of local memory
_SUMS = AXES_AT_ONCE + 1
# The targets of a group, and the lanes that share each. Few targets make enough groups to fill a
# GPU; many spread the cost of loading a tile.
_GPU_SHAPE, _CPU_SHAPE = (32, 8), (64, 1)


class _Tiling(NamedTuple):
    n_targets: int
    n_stripes: int
    n_sources: int
    tile: Array  # the sources' coordinates, axis by axis
    sums: Array  # for each stripe of each target: three forces and the similarity


class AllPairs:
    """Exact repulsion. It costs time in the square of the number of points, but no memory."""

    can_record = True

    def __init__(self, device: Device, space: Space) -> None:
        self._device, self._space = device, space
        n_targets, n_stripes = _GPU_SHAPE if is_gpu(device) else _CPU_SHAPE
        n_sources = max(_TILE_VALUES // space.n_axes, 1)
        self._tiling = _Tiling(
            *map(Static, (n_targets, n_stripes, n_sources)),
            Local(np.float32, n_sources * space.n_axes),
            Local(np.float32, n_targets * n_stripes * _SUMS),
        )

    def repel(self, points: Array, out: Repulsion) -> None:
        """Write the repulsion of the points on one another."""
        self.repel_from(points, points, out)

    def repel_from(self, sources: Array, targets: Array, out: Repulsion) -> None:
        """Write the repulsion of `sources` on `targets`. If they are one array, skip each self."""
        tiling = self._tiling
        self._device.for_each_group(
            _repel_tiles,
            -(-len(targets) // tiling.n_targets),
            *(self._space, tiling, sources, len(sources), targets, len(targets)),
            *(sources is targets, out),
            lanes=tiling.n_targets * tiling.n_stripes,
        )


@kernel
def _repel_tiles(
    item: Item,
    space: Space,
    tiling: _Tiling,
    sources: Array,
    n_sources: int,
    targets: Array,
    n_targets: int,
    skip_self: bool,
    out: Repulsion,
) -> None:
    """A group owns a block of targets, and passes every tile of sources by them."""
    first_row, n_slots = group_id(item) * tiling.n_targets, tiling.n_targets * tiling.n_stripes
    for first_axis in range(0, space.n_axes, AXES_AT_ONCE):
        for index in group_share(item, 0, n_slots * _SUMS):
            tiling.sums[index] = ZERO
        for start in range(0, n_sources, tiling.n_sources):
            count = min(tiling.n_sources, n_sources - start)
            _load_tile(item, space, tiling, advance(sources, start * space.n_axes), count)
            group_barrier(item)
            for slot in group_share(item, 0, n_slots):
                row = min(first_row + slot % tiling.n_targets, n_targets - 1)
                own = np.int32(row - start if skip_self else -1)
                here = advance(targets, row * space.n_axes)
                _add_stripe(space, tiling, slot, count, here, own, first_axis)
            group_barrier(item)
        for target in group_share(item, 0, min(tiling.n_targets, n_targets - first_row)):
            row = first_row + target
            out.similarities[row] = _over_stripes(tiling, target, AXES_AT_ONCE)
            for axis in range(first_axis, min(first_axis + AXES_AT_ONCE, space.n_axes)):
                force = _over_stripes(tiling, target, axis - first_axis)
                out.forces[row * space.n_axes + axis] = force
        group_barrier(item)


@device_function
def _load_tile(item: Item, space: Space, tiling: _Tiling, sources: Array, count: int) -> None:
    for source in group_share(item, 0, count):
        for axis in range(space.n_axes):
            tiling.tile[axis * tiling.n_sources + source] = sources[source * space.n_axes + axis]


@device_function
def _add_stripe(
    space: Space, tiling: _Tiling, slot: int, count: int, here: Array, own: Scalar, first_axis: int
) -> None:
    """Add a stripe of the tile, except the source `own`, to a slot's sums."""
    length = (count + tiling.n_stripes - 1) // tiling.n_stripes
    start = slot // tiling.n_targets * length
    x = y = z = total = ZERO
    for source in range(start, min(start + length, count)):
        there = advance(tiling.tile, source)
        squared = squared_gap(here, there, tiling.n_sources, space.n_axes)
        similarity, falloff = space.pair_terms(squared)
        dx, dy, dz = three_gaps(here, there, tiling.n_sources, first_axis, space.n_axes)
        push = similarity * falloff
        x, y, z = x + push * dx, y + push * dy, z + push * dz
        total += similarity if np.int32(source) != own else ZERO
    sums = advance(tiling.sums, slot * _SUMS)
    sums[0] += x
    sums[1] += y if space.n_axes > 1 else ZERO
    sums[2] += z if space.n_axes > 2 else ZERO
    sums[3] += total


@device_function
def _over_stripes(tiling: _Tiling, target: int, which: int) -> Scalar:
    total = ZERO
    for stripe in range(tiling.n_stripes):
        total += tiling.sums[(stripe * tiling.n_targets + target) * _SUMS + which]
    return total
