"""The consumer that keeps each row's nearest columns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Device, Scalar, Team, advance, device_function, kernel


class Neighbors(NamedTuple):
    """For each row, its nearest rows and how far they are: two device arrays of shape (n, k)."""

    indices: Array
    distances: Array


class Heaps(NamedTuple):
    """For each row a binary heap of `k` columns, with the farthest at the root."""

    columns: Array
    distances: Array
    k: int

    @device_function
    def limit(self, row: int) -> Scalar:
        return self.distances[row * self.k]

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        return True

    @device_function
    def offer(self, row: int, column: int, distance: Scalar) -> None:
        first = row * self.k
        replace_root(
            advance(self.columns, first), advance(self.distances, first), self.k, column, distance
        )


def empty_heaps(device: Device, n_rows: int, k: int, dtype: Any) -> Heaps:
    """Heaps whose places are all infinitely far. They name column 0, so that they can be read."""
    return Heaps(device.zeros((n_rows, k), np.int32), device.full((n_rows, k), np.inf, dtype), k)


def sorted_neighbors(device: Device, heaps: Heaps) -> Neighbors:
    """Sort the heaps in place, nearest first."""
    device.for_each_team(_sort_heap, heaps.columns.shape[0], heaps, width=1)
    return Neighbors(heaps.columns, heaps.distances)


@device_function
def replace_root(
    columns: Array, distances: Array, size: int, column: int, distance: Scalar
) -> None:
    """Put a column in place of one heap's farthest."""
    parent, child = 0, 1
    while child < size:
        child += distances[min(child + 1, size - 1)] > distances[child]
        if distances[child] <= distance:
            break
        columns[parent], distances[parent] = columns[child], distances[child]
        parent, child = child, 2 * child + 1
    columns[parent], distances[parent] = column, distance


@kernel
def _sort_heap(_: Team, row: int, heaps: Heaps) -> None:
    """An item owns one heap, and moves its root to the end until none is left."""
    columns = advance(heaps.columns, row * heaps.k)
    distances = advance(heaps.distances, row * heaps.k)
    for size in range(heaps.k - 1, 0, -1):
        column, distance = columns[size], distances[size]
        columns[size], distances[size] = columns[0], distances[0]
        replace_root(columns, distances, size, column, distance)
