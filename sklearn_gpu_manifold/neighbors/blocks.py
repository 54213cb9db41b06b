"""Exact search among more rows than a device holds: one block of them at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from ..backend import Device, kernel
from ..distance.linear import fitted_parameters
from ..inputs import Source
from ..matrices import DeviceMatrix, upload_matrix
from .footprint import NEIGHBOR_BYTES
from .heap import Neighbors
from .search import NeighborSearch

_MERGED_COPIES = 2  # the search of a block, then the lists before and after it


def neighbors_by_blocks(
    device: Device,
    fitted: Source,
    queries: Source | None,
    k: int,
    metric: Any,
    parameters: dict[str, Any],
) -> Neighbors:
    """What `NeighborSearch` finds, on the host. Without `queries`, what `of_fitted` does."""
    asking = fitted if queries is None else queries
    if queries is None and fitted.is_sparse and metric == "precomputed":
        asking = fitted._replace(rows=_with_diagonal(fitted.rows))
    found = no_neighbors(asking.shape[0], k, fitted.dtype, own_start=0 if queries is None else None)
    merge_rows(device, found, fitted, asking, metric, parameters)
    return completed(found)


def _with_diagonal(graph: Any) -> Any:
    """A graph that stores each row's distance to itself, since the row counts as a neighbour."""
    entries, own = graph.tocoo(), np.arange(min(graph.shape))
    places = np.append(entries.row, own), np.append(entries.col, own)
    return sparse.csr_array((np.pad(entries.data, (0, len(own))), places), graph.shape)


def merge_rows(
    device: Device,
    found: Neighbors,
    fitted: Source,
    asking: Source,
    metric: Any,
    parameters: dict[str, Any],
    start: int = 0,
) -> None:
    """Merge the rows `fitted`, numbered from `start`, into the host lists of the rows `asking`."""
    k = found.indices.shape[1]
    if metric == "precomputed":  # a query holds its own distances
        shape_only = sparse.csr_matrix(fitted.shape, dtype=fitted.dtype)
        blocks: Any = [(slice(0, None), upload_matrix(device, shape_only))]
    else:
        blocks = fitted.batches(device)
        parameters = fitted_parameters(metric, parameters, fitted.rows)
    for columns, block in blocks:
        search = NeighborSearch(device, block, metric, parameters)
        for rows, batch in asking.batches(device, _MERGED_COPIES * k * NEIGHBOR_BYTES):
            so_far = Neighbors(found.indices[rows], found.distances[rows])
            merged = merge_block(device, so_far, search, batch, start + columns.start)
            found.indices[rows], found.distances[rows] = merged
        del search, block, batch


def completed(found: Neighbors) -> Neighbors:
    """Lists that have met every block, with each row at distance zero from itself."""
    return Neighbors(found.indices, np.maximum(found.distances, 0, out=found.distances))


def no_neighbors(n_rows: int, k: int, dtype: Any, own_start: int | None) -> Neighbors:
    """Host lists to merge blocks into.

    With `own_start` the queries are the fitted rows from there on, and each is its own first
    neighbour, at a distance of -1 that keeps it first.
    """
    found = Neighbors(np.full((n_rows, k), -1, np.int32), np.full((n_rows, k), np.inf, dtype))
    if own_start is not None:
        found.indices[:, 0], found.distances[:, 0] = np.arange(n_rows) + own_start, -1
    return found


def merge_block(
    device: Device, so_far: Neighbors, search: NeighborSearch, batch: DeviceMatrix, start: int
) -> Neighbors:
    """The host lists of `batch`, with the rows of `search`, which are numbered from `start`."""
    n_rows, k = so_far.indices.shape
    n_new = min(k, search.n_rows)
    new, old = search.of_new(batch, n_new), Neighbors(*map(device.upload, so_far))
    merged = Neighbors(*(device.empty(array.shape, array.dtype) for array in so_far))
    device.for_each(_merge_lists, n_rows, old, k, new, n_new, start, merged)
    return Neighbors(*map(device.download, merged))


@kernel
def _merge_lists(
    row: int, old: Neighbors, k: int, new: Neighbors, n_new: int, start: int, merged: Neighbors
) -> None:
    """An item merges one row's two sorted lists. The earlier block wins a tie."""
    first, taken, offered = row * k, 0, row * n_new
    own = old.indices[first] if old.distances[first] < np.float32(0) else -1
    for place in range(first, first + k):
        if offered < (row + 1) * n_new and new.indices[offered] + start == own:
            offered += 1
        column, distance = old.indices[first + taken], old.distances[first + taken]
        if offered < (row + 1) * n_new and (column < 0 or new.distances[offered] < distance):
            merged.indices[place] = new.indices[offered] + start
            merged.distances[place] = new.distances[offered]
            offered += 1
        else:
            merged.indices[place], merged.distances[place] = column, distance
            taken += 1
