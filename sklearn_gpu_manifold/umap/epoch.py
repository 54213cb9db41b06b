"""One synchronous epoch: every point reads the old places and writes its own new one.

These are its draws, forces and steps. A work-group applies them to a block of points, by the kernel
of `plane.py` or of `space.py`.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Scalar,
    Static,
    advance,
    device_function,
    fast_divide,
    random_below,
    random_bits,
)
from .schedule import Schedule

BLOCK = 64
"""Points in a work-group. They share their negative samples, which saves nearly all gathers."""

MEMORY = np.float32(0.95)
"""The share of a point's mean squared force that lasts from one epoch to the next."""

# A point is repelled in proportion to its degree, up to this many pages of edges. Beyond them it is
# a hub: its negative samples are its neighbours, and would push it out of their midst.
_MOST_REPELLED_PAGES = np.float32(3)


class Forces(NamedTuple):
    """The strengths of one sampled edge and one negative sample, and three guards against zero."""

    curve: Any  # a `Curve`, or another record with its `odds_against`
    attraction: float
    repulsion: float
    softening: float  # added to a squared distance, it caps the push of a near sample
    least_square: float  # of a distance
    least_mean_square: float  # of a force: under it, steps shrink with the force


class Plan(NamedTuple):
    """A value for each epoch."""

    rates: Array  # the length of a typical step
    ramp: Array  # the share of the repulsion that acts
    momenta: Array  # the share of the last move that is repeated


class Draws(NamedTuple):
    """Which points pull and push on a point in each epoch."""

    schedule: Schedule
    first_tick: int  # of the schedule's clock
    n_pushes: Static  # negative samples for each point in an epoch
    n_targets: int  # the rows that they come from
    seed: int
    by_block: bool  # whether blocks draw different ones


class Descent(NamedTuple):
    """What lasts from epoch to epoch. It is all on the device, so that epochs can be replayed."""

    draws: Draws
    plan: Plan
    epochs: Array  # each block's count of epochs done
    mean_squares: Array  # of each point's force. Infinity holds a point still.


class Scene(NamedTuple):
    """The arrays of one epoch, each with rows of `width` coordinates."""

    places: Array
    targets: Array  # what pulls and pushes: in a fit, `places` itself
    moved: Array  # the places of the epoch before, which those of the next one replace
    force: Array  # one to add, if `has_outer_force`. A kernel may overwrite it.
    has_outer_force: bool
    n_axes: int  # the coordinates before the zeros that pad a row
    width: int


@device_function
def sample_of(draws: Draws, epoch: Scalar, block: int, push: int) -> Scalar:
    """The row of one of a block's negative samples."""
    key = random_bits(random_bits(draws.seed, epoch), block * draws.by_block)
    return random_below(random_bits(key, push), draws.n_targets)


@device_function
def pull_at(forces: Forces, square: Scalar) -> Scalar:
    """The cross-entropy's force along an edge of this squared length, for each unit of gap."""
    odds = forces.curve.odds_against(square)
    return fast_divide(-forces.attraction * odds, square * odds + square)


@device_function
def push_at(forces: Forces, square: Scalar) -> Scalar:
    """Its force away from a negative sample, for each unit of gap and of `repulsion_on`."""
    odds, softened = forces.curve.odds_against(square), square + forces.softening
    return fast_divide(np.float32(1), softened * odds + softened)


@device_function
def repulsion_on(forces: Forces, descent: Descent, epoch: Scalar, point: int) -> Scalar:
    """The weight of a point's negative samples in an epoch."""
    pages = advance(descent.draws.schedule.first_pages, point)
    share = fast_divide(_MOST_REPELLED_PAGES, np.float32(np.int32(pages[1] - pages[0])))
    return forces.repulsion * descent.plan.ramp[epoch] * min(share, np.float32(1))


@device_function
def next_step(forces: Forces, descent: Descent, rate: Scalar, point: int, square: Scalar) -> Scalar:
    """Record a point's squared force, and give the rate over its root mean: that bounds a step."""
    mean = MEMORY * descent.mean_squares[point] + (np.float32(1) - MEMORY) * square
    mean = max(mean, forces.least_mean_square)
    descent.mean_squares[point] = mean
    return rate / np.float32(math.sqrt(mean))


@device_function
def moved_on(now: Scalar, before: Scalar, momentum: Scalar, step: Scalar) -> Scalar:
    """A coordinate after a step, and a share of its last move."""
    return now + (momentum * (now - before) + step)
