"""Turns distances to neighbours into the probabilities that the embedding should reproduce."""

from __future__ import annotations

import math

import numpy as np

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    advance,
    device_function,
    fast_exp2,
    kernel,
    team_share,
    team_sum,
)
from ..graph import ScaledSum, from_neighbors, symmetrize
from ..matrices import Csr
from .pairs import ONE, ZERO

_TOLERANCE = np.float32(1e-5)  # bits of entropy
_MOST_STEPS = 64
# Bounds on log2 of the precision, for squared distances scaled to at most 1.
_FLATTEST, _SHARPEST = np.float32(-24), np.float32(120)
_LONGEST_STEP = np.float32(6)
# Weights stop falling at 2**-50 of the largest: denormal products are slow on a CPU.
_MOST_HALVINGS = np.float32(50)
_LN2 = np.float32(math.log(2))


def neighbor_count(perplexity: float, n_others: int) -> int:
    """How many neighbours hold nearly all of a row's probability."""
    return min(n_others, int(3 * perplexity + 1))


def conditional_affinities(
    device: Device, indices: Array, distances: Array, perplexity: float, skip: int = 0
) -> Csr:
    """A Gaussian over each row's ascending neighbours, after the first `skip`. Rows sum to 1."""
    n_rows, width = distances.shape
    columns, weights = (device.empty((n_rows, width - skip), t) for t in (np.int32, np.float32))
    arguments = indices, distances, width, skip, math.log2(perplexity), columns, weights
    device.for_each_team(_calibrate, n_rows, *arguments, width=16)
    return from_neighbors(device, columns, weights)


def joint_affinities(device: Device, conditional: Csr) -> Csr:
    """The symmetric affinities, which sum to 1."""
    n_rows = conditional.n_rows
    row_length = conditional.indices.size // n_rows
    return symmetrize(device, conditional, ScaledSum(0.5 / n_rows), row_length)


@kernel
def _calibrate(
    team: Team,
    row: int,
    indices: Array,
    distances: Array,
    width: int,
    skip: int,
    entropy: Scalar,
    columns: Array,
    weights: Array,
) -> None:
    """A team owns a row, and writes the weights that have `entropy` bits, with their columns."""
    count, given = width - skip, advance(distances, row * width + skip)
    own = advance(weights, row * count)
    nearest, furthest = given[0], given[count - 1]
    for j in team_share(team, 0, count):
        columns[row * count + j] = indices[row * width + skip + j]
        # Scaled before squaring, so that no magnitude of the data overflows or vanishes.
        gap, mean = np.float32((given[j] - nearest) / furthest), np.float32(nearest / furthest)
        own[j] = gap * (gap + mean + mean) if furthest > nearest else ZERO
    precision, total = _search_precision(team, own, count, entropy)
    for j in team_share(team, 0, count):
        own[j] = fast_exp2(-min(precision * own[j], _MOST_HALVINGS)) / total


@device_function
def _search_precision(
    team: Team, gaps: Array, count: int, entropy: Scalar
) -> tuple[Scalar, Scalar]:
    """The precision and the total weight, by Newton's method on its logarithm within a bracket."""
    low, high, level = _FLATTEST, _SHARPEST, np.float32(3)
    precision = total = ONE
    for _ in range(_MOST_STEPS):
        precision = fast_exp2(level)
        total, mean, variance = _moments(team, gaps, count, precision)
        excess = math.log(total) / _LN2 + mean - entropy
        low, high = (level, high) if excess > ZERO else (low, level)
        if abs(excess) < _TOLERANCE or high - low < _TOLERANCE:
            break
        step = excess / max(_LN2 * _LN2 * variance, _TOLERANCE)
        level += min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
        if not low < level < high:
            level = np.float32(0.5) * (low + high)
    return precision, total


@device_function
def _moments(team: Team, gaps: Array, count: int, precision: Scalar) -> tuple[Scalar, ...]:
    """The total of the weights `2**-h`, and the weighted mean and variance of `h`."""
    total = first = second = ZERO
    for j in team_share(team, 0, count):
        halvings = min(precision * gaps[j], _MOST_HALVINGS)
        weight = fast_exp2(-halvings)
        total += weight
        first += weight * halvings
        second += weight * halvings * halvings
    total = team_sum(team, total)
    mean = team_sum(team, first) / total
    return total, mean, team_sum(team, second) / total - mean * mean
