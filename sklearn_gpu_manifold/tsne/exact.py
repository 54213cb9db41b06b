"""Repulsion summed over all pairs, a tile at a time, in any dimension."""

from __future__ import annotations

from collections.abc import Callable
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
    private_array,
)
from .pairs import AXES_AT_ONCE, ONE, ZERO, Repulsion, Space, Step, three_gaps

_TILE_VALUES = 4096  # 16 KiB of local memory for the sources, and at most as much for the sums
_CHUNK = 64  # sources whose pushes a lane keeps, past three dimensions
# The targets of a group, and the lanes that share each. Few targets make enough groups to fill a
# GPU; many spread the cost of loading a tile.
_GPU_SHAPE, _CPU_SHAPE = (32, 8), (64, 1)


class _Tiling(NamedTuple):
    n_targets: int
    n_stripes: int
    n_sources: int
    tile: Array  # the sources' coordinates, axis by axis
    sums: Array  # for each stripe of each target: the similarity, and the force on each axis


class _Stripe(NamedTuple):
    """The part of a tile that one lane passes by its target."""

    values: Array
    pitch: int
    length: int
    own: Scalar  # the source that is the target itself, if it is in range


class AllPairs:
    """Exact repulsion. It costs time in the square of the number of points, but no memory."""

    def __init__(self, device: Device, space: Space) -> None:
        self._space = space
        n_targets, n_stripes = _GPU_SHAPE if device.is_wide else _CPU_SHAPE
        n_sources = max(_TILE_VALUES // space.n_axes, 1)
        while n_targets * n_stripes * (space.n_axes + 1) > _TILE_VALUES and n_targets > 1:
            n_targets, n_stripes = (
                (n_targets, n_stripes // 2) if n_stripes > 1 else (n_targets // 2, 1)
            )
        self._tiling = _Tiling(
            Static(n_targets),
            Static(n_stripes),
            Static(n_sources),
            Local(np.float32, n_sources * space.n_axes),
            Local(np.float32, n_targets * n_stripes * (space.n_axes + 1)),
        )

    def repel(self, device: Device, points: Array, out: Repulsion) -> None:
        """Write the repulsion of the points on one another."""
        self.repel_from(device, points, points, out)

    def record(self, device: Device, step: Step) -> Callable[[], None]:
        """The cheapest way to repeat a step that calls `repel`."""
        return device.record_launches(step)

    def repel_from(self, device: Device, sources: Array, targets: Array, out: Repulsion) -> None:
        """Write the repulsion of `sources` on `targets`. If they are one array, skip each self."""
        tiling = self._tiling
        device.for_each_group(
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
    n_sums = space.n_axes + 1
    for index in group_share(item, 0, n_slots * n_sums):
        tiling.sums[index] = ZERO
    for start in range(0, n_sources, tiling.n_sources):
        count = min(tiling.n_sources, n_sources - start)
        length = (count + tiling.n_stripes - 1) // tiling.n_stripes
        _load_tile(item, space, tiling, advance(sources, start * space.n_axes), count)
        group_barrier(item)
        for slot in group_share(item, 0, n_slots):
            row = min(first_row + slot % tiling.n_targets, n_targets - 1)
            first = slot // tiling.n_targets * length
            stripe = _Stripe(
                advance(tiling.tile, first),
                tiling.n_sources,
                min(length, count - first),
                np.int32(row - start - first if skip_self else -1),
            )
            here, sums = advance(targets, row * space.n_axes), advance(tiling.sums, slot * n_sums)
            if space.n_axes <= AXES_AT_ONCE:
                _add_in_registers(space, stripe, here, sums)
            else:
                _add_axis_by_axis(space, stripe, here, sums)
        group_barrier(item)
    for target in group_share(item, 0, min(tiling.n_targets, n_targets - first_row)):
        row, sums = first_row + target, advance(tiling.sums, target * n_sums)
        for other in range(1, tiling.n_stripes):
            for which in range(n_sums):
                sums[which] += sums[other * tiling.n_targets * n_sums + which]
        out.similarities[row] = sums[0]
        for axis in range(space.n_axes):
            out.forces[row * space.n_axes + axis] = sums[1 + axis]


@device_function
def _load_tile(item: Item, space: Space, tiling: _Tiling, sources: Array, count: int) -> None:
    for source in group_share(item, 0, count):
        for axis in range(space.n_axes):
            tiling.tile[axis * tiling.n_sources + source] = sources[source * space.n_axes + axis]


@device_function
def _add_in_registers(space: Space, stripe: _Stripe, here: Array, sums: Array) -> None:
    x = y = z = total = ZERO
    past_own = -np.float32(stripe.own)  # a float: LLVM would count an integer in 64-bit lanes
    for source in range(stripe.length):
        dx, dy, dz = three_gaps(here, advance(stripe.values, source), stripe.pitch, 0, space.n_axes)
        similarity, falloff = space.pair_terms(dx * dx + dy * dy + dz * dz)
        push = similarity * falloff
        x, y, z = x + push * dx, y + push * dy, z + push * dz
        total += similarity if past_own else ZERO
        past_own += ONE
    sums[0] += total
    sums[1] += x
    if space.n_axes > 1:
        sums[2] += y
    if space.n_axes > 2:
        sums[3] += z


@device_function
def _add_axis_by_axis(space: Space, stripe: _Stripe, here: Array, sums: Array) -> None:
    """For any dimension: every inner loop runs over sources, so that it vectorises."""
    terms = private_array(_CHUNK, np.float32)  # squared distances, and then pushes
    for start in range(0, stripe.length, _CHUNK):
        count, total = min(_CHUNK, stripe.length - start), ZERO
        for i in range(count):
            terms[i] = ZERO
        for axis in range(space.n_axes):
            place, there = here[axis], advance(stripe.values, axis * stripe.pitch + start)
            for i in range(count):
                terms[i] += (place - there[i]) * (place - there[i])
        for i in range(count):
            similarity, falloff = space.pair_terms(terms[i])
            terms[i] = similarity * falloff
            total += similarity if np.int32(start + i) != stripe.own else ZERO
        sums[0] += total
        for axis in range(space.n_axes):
            place, there = here[axis], advance(stripe.values, axis * stripe.pitch + start)
            force = ZERO
            for i in range(count):
                force += terms[i] * (place - there[i])
            sums[1 + axis] += force
