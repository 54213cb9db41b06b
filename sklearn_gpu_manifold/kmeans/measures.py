"""Sums over the rows, at the input's precision: the inertia and the features' moments."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Team, advance, as_element, kernel, team_lane, team_share, team_sum
from .rows import Centers, DenseRows, Rows
from .samples import Samples, Weights

BLOCK_ROWS = 256
"""Rows that are summed in their own type, before the host goes on in float64."""

_MOST_MOMENT_BLOCKS = 4096


def squared_distances(samples: Samples, centers: Centers, nearest: Array) -> Array:
    """Each row's squared distance to the centre at its position in `nearest`."""
    squared = samples.device.empty(samples.n_rows, samples.dtype)
    arguments = (samples.rows, centers, nearest, squared)
    samples.device.for_each_team(_measure_row, samples.n_rows, *arguments, width=samples.team)
    return squared


def inertia(samples: Samples, squared: Array) -> float:
    """The weighted sum of the rows' squared distances."""
    return float(block_sums(samples, squared, samples.weights).sum()) * samples.weight_unit


def block_sums(samples: Samples, values: Array, weights: Weights) -> NDArray[np.float64]:
    """The weighted sum of each block of `values`, on the host."""
    device = samples.device
    sums = device.empty(-(-values.size // BLOCK_ROWS), values.dtype)
    device.for_each_team(_sum_block, sums.size, values, values.size, weights, sums, width=32)
    return device.download(sums).astype(np.float64)


def mean_variance(samples: Samples) -> float:
    """The mean of the features' variances, without weights."""
    return feature_moments(samples)[1]


def feature_moments(samples: Samples) -> tuple[NDArray[np.float64], float]:
    """The features' means, about the frame's origin if any, and their mean variance. No weights."""
    device, rows, n_rows = samples.device, samples.rows, samples.n_rows
    if isinstance(rows, DenseRows):
        size = max(BLOCK_ROWS // 4, -(-n_rows // _MOST_MOMENT_BLOCKS))
        moments = device.zeros((-(-n_rows // size), 2, rows.n_features), samples.dtype)
        arguments = (rows, n_rows, size, moments)
        device.for_each_team(_sum_moments, moments.shape[0], *arguments, width=32)
        means, squares = device.download(moments).sum(axis=0, dtype=np.float64) / n_rows
        return means, max(float((squares - means**2).mean()), 0.0)
    features, values = device.download(rows.indices), device.download(rows.values)
    return _sparse_moments(features, values, n_rows, rows.n_features)


def _sparse_moments(
    features: NDArray[Any], values: NDArray[Any], n_rows: int, n_features: int
) -> tuple[NDArray[np.float64], float]:
    means = np.bincount(features, values, n_features) / n_rows
    n_zeros = n_rows - np.bincount(features, minlength=n_features)
    total = np.square(values - means[features]).sum() + (n_zeros * means**2).sum()
    return means, float(total / (n_rows * n_features))


@kernel
def _measure_row(
    team: Team, row: int, rows: Rows, centers: Centers, nearest: Array, squared: Array
) -> None:
    """A team owns one row, and writes its squared distance."""
    distance = rows.center_distance(team, row, centers, np.int64(nearest[row]))
    if team_lane(team) == 0:
        squared[row] = distance


@kernel
def _sum_block(
    team: Team, block: int, values: Array, size: int, weights: Weights, sums: Array
) -> None:
    """A team owns one block of values, and writes its sum."""
    total = as_element(values, 0)
    for index in team_share(team, block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, size)):
        total += values[index] * weights.row_weight(index)
    total = team_sum(team, total)
    if team_lane(team) == 0:
        sums[block] = total


@kernel
def _sum_moments(
    team: Team, block: int, rows: DenseRows, n_rows: int, size: int, moments: Array
) -> None:
    """A team owns a block of rows, and writes each feature's two moments about the origin."""
    sums = advance(moments, 2 * block * rows.n_features)
    for row in range(block * size, min((block + 1) * size, n_rows)):
        for feature in team_share(team, 0, rows.n_features):
            value = rows.values[row * rows.n_features + feature] - rows.frame.origin[feature]
            sums[feature] += value
            sums[rows.n_features + feature] += value * value
