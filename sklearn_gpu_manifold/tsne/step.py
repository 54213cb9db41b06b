"""One step of gradient descent, and the divergence that it descends."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    advance,
    device_function,
    fast_divide,
    fast_log2,
    kernel,
    team_lane,
    team_share,
    team_sum,
)
from ..matrices import Csr
from .pairs import AXES_AT_ONCE, ZERO, Space, squared_gap, three_gaps

_GAIN_RISE, _GAIN_DECAY, _LEAST_GAIN = np.float32(0.2), np.float32(0.8), np.float32(0.01)
# The furthest that a coordinate moves at once. Without it, a hub's neighbours throw it far away.
_LONGEST_STEP = np.float32(5)
_TINY = np.float32(1e-30)
_LANES_PER_ROW = 16


class Rates(NamedTuple):
    """The settings of a phase of descent."""

    exaggeration: float
    learning_rate: float
    momentum: float


class Motion(NamedTuple):
    """What descent remembers of each coordinate."""

    velocities: Array
    gains: Array
    squared_gradients: Array  # times the squared gain, from the last step

    @classmethod
    def at_rest(cls, device: Device, shape: tuple[int, int]) -> Motion:
        """The state at the start of a phase."""
        velocities, squared = device.zeros(shape, np.float32), device.zeros(shape, np.float32)
        return cls(velocities, device.full(shape, 1, np.float32), squared)


class Field(NamedTuple):
    """What acts on the points that move."""

    affinities: Csr  # from them to `anchors`
    anchors: Array
    repulsion: Array
    normalizers: Array  # the total similarity: one for all rows, or one for each
    normalizer_stride: int
    anchor_totals: Array
    centering: float  # the share of `anchor_totals` that is taken off every point


def descend(
    device: Device,
    space: Space,
    field: Field,
    rates: Rates,
    motion: Motion,
    points: Array,
    out: Array,
) -> None:
    """Write where one step takes `points`."""
    arguments = space, field, rates, 2 * space.steepness, motion, points, out
    device.for_each_team(_descend, len(points), *arguments, width=_LANES_PER_ROW)


def row_divergences(device: Device, space: Space, affinities: Csr, points: Array) -> Array:
    """Each row's sum of `affinity * log2(affinity / similarity)`."""
    out = device.empty(len(points), np.float32)
    arguments = space, affinities, points, out
    device.for_each_team(_row_divergence, len(points), *arguments, width=_LANES_PER_ROW)
    return out


@kernel
def _descend(
    team: Team,
    row: int,
    space: Space,
    field: Field,
    rates: Rates,
    gradient_scale: Scalar,
    motion: Motion,
    points: Array,
    out: Array,
) -> None:
    """A team owns a point. It sums the attraction, and writes the point's motion and new place."""
    here = advance(points, row * space.n_axes)
    for first in range(0, space.n_axes, AXES_AT_ONCE):
        x, y, z = _attraction(team, space, field, row, here, first)
        for axis in team_share(team, first, min(first + AXES_AT_ONCE, space.n_axes)):
            index = row * space.n_axes + axis
            pull = x if axis == first else y if axis == first + 1 else z
            normalizer = max(field.normalizers[row * field.normalizer_stride], _TINY)
            push = fast_divide(field.repulsion[index], normalizer)
            gradient = gradient_scale * (rates.exaggeration * pull - push)
            velocity = _accelerate(motion, rates, index, gradient)
            out[index] = here[axis] + (velocity - field.centering * field.anchor_totals[axis])


@device_function
def _attraction(
    team: Team, space: Space, field: Field, row: int, here: Array, first: int
) -> tuple[Scalar, Scalar, Scalar]:
    """The pull of a row's neighbours, on three axes from `first`."""
    graph, n_axes = field.affinities, space.n_axes
    x = y = z = ZERO
    for edge in team_share(team, graph.indptr[row], graph.indptr[row + 1]):
        there = advance(field.anchors, graph.indices[edge] * n_axes)
        spread = space.pair_spread(squared_gap(here, there, n_axes))
        pull = fast_divide(graph.data[edge], spread)
        dx, dy, dz = three_gaps(here, there, 1, first, n_axes)
        x, y, z = x + pull * dx, y + pull * dy, z + pull * dz
    y = team_sum(team, y) if n_axes > 1 else ZERO
    z = team_sum(team, z) if n_axes > 2 else ZERO
    return team_sum(team, x), y, z


@device_function
def _accelerate(motion: Motion, rates: Rates, index: int, gradient: Scalar) -> Scalar:
    """A coordinate's new velocity. Its gain rises for as long as it keeps going downhill."""
    velocity, gain = motion.velocities[index], motion.gains[index]
    downhill = (velocity < ZERO) & (gradient > ZERO) | (velocity > ZERO) & (gradient < ZERO)
    gain = max(gain + _GAIN_RISE if downhill else gain * _GAIN_DECAY, _LEAST_GAIN)
    gradient *= gain
    velocity = rates.momentum * velocity - rates.learning_rate * gradient
    velocity = min(max(velocity, -_LONGEST_STEP), _LONGEST_STEP)
    motion.velocities[index], motion.gains[index] = velocity, gain
    motion.squared_gradients[index] = gradient * gradient
    return velocity


@kernel
def _row_divergence(
    team: Team, row: int, space: Space, graph: Csr, points: Array, out: Array
) -> None:
    """A team owns a row of affinities."""
    here, total = advance(points, row * space.n_axes), ZERO
    for edge in team_share(team, graph.indptr[row], graph.indptr[row + 1]):
        there = advance(points, graph.indices[edge] * space.n_axes)
        spread = space.pair_spread(squared_gap(here, there, space.n_axes))
        affinity = graph.data[edge]
        total += affinity * (fast_log2(max(affinity, _TINY)) + space.exponent * fast_log2(spread))
    total = team_sum(team, total)
    if team_lane(team) == 0:
        out[row] = total
