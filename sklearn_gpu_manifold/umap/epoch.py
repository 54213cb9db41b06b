"""One synchronous epoch: every point reads the old places and writes its own new one.

A work-group owns a block of points and walks their coordinates two at a time, so one kernel
serves any number of components. Its local arrays hold a column for each point. A lane touches only
its own points' columns, and on a CPU each loop over the points is a vector loop.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Item,
    Local,
    Scalar,
    advance,
    device_function,
    fast_divide,
    group_barrier,
    group_id,
    group_share,
    kernel,
    local_id,
    random_below,
    random_bits,
)
from .curve import Curve
from .schedule import PULLS, Schedule

BLOCK = 64
"""Points in a work-group. They share their negative samples, which saves nearly all gathers."""

PUSHES = 32
"""Negative samples for each point in an epoch. Fewer are quicker, and keep fewer neighbours."""

MEMORY = np.float32(0.95)
"""The share of a point's mean squared force that lasts from one epoch to the next."""

_PUSHES_AT_ONCE = 4  # summed in registers between two visits to local memory


class Forces(NamedTuple):
    """The strengths of one sampled edge and one negative sample, and three guards against zero."""

    curve: Curve
    attraction: float
    repulsion: float
    softening: float  # added to a squared distance, it caps the push of a near sample
    least_square: float  # of a distance
    least_mean_square: float  # of a force: under it, steps shrink with the force


class Descent(NamedTuple):
    """What lasts from epoch to epoch. It is all on the device, so that epochs can be replayed."""

    schedule: Schedule
    rates: Array  # the length of a typical step in each epoch
    ramp: Array  # the share of the repulsion that acts in each epoch
    epochs: Array  # each block's count of epochs done
    mean_squares: Array  # of each point's force
    width: int  # coordinates in a row: even, padded with a zero
    n_targets: int  # the rows that negative samples come from
    seed: int
    by_block: bool  # whether blocks draw different samples


class Workspace(NamedTuple):
    """A block's local memory. Arrays of pairs hold all first coordinates, then all second ones."""

    own: Array
    partners: Array
    samples: Array
    strengths: Array  # a row for each pull, then each push: squared distances at first
    force: Array
    steps: Array  # squared forces at first


WORKSPACE = Workspace(
    own=Local(np.float32, 2 * BLOCK),
    partners=Local(np.float32, 2 * PULLS * BLOCK),
    samples=Local(np.float32, 2 * PUSHES),
    strengths=Local(np.float32, (PULLS + PUSHES) * BLOCK),
    force=Local(np.float32, 2 * BLOCK),
    steps=Local(np.float32, BLOCK),
)


@kernel
def move_block(
    item: Item,
    places: Array,
    targets: Array,
    moved: Array,
    has_outer_force: bool,
    forces: Forces,
    descent: Descent,
    work: Workspace,
) -> None:
    """A group owns a block of `places`, and writes it to `moved` after a step.

    The points are pulled and pushed by `targets`, which in a fit is `places` itself. With
    `has_outer_force`, `moved` holds a force to add.
    """
    block, width, schedule = group_id(item), descent.width, descent.schedule
    first, epoch = block * BLOCK, descent.epochs[block]
    own, out = advance(places, first * width), advance(moved, first * width)
    turn = epoch % schedule.period
    partners = advance(schedule.partners, (turn * schedule.n_points + first) * PULLS)
    key = random_bits(random_bits(descent.seed, epoch), block * descent.by_block)

    for at in group_share(item, 0, (PULLS + PUSHES) * BLOCK):
        work.strengths[at] = forces.least_square
    for point in group_share(item, 0, BLOCK):
        work.steps[point] = np.float32(0)
    for axis in range(0, width, 2):
        _gather(item, advance(own, axis), advance(targets, axis), partners, key, descent, work)
        _add_squared_gaps(item, work)
    _to_strengths(item, forces, descent.ramp[epoch], work.strengths)
    for axis in range(width - 2, -2, -2):  # backwards, since the last pair is still at hand
        if axis < width - 2:
            _gather(item, advance(own, axis), advance(targets, axis), partners, key, descent, work)
        _sum_forces(item, work)
        _store_forces(item, work, has_outer_force, width, advance(out, axis))
    mean_squares = advance(descent.mean_squares, first)
    _to_steps(item, descent.rates[epoch], forces.least_mean_square, mean_squares, work.steps)
    for point in group_share(item, 0, BLOCK):
        for axis in range(0, width, 2):
            at, step = point * width + axis, work.steps[point]
            out[at], out[at + 1] = own[at] + step * out[at], own[at + 1] + step * out[at + 1]
    if local_id(item) == 0:
        descent.epochs[block] = epoch + 1


@device_function
def _gather(
    item: Item,
    own: Array,
    targets: Array,
    partners: Array,
    key: Scalar,
    descent: Descent,
    work: Workspace,
) -> None:
    """Fetch two coordinates of the points, their partners and the block's negative samples."""
    width = descent.width
    group_barrier(item)
    for push in group_share(item, 0, PUSHES):
        at = random_below(random_bits(key, push), descent.n_targets) * width
        work.samples[push], work.samples[PUSHES + push] = targets[at], targets[at + 1]
    for point in group_share(item, 0, BLOCK):
        work.own[point], work.own[BLOCK + point] = own[point * width], own[point * width + 1]
        for pull in range(PULLS):
            at = partners[point * PULLS + pull] * width
            work.partners[pull * BLOCK + point] = targets[at]
            work.partners[(PULLS + pull) * BLOCK + point] = targets[at + 1]
    group_barrier(item)


@device_function
def _gap_to_partner(work: Workspace, point: int, pull: int) -> tuple[Scalar, Scalar]:
    x = work.own[point] - work.partners[pull * BLOCK + point]
    return x, work.own[BLOCK + point] - work.partners[(PULLS + pull) * BLOCK + point]


@device_function
def _gap_to_sample(work: Workspace, point: int, push: int) -> tuple[Scalar, Scalar]:
    x = work.own[point] - work.samples[push]
    return x, work.own[BLOCK + point] - work.samples[PUSHES + push]


@device_function
def _add_squared_gaps(item: Item, work: Workspace) -> None:
    for pull in range(PULLS):
        for point in group_share(item, 0, BLOCK):
            x, y = _gap_to_partner(work, point, pull)
            work.strengths[pull * BLOCK + point] += x * x + y * y
    for push in range(PUSHES):
        for point in group_share(item, 0, BLOCK):
            x, y = _gap_to_sample(work, point, push)
            work.strengths[(PULLS + push) * BLOCK + point] += x * x + y * y


@device_function
def _to_strengths(item: Item, forces: Forces, ramp: Scalar, strengths: Array) -> None:
    """Turn squared distances into the cross-entropy's force for each unit of gap."""
    one, repulsion = np.float32(1), ramp * forces.repulsion
    for at in group_share(item, 0, PULLS * BLOCK):
        square = strengths[at]
        odds = forces.curve.odds_against(square)
        strengths[at] = fast_divide(-forces.attraction * odds, square * (one + odds))
    for at in group_share(item, PULLS * BLOCK, (PULLS + PUSHES) * BLOCK):
        square = strengths[at]
        odds = forces.curve.odds_against(square)
        strengths[at] = fast_divide(repulsion, (forces.softening + square) * (one + odds))


@device_function
def _sum_forces(item: Item, work: Workspace) -> None:
    for point in group_share(item, 0, BLOCK):
        along_x = along_y = np.float32(0)
        for pull in range(PULLS):
            x, y = _gap_to_partner(work, point, pull)
            along_x += work.strengths[pull * BLOCK + point] * x
            along_y += work.strengths[pull * BLOCK + point] * y
        work.force[point], work.force[BLOCK + point] = along_x, along_y
    for batch in range(PUSHES // _PUSHES_AT_ONCE):
        for point in group_share(item, 0, BLOCK):
            along_x, along_y = work.force[point], work.force[BLOCK + point]
            for within in range(_PUSHES_AT_ONCE):
                push = batch * _PUSHES_AT_ONCE + within
                x, y = _gap_to_sample(work, point, push)
                along_x += work.strengths[(PULLS + push) * BLOCK + point] * x
                along_y += work.strengths[(PULLS + push) * BLOCK + point] * y
            work.force[point], work.force[BLOCK + point] = along_x, along_y


@device_function
def _store_forces(
    item: Item, work: Workspace, has_outer_force: bool, width: int, out: Array
) -> None:
    for point in group_share(item, 0, BLOCK):
        x, y, at = work.force[point], work.force[BLOCK + point], point * width
        if has_outer_force:
            x, y = x + out[at], y + out[at + 1]
        out[at], out[at + 1] = x, y
        work.steps[point] += x * x + y * y


@device_function
def _to_steps(item: Item, rate: Scalar, least: Scalar, mean_squares: Array, steps: Array) -> None:
    """Divide the rate by each point's own root mean square force, which bounds every step."""
    for point in group_share(item, 0, BLOCK):
        mean_square = max(
            MEMORY * mean_squares[point] + (np.float32(1) - MEMORY) * steps[point], least
        )
        mean_squares[point] = mean_square
        steps[point] = rate / np.float32(math.sqrt(mean_square))
