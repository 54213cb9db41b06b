"""The consumer that keeps each row's nearest columns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Scalar,
    Static,
    Team,
    advance,
    device_function,
    kernel,
    team_share,
)

_LONGEST_RANKED = 256  # ranking is quadratic in the length, and beyond this a heap sort is quicker
_MOST_SORTED_ENTRIES = 2**18  # at once on a CPU: more would be a second copy of the lists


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
        _sift_down(self, row, self.k, 0, column, distance)


def empty_heaps(device: Device, n_rows: int, k: int, dtype: Any) -> Heaps:
    """Heaps whose places are all infinitely far. They name column 0, so that they can be read."""
    return Heaps(device.zeros((n_rows, k), np.int32), device.full((n_rows, k), np.inf, dtype), k)


def is_order_free(device: Device, lists: Heaps) -> bool:
    """Whether `sorted_neighbors` breaks ties by column, and so hides how the lists were filled.

    Not on a CPU, which always fills them in one order: saved models predict by that order of ties.
    """
    return device.is_wide and lists.k <= _LONGEST_RANKED


def sorted_neighbors(device: Device, lists: Heaps, k: int) -> Neighbors:
    """The `k` nearest of each list, in order. The lists may be in any order, and are used up."""
    n_rows, step = lists.columns.shape[0], -(-_MOST_SORTED_ENTRIES // k)
    if n_rows > step and lists.k == k and not device.is_wide:
        for start in range(0, n_rows, step):
            rows = slice(start, start + step)
            part = Heaps(lists.columns[rows], lists.distances[rows], k)
            part.columns[:], part.distances[:] = sorted_neighbors(device, part, k)
        return Neighbors(lists.columns, lists.distances)
    found = Neighbors(
        device.empty((n_rows, k), np.int32), device.empty((n_rows, k), lists.distances.dtype)
    )
    if lists.k <= _LONGEST_RANKED:
        by_column = Static(is_order_free(device, lists))
        device.for_each_team(_rank_list, n_rows, lists, found, k, by_column, width=16)
    else:
        device.for_each_team(_heap_sort_list, n_rows, lists, found, k, width=1)
    return found


@device_function
def _sift_down(
    heaps: Heaps, row: int, size: int, parent: int, column: int, distance: Scalar
) -> None:
    """Put a column at `parent`, or below it, among the first `size` places of a row's heap."""
    columns, distances = (
        advance(heaps.columns, row * heaps.k),
        advance(heaps.distances, row * heaps.k),
    )
    child = 2 * parent + 1
    while child < size:
        child += distances[min(child + 1, size - 1)] > distances[child]
        if distances[child] <= distance:
            break
        columns[parent], distances[parent] = columns[child], distances[child]
        parent, child = child, 2 * child + 1
    columns[parent], distances[parent] = column, distance


@kernel
def _rank_list(
    team: Team, row: int, lists: Heaps, found: Neighbors, k: int, by_column: int
) -> None:
    """A team owns one list. Each entry counts those that go before it, which takes no branch."""
    distances, size = advance(lists.distances, row * lists.k), np.int32(lists.k)
    columns = advance(lists.columns, row * lists.k)
    for place in team_share(team, 0, lists.k):
        distance, column, rank = distances[place], columns[place], np.int32(0)
        for other in range(size):
            wins_tie = np.int32(other) < np.int32(place)
            if by_column:
                wins_tie = (columns[other] < column) | ((columns[other] == column) & wins_tie)
            is_before = (distances[other] < distance) | ((distances[other] == distance) & wins_tie)
            rank = np.int32(rank + np.int32(is_before))
        if rank < k:
            found.indices[row * k + rank] = column
            found.distances[row * k + rank] = distance


@kernel
def _heap_sort_list(_: Team, row: int, lists: Heaps, found: Neighbors, k: int) -> None:
    """An item owns one list. It makes it a heap, and takes the root until none is left."""
    first = row * lists.k
    for parent in range(lists.k // 2 - 1, -1, -1):
        place = first + parent
        _sift_down(lists, row, lists.k, parent, lists.columns[place], lists.distances[place])
    for size in range(lists.k - 1, -1, -1):
        if size < k:
            found.indices[row * k + size] = lists.columns[first]
            found.distances[row * k + size] = lists.distances[first]
        _sift_down(lists, row, size, 0, lists.columns[first + size], lists.distances[first + size])
