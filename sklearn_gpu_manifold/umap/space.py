"""An epoch in three or more dimensions: one pass for the distances, and one for the forces.

A CPU's vectors run across the points for the negative samples, which a block shares, and across
the coordinates for the edges, whose far ends lie anywhere.
"""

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
    private_array,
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

_VECTOR = 8  # the floats that a CPU takes at once


class SpaceMemory(NamedTuple):
    """A block's local memory. Pulls and pushes are squared distances at first, then strengths."""

    samples: Array  # where their rows start among the targets
    ends: Array  # the same for the edges' far ends: a row of points for each pull
    pulls: Array  # a row of points for each pull
    pushes: Array  # a row of points for each sample
    column: Array  # a value for each point


def row_width(n_axes: int) -> int:
    """Whole vectors, so that a loop over a row has no remainder; unless half would be padding."""
    return n_axes if 2 * n_axes <= _VECTOR else n_axes + -n_axes % _VECTOR


def space_memory(n_pushes: int) -> SpaceMemory:
    """What `move_in_space` works in."""
    return SpaceMemory(
        samples=Local(np.int64, n_pushes),
        ends=Local(np.int64, PULLS * BLOCK),
        pulls=Local(np.float32, PULLS * BLOCK),
        pushes=Local(np.float32, n_pushes * BLOCK),
        column=Local(np.float32, BLOCK),
    )


@kernel
def move_in_space(
    item: Item, scene: Scene, forces: Forces, descent: Descent, work: SpaceMemory
) -> None:
    """A group owns a block of points, and writes them to `scene.moved` after a step.

    The samples apart, a lane touches only its own points' part of the local memory.
    """
    block, width = group_id(item), scene.width
    first, epoch = block * BLOCK, descent.epochs[block]
    draws, n_pushes = descent.draws, descent.draws.n_pushes
    turn = turn_at(draws.schedule, draws.first_tick + epoch)
    for push in group_share(item, 0, n_pushes):
        work.samples[push] = sample_of(draws, epoch, block, push) * width
    group_barrier(item)
    for point in group_share(item, 0, BLOCK):
        slot = turn.first_slot(first + point)
        for pull in range(PULLS):
            work.ends[pull * BLOCK + point] = turn.pulling_end(slot, pull) * width
    for point in group_share(item, 0, BLOCK):
        _measure_edges(scene, forces, first, point, work)
    for at in group_share(item, 0, PULLS * BLOCK):
        work.pulls[at] = pull_at(forces, work.pulls[at])

    _measure_samples(item, scene, forces, n_pushes, work)
    for point in group_share(item, 0, BLOCK):
        work.column[point] = repulsion_on(forces, descent, epoch, first + point)
    for push in range(n_pushes):
        for point in group_share(item, 0, BLOCK):
            at = push * BLOCK + point
            work.pushes[at] = work.column[point] * push_at(forces, work.pushes[at])
    _write_pushes(item, scene, n_pushes, work)

    rate, momentum = descent.plan.rates[epoch], descent.plan.momenta[epoch]
    for point in group_share(item, 0, BLOCK):
        work.column[point] = _add_pulls(scene, first, point, work)
    for point in group_share(item, 0, BLOCK):
        work.column[point] = next_step(forces, descent, rate, first + point, work.column[point])
    for point in group_share(item, 0, BLOCK):
        for at in range((first + point) * width, (first + point + 1) * width):
            step = work.column[point] * scene.force[at]
            scene.moved[at] = moved_on(scene.places[at], scene.moved[at], momentum, step)
    if local_id(item) == 0:
        descent.epochs[block] = epoch + 1


@device_function
def _measure_edges(scene: Scene, forces: Forces, first: int, point: int, work: SpaceMemory) -> None:
    """Write the squared lengths of a point's edges, in one pass over its coordinates."""
    own = advance(scene.places, (first + point) * scene.width)
    squares = private_array(PULLS, np.float32)
    for pull in range(PULLS):
        squares[pull] = forces.least_square
    for axis in range(scene.width):
        for pull in range(PULLS):
            gap = own[axis] - scene.targets[work.ends[pull * BLOCK + point] + axis]
            squares[pull] += gap * gap
    for pull in range(PULLS):
        work.pulls[pull * BLOCK + point] = squares[pull]


@device_function
def _fetch_column(item: Item, scene: Scene, axis: int, column: Array) -> None:
    own = advance(scene.places, group_id(item) * BLOCK * scene.width + axis)
    for point in group_share(item, 0, BLOCK):
        column[point] = own[point * scene.width]


@device_function
def _measure_samples(
    item: Item, scene: Scene, forces: Forces, n_pushes: int, work: SpaceMemory
) -> None:
    """Write the squared distances from the points to the samples."""
    for at in group_share(item, 0, n_pushes * BLOCK):
        work.pushes[at] = forces.least_square
    for axis in range(scene.n_axes):
        _fetch_column(item, scene, axis, work.column)
        for point in group_share(item, 0, BLOCK):
            for push in range(n_pushes):
                gap = work.column[point] - scene.targets[work.samples[push] + axis]
                work.pushes[push * BLOCK + point] += gap * gap


@device_function
def _write_pushes(item: Item, scene: Scene, n_pushes: int, work: SpaceMemory) -> None:
    """Write the samples' force to `scene.force`, on top of any outer force."""
    for axis in range(scene.n_axes):
        _fetch_column(item, scene, axis, work.column)
        for point in group_share(item, 0, BLOCK):
            total = np.float32(0)
            for push in range(n_pushes):
                gap = work.column[point] - scene.targets[work.samples[push] + axis]
                total += work.pushes[push * BLOCK + point] * gap
            work.column[point] = total
        out = advance(scene.force, group_id(item) * BLOCK * scene.width + axis)
        for point in group_share(item, 0, BLOCK):
            at, total = point * scene.width, work.column[point]
            out[at] = total + out[at] if scene.has_outer_force else total


@device_function
def _add_pulls(scene: Scene, first: int, point: int, work: SpaceMemory) -> Scalar:
    """Add a point's edges to its row of `scene.force`, and give that row's squared length."""
    row, square = (first + point) * scene.width, np.float32(0)
    own, force = advance(scene.places, row), advance(scene.force, row)
    for axis in range(scene.width):
        total = force[axis]
        for pull in range(PULLS):
            at = pull * BLOCK + point
            total += work.pulls[at] * (own[axis] - scene.targets[work.ends[at] + axis])
        force[axis] = total
        square += total * total
    return square
