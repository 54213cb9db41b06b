"""From shortlists of lower bounds to neighbours at the input's precision."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backend import Array, Device, kernel
from .heap import Heaps, empty_heaps

# Beyond k, a shortlist holds 2 columns, and this many times the tile's rounding share of k + 24.
# A longer one costs distances. A shorter one leaves more rows to search again, which on a wide
# device keeps all the other lanes waiting.
_SPARE_COLUMNS = {False: 32, True: 128}


def empty_shortlists(device: Device, n_rows: int, k: int, n_columns: int) -> Heaps:
    """Heaps for the lower bounds of a few more than `k` columns."""
    spare = 2 + int(_SPARE_COLUMNS[device.is_wide] * device.tile.rounding_share * (k + 24))
    return empty_heaps(device, n_rows, min(k + spare, n_columns), np.float32)


def settle(device: Device, shortlists: Heaps, queries: Any, rows: Any, dtype: Any) -> Heaps:
    """The same columns with their distances, no longer in heap order."""
    distances = device.empty(shortlists.columns.shape, dtype)
    device.for_each(_shortlist_distance, distances.size, shortlists, queries, rows, distances)
    return shortlists._replace(distances=distances)


def reopen_unsure(device: Device, shortlists: Heaps, settled: Heaps, k: int) -> Array:
    """The rows whose shortlists may lack one of the `k` nearest, made ready for an exact scan."""
    unsure = device.empty(settled.columns.shape[0], np.int32)
    device.for_each(_reopen_unsure, unsure.size, shortlists, settled, k, unsure)
    return device.flatnonzero(unsure)


@kernel
def _shortlist_distance(
    place: int, shortlists: Heaps, queries: Any, rows: Any, distances: Array
) -> None:
    """An item owns one place of a shortlist. One that was never filled stays infinitely far."""
    distances[place] = infinity = np.float32(np.inf)
    if shortlists.distances[place] < infinity:
        distance = queries.reduced_distance(place // shortlists.k, rows, shortlists.columns[place])
        if distance < infinity:  # NaN would have no rank
            distances[place] = distance


@kernel
def _reopen_unsure(row: int, shortlists: Heaps, settled: Heaps, k: int, unsure: Array) -> None:
    """An item owns a row. Columns off its shortlist are no nearer than the shortlist's limit.

    Unless `k` are within that limit, the list becomes an empty heap just beyond its farthest.
    """
    places = range(row * settled.k, (row + 1) * settled.k)
    n_sure, farthest = 0, settled.distances[row * settled.k]
    for place in places:
        n_sure += settled.distances[place] <= shortlists.limit(row)
        farthest = max(farthest, settled.distances[place])
    unsure[row] = n_sure < k
    if n_sure < k:
        for place in places:
            settled.distances[place] = farthest * np.float32(1 + 2.0**-10) + np.float32(2.0**-126)
