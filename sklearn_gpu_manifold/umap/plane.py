"""An epoch in two dimensions, where a pair's gap stays in registers until it is a force."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Item,
    Local,
    Scalar,
    advance,
    device_function,
    group_barrier,
    group_id,
    group_share,
    kernel,
    local_id,
)
from .epoch import (
    BLOCK,
    Descent,
    Forces,
    Scene,
    moved_on,
    next_step,
    pull_at,
    push_at,
    repulsion_on,
    sample_of,
)
from .schedule import PULLS, turn_at

_BLOCK_PULLS = PULLS * BLOCK


class PlaneMemory(NamedTuple):
    """A block's local memory. Each array holds all first coordinates, then all second ones."""

    samples: Array
    pulls: Array  # a row of points for each pull: gaps at first, then forces
    sums: Array  # each point's pushes, then its whole force, then its step


def plane_memory(n_pushes: int) -> PlaneMemory:
    """What `move_in_plane` works in."""
    return PlaneMemory(
        samples=Local(np.float32, 2 * n_pushes),
        pulls=Local(np.float32, 2 * _BLOCK_PULLS),
        sums=Local(np.float32, 2 * BLOCK),
    )


@kernel
def move_in_plane(
    item: Item, scene: Scene, forces: Forces, descent: Descent, work: PlaneMemory
) -> None:
    """A group owns a block of points, and writes them to `scene.moved` after a step.

    The samples apart, a lane touches only its own points' part of the local memory.
    """
    block = group_id(item)
    first, epoch = block * BLOCK, descent.epochs[block]
    draws, n_pushes = descent.draws, descent.draws.n_pushes
    turn = turn_at(draws.schedule, draws.first_tick + epoch)
    for push in group_share(item, 0, n_pushes):
        at = 2 * sample_of(draws, epoch, block, push)
        work.samples[push] = scene.targets[at]
        work.samples[n_pushes + push] = scene.targets[at + 1]
    group_barrier(item)
    own = advance(scene.places, 2 * first)
    for point in group_share(item, 0, BLOCK):  # the pushes' arithmetic hides the gathers' waits
        x, y, slot = own[2 * point], own[2 * point + 1], turn.first_slot(first + point)
        for pull in range(PULLS):
            end, at = 2 * turn.pulling_end(slot, pull), pull * BLOCK + point
            work.pulls[at] = x - scene.targets[end]
            work.pulls[_BLOCK_PULLS + at] = y - scene.targets[end + 1]
        pushed = _sum_pushes(forces, work.samples, n_pushes, x, y)
        work.sums[point], work.sums[BLOCK + point] = pushed
    for at in group_share(item, 0, _BLOCK_PULLS):
        x, y = work.pulls[at], work.pulls[_BLOCK_PULLS + at]
        strength = pull_at(forces, x * x + y * y + forces.least_square)
        work.pulls[at], work.pulls[_BLOCK_PULLS + at] = strength * x, strength * y
    for point in group_share(item, 0, BLOCK):
        repulsion = repulsion_on(forces, descent, epoch, first + point)
        x, y = repulsion * work.sums[point], repulsion * work.sums[BLOCK + point]
        for pull in range(PULLS):
            x += work.pulls[pull * BLOCK + point]
            y += work.pulls[_BLOCK_PULLS + pull * BLOCK + point]
        work.sums[point], work.sums[BLOCK + point] = x, y
    _take_steps(item, scene, forces, descent, epoch, work.sums)
    if local_id(item) == 0:
        descent.epochs[block] = epoch + 1


@device_function
def _sum_pushes(
    forces: Forces, samples: Array, n_pushes: int, x: Scalar, y: Scalar
) -> tuple[Scalar, Scalar]:
    along_x = along_y = np.float32(0)
    for push in range(n_pushes):
        gap_x, gap_y = x - samples[push], y - samples[n_pushes + push]
        strength = push_at(forces, gap_x * gap_x + gap_y * gap_y + forces.least_square)
        along_x += strength * gap_x
        along_y += strength * gap_y
    return along_x, along_y


@device_function
def _take_steps(
    item: Item, scene: Scene, forces: Forces, descent: Descent, epoch: Scalar, sums: Array
) -> None:
    first = group_id(item) * BLOCK
    rate, momentum = descent.plan.rates[epoch], descent.plan.momenta[epoch]
    if scene.has_outer_force:
        for point in group_share(item, 0, BLOCK):
            sums[point] += scene.force[2 * (first + point)]
            sums[BLOCK + point] += scene.force[2 * (first + point) + 1]
    for point in group_share(item, 0, BLOCK):
        x, y = sums[point], sums[BLOCK + point]
        step = next_step(forces, descent, rate, first + point, x * x + y * y)
        sums[point], sums[BLOCK + point] = step * x, step * y
    own, out = advance(scene.places, 2 * first), advance(scene.moved, 2 * first)
    for point in group_share(item, 0, BLOCK):
        x = moved_on(own[2 * point], out[2 * point], momentum, sums[point])
        y = moved_on(own[2 * point + 1], out[2 * point + 1], momentum, sums[BLOCK + point])
        out[2 * point], out[2 * point + 1] = x, y
