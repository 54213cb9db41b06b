"""Neighbours that the user has already found: checks, and the rows of a sparse graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backend import Array, Device, Team, kernel
from ..matrices import Csr, DeviceMatrix
from .heap import Heaps, Neighbors, empty_heaps, sorted_neighbors


def check_distances(data: DeviceMatrix, n_fitted: int) -> None:
    """Refuse precomputed distances of the wrong shape or sign."""
    if data.shape[1] != n_fitted:
        raise ValueError(
            "Precomputed distances need one column for each fitted row, so in fit X should be a "
            f"square distance matrix. Got shape {data.shape} for {n_fitted} fitted rows."
        )
    values = data.values.data if isinstance(data.values, Csr) else data.values
    if values.size and bool((values < 0).any()):
        raise ValueError("Negative values in data: precomputed distances must be positive or 0.")


def graph_neighbors(device: Device, data: DeviceMatrix, k: int, *, own: bool) -> Neighbors:
    """The `k` nearest stored entries of each row. With `own`, a row is its own first neighbour."""
    heaps = empty_heaps(device, data.shape[0], k, data.dtype)
    counts = device.empty(data.shape[0], np.int32)
    farthest = np.finfo(data.dtype).max
    device.for_each_team(
        _offer_stored, counts.size, data.values, own, farthest, heaps, counts, width=1
    )
    if (fewest := int(counts.min())) < k:
        raise ValueError(
            f"{k} neighbors per samples are required, but some samples have only {fewest}"
            f"{', counting the row itself' if own else ''}. Precompute the graph with more "
            "neighbors, or ask for fewer."
        )
    return sorted_neighbors(device, heaps, k)


@kernel
def _offer_stored(
    _: Team, row: int, graph: Csr, own: int, farthest: Any, heaps: Heaps, counts: Array
) -> None:
    """An item owns one row of the graph. It fills the row's heap and counts its neighbours."""
    count = own
    if own:
        heaps.offer(row, row, np.float32(-1))  # sorts first; its distance is set to zero later
    for entry in range(graph.indptr[row], graph.indptr[row + 1]):
        column, distance = graph.indices[entry], min(graph.data[entry], farthest)
        if not own or column != row:
            count += 1
            if distance < heaps.limit(row):
                heaps.offer(row, column, distance)
    counts[row] = count
