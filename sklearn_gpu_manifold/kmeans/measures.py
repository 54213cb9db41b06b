"""Exact measurements of rows against centres: distances, inertia and the data's variance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Item,
    Scalar,
    Team,
    advance,
    as_element,
    device_function,
    group_id,
    group_share,
    kernel,
    team_lane,
    team_share,
    team_sum,
)
from .rows import Centers, DenseRows, Rows
from .samples import Samples, Weights

BLOCK_ROWS = 256
"""Rows that are summed in their own type, before the host goes on in float64."""

_MOST_MOMENT_BLOCKS = 4096
# These many rows' sums for these many centres stay in the nearest cache.
_ROWS_ABREAST, _BLOCK_CENTERS = 16, 256
_FEWEST_CENTERS_ABREAST = 32  # fewer leave a vector's lanes idle


def squared_distances(samples: Samples, centers: Centers, nearest: Array) -> Array:
    """Each row's squared distance to the centre at its position in `nearest`."""
    squared = samples.device.empty(samples.n_rows, samples.dtype)
    arguments = (samples.rows, centers, nearest, squared)
    samples.device.for_each_team(_measure_row, samples.n_rows, *arguments, width=samples.team)
    return squared


def inertia(samples: Samples, centers: Centers, nearest: Array) -> float:
    """The weighted sum of `squared_distances`."""
    squared = squared_distances(samples, centers, nearest)
    return float(block_sums(samples, squared, samples.weights).sum()) * samples.weight_unit


def block_sums(samples: Samples, values: Array, weights: Weights) -> NDArray[np.float64]:
    """The weighted sum of each block of `values`, on the host."""
    device = samples.device
    sums = device.empty(-(-values.size // BLOCK_ROWS), values.dtype)
    device.for_each_team(_sum_block, sums.size, values, values.size, weights, sums, width=32)
    return device.download(sums).astype(np.float64)


def all_distances(samples: Samples, centers: Centers, root: bool) -> Array:
    """The matrix of squared distances, or of their roots, from every row to every centre."""
    device, rows, n_rows = samples.device, samples.rows, samples.n_rows
    distances = device.empty((n_rows, centers.size), samples.dtype)
    n_blocks = -(-centers.size // _BLOCK_CENTERS)
    if isinstance(rows, DenseRows) and centers.size >= _FEWEST_CENTERS_ABREAST:
        transposed = device.upload(device.download(centers.values).T)
        arguments = (rows, n_rows, transposed, centers.size, n_blocks, root, distances)
        device.for_each_group(_measure_abreast, -(-n_rows // _ROWS_ABREAST) * n_blocks, *arguments)
    else:
        one_by_one = (rows, n_rows, centers, root, distances)
        device.for_each_team(_measure_block, n_rows * n_blocks, *one_by_one, width=samples.team)
    return distances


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
def _measure_block(
    team: Team,
    task: int,
    rows: Rows,
    n_rows: int,
    centers: Centers,
    root: int,
    distances: Array,
) -> None:
    """A team owns one row and one block of centres, and writes their distances."""
    row, first = task % n_rows, task // n_rows * _BLOCK_CENTERS
    for center in range(first, min(first + _BLOCK_CENTERS, centers.size)):
        distance = rows.center_distance(team, row, centers, center)
        if team_lane(team) == 0:
            distances[row * centers.size + center] = math.sqrt(distance) if root else distance


@kernel
def _measure_abreast(
    item: Item,
    rows: DenseRows,
    n_rows: int,
    transposed: Array,
    n_centers: int,
    n_blocks: int,
    root: int,
    distances: Array,
) -> None:
    """A group owns the distances of a few rows to a block of centres, and a lane some centres."""
    start, first = (
        group_id(item) // n_blocks * _ROWS_ABREAST,
        group_id(item) % n_blocks * _BLOCK_CENTERS,
    )
    stop, count = min(start + _ROWS_ABREAST, n_rows), min(_BLOCK_CENTERS, n_centers - first)
    n_features, zero = rows.n_features, as_element(distances, 0)
    for feature in range(0, n_features, 8):
        columns = advance(transposed, feature * n_centers + first)
        for row in range(start, stop):
            values = advance(rows.values, row * n_features + feature)
            sums = advance(distances, row * n_centers + first)
            if feature == 0:
                for center in group_share(item, 0, count):
                    sums[center] = zero
            if feature + 8 <= n_features:
                low, high = _four_values(values), _four_values(advance(values, 4))
                for center in group_share(item, 0, count):
                    total = _four_squares(low, advance(columns, center), n_centers)
                    total += _four_squares(
                        high, advance(columns, 4 * n_centers + center), n_centers
                    )
                    sums[center] += total
            else:
                for rest in range(n_features - feature):
                    value = values[rest]
                    for center in group_share(item, 0, count):
                        difference = value - columns[rest * n_centers + center]
                        sums[center] += difference * difference
    for row in range(start, stop if root else start):
        sums = advance(distances, row * n_centers + first)
        for center in group_share(item, 0, count):
            sums[center] = math.sqrt(sums[center])


@device_function
def _four_values(values: Array) -> tuple[Scalar, ...]:
    return values[0], values[1], values[2], values[3]


@device_function
def _four_squares(values: tuple[Scalar, ...], column: Array, stride: int) -> Scalar:
    a, b = values[0] - column[0], values[1] - column[stride]
    c, d = values[2] - column[2 * stride], values[3] - column[3 * stride]
    return a * a + b * b + c * c + d * d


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
