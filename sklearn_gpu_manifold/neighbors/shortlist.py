"""From shortlists of lower bounds to neighbours at the input's precision."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backend import Array, Device, Team, kernel
from .heap import Heaps, empty_heaps

# Beyond k, a shortlist holds 2 columns, and this many times the tile's rounding share of k + 24.
# A longer one costs distances; a shorter one leaves more rows to search again.
_SPARE_COLUMNS = 32


def empty_shortlists(device: Device, n_rows: int, k: int, n_columns: int) -> Heaps:
    """Heaps for the lower bounds of a few more than `k` columns."""
    spare = 2 + int(_SPARE_COLUMNS * device.tile.rounding_share * (k + 24))
    return empty_heaps(device, n_rows, min(k + spare, n_columns), np.float32)


def settle(device: Device, shortlists: Heaps, queries: Any, rows: Any, k: int, dtype: Any) -> Heaps:
    """The `k` nearest columns of each shortlist, by their distances."""
    distances = device.empty(shortlists.columns.shape, dtype)
    device.for_each(_shortlist_distance, distances.size, shortlists, queries, rows, distances)
    heaps = empty_heaps(device, distances.shape[0], k, dtype)
    device.for_each_team(_keep_nearest, distances.shape[0], shortlists, distances, heaps, width=1)
    return heaps


def reopen_unsure(device: Device, shortlists: Heaps, heaps: Heaps) -> Array:
    """The rows whose shortlists may have missed a neighbour, with their heaps ready for a scan."""
    unsure = device.empty(heaps.columns.shape[0], np.int32)
    device.for_each(_reopen_unsure, unsure.size, shortlists, heaps, unsure)
    return device.flatnonzero(unsure)


@kernel
def _shortlist_distance(
    place: int, shortlists: Heaps, queries: Any, rows: Any, distances: Array
) -> None:
    """An item owns one place of a shortlist. One that was never filled stays infinitely far."""
    distances[place] = np.float32(np.inf)
    if shortlists.distances[place] < np.float32(np.inf):
        row = place // shortlists.k
        distances[place] = queries.reduced_distance(row, rows, shortlists.columns[place])


@kernel
def _keep_nearest(_: Team, row: int, shortlists: Heaps, distances: Array, heaps: Heaps) -> None:
    """An item moves one row's nearest columns from its shortlist to its heap."""
    for place in range((row + 1) * shortlists.k - 1, row * shortlists.k - 1, -1):
        if distances[place] < heaps.limit(row):
            heaps.offer(row, shortlists.columns[place], distances[place])


@kernel
def _reopen_unsure(row: int, shortlists: Heaps, heaps: Heaps, unsure: Array) -> None:
    """An item owns a row. Columns off its shortlist are no nearer than the shortlist's limit.

    If that leaves room under the kth distance, empty the heap down to just above that distance.
    """
    kth = heaps.limit(row)
    unsure[row] = kth > shortlists.limit(row)
    if unsure[row]:
        for place in range(row * heaps.k, (row + 1) * heaps.k):
            heaps.distances[place] = kth * np.float32(1 + 2.0**-10) + np.float32(2.0**-126)
