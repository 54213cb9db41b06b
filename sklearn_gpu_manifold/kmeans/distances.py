"""The matrix of distances from every row to every centre, by differences."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Item,
    Local,
    Scalar,
    Team,
    advance,
    as_element,
    device_function,
    group_id,
    group_share,
    kernel,
    team_lane,
)
from .batches import Batch, block_size, has_batches, list_run, make_batch, measure_listed
from .rows import Centers, DenseRows, Rows
from .samples import Samples

# With the centres transposed, these many rows' sums for these many stay in the nearest cache.
_BLOCK_ROWS, _BLOCK_CENTERS = 16, 256
_FEWEST_CENTERS_TO_TRANSPOSE = 32  # fewer leave a vector's lanes idle
_FEWEST_FEATURES_TO_BATCH = 16  # fewer take less time than turning a batch's results into rows
_HELD_CENTERS = 8  # a batch's results are written in runs of this many


class _Writer(NamedTuple):
    """Takes a batch's squared distances to their rows of the matrix."""

    distances: Array  # from the batch's first row on
    n_rows: int
    n_centers: int
    root: int
    held: Array

    @device_function
    def take_squares(self, batch: Batch, center: int) -> None:
        """Hold the distances to one centre, and write a run once it is complete."""
        place = center & (_HELD_CENTERS - 1)
        for slot in range(batch.size):
            squared = batch.squares[slot]
            self.held[place * batch.size + slot] = math.sqrt(squared) if self.root else squared
        if place == _HELD_CENTERS - 1 or center == self.n_centers - 1:
            for slot in range(self.n_rows):
                run = advance(self.distances, slot * self.n_centers + center - place)
                for index in range(place + 1):
                    run[index] = self.held[index * batch.size + slot]


def all_distances(samples: Samples, centers: Centers, root: bool) -> Array:
    """The squared distances, or their roots. A row's do not depend on the other rows."""
    device, rows, n_rows = samples.device, samples.rows, samples.n_rows
    distances = device.empty((n_rows, centers.size), samples.dtype)
    n_blocks = -(-centers.size // _BLOCK_CENTERS)
    is_dense, are_many = isinstance(rows, DenseRows), centers.size >= _FEWEST_CENTERS_TO_TRANSPOSE
    is_short = rows.n_features < _FEWEST_FEATURES_TO_BATCH
    if is_dense and has_batches(device) and not (are_many and is_short):
        batch = make_batch(samples.dtype)
        size = block_size(batch, centers)
        device.for_each_group(
            _measure_batches,
            -(-n_rows // size),
            *(rows, n_rows, size, centers, root, distances, batch, Local(np.int32, batch.size)),
            Local(samples.dtype, _HELD_CENTERS * batch.size),
            lanes=1,
        )
    elif is_dense and are_many:
        transposed = device.upload(device.download(centers.values).T)
        arguments = (rows, n_rows, transposed, centers.size, n_blocks, root, distances)
        device.for_each_group(_measure_transposed, -(-n_rows // _BLOCK_ROWS) * n_blocks, *arguments)
    else:
        one_by_one = (rows, n_rows, centers, root, distances)
        device.for_each_team(_measure_block, n_rows * n_blocks, *one_by_one, width=samples.team)
    return distances


@kernel
def _measure_batches(
    item: Item,
    rows: DenseRows,
    n_rows: int,
    size: int,
    centers: Centers,
    root: int,
    distances: Array,
    batch: Batch,
    listed: Array,
    held: Array,
) -> None:
    """A group owns a block of rows, and writes their distances a batch at a time."""
    stop = min((group_id(item) + 1) * size, n_rows)
    for start in range(group_id(item) * size, stop, batch.size):
        count = list_run(batch, listed, start, stop)
        writer = _Writer(advance(distances, start * centers.size), count, centers.size, root, held)
        measure_listed(batch, rows, listed, count, centers, writer)


@kernel
def _measure_block(
    team: Team, task: int, rows: Rows, n_rows: int, centers: Centers, root: int, distances: Array
) -> None:
    """A team owns one row and one block of centres, and writes their distances."""
    row, first = task % n_rows, task // n_rows * _BLOCK_CENTERS
    for center in range(first, min(first + _BLOCK_CENTERS, centers.size)):
        distance = rows.center_distance(team, row, centers, center)
        if team_lane(team) == 0:
            distances[row * centers.size + center] = math.sqrt(distance) if root else distance


@kernel
def _measure_transposed(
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
    start = group_id(item) // n_blocks * _BLOCK_ROWS
    first = group_id(item) % n_blocks * _BLOCK_CENTERS
    stop, count = min(start + _BLOCK_ROWS, n_rows), min(_BLOCK_CENTERS, n_centers - first)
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
