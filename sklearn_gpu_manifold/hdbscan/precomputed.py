"""Checks precomputed distances, and finds the spanning tree of a sparse graph of them."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import sparse

from ..backend import (
    Array,
    Device,
    Team,
    as_element,
    float_bits,
    kernel,
    team_lane,
    team_min,
    team_share,
    team_sum,
)
from ..matrices import Csr, DeviceMatrix, upload_csr, upload_matrix
from .boruvka import tree_of_graph
from .linkage import SpanningTree

# The side of the blocks that are compared with their mirror images: both stay in a core's cache.
_BLOCK = 256
_EXPECTED = "The precomputed distance matrix is expected to be symmetric"


def symmetric_distances(device: Device, data: DeviceMatrix) -> DeviceMatrix:
    """Refuse a matrix that is not square or holds NaN, or a dense one that is not symmetric.

    Where mirrored entries differ by rounding, a copy takes the larger: an edge has one weight.
    """
    if np.isnan(data.magnitude):
        kind = "sparse" if data.is_sparse else "dense"
        raise ValueError(f"np.nan values found in precomputed-{kind} distances.")
    if data.shape[0] != data.shape[1]:
        raise ValueError(f"{_EXPECTED}, but it has shape {data.shape}.")
    if data.is_sparse:
        return data
    given = result = data.host
    blocks = [slice(start, start + _BLOCK) for start in range(0, data.shape[0], _BLOCK)]
    for rows, columns in itertools.combinations_with_replacement(blocks, 2):
        values, mirrored = given[rows, columns], given[columns, rows].T
        if not np.array_equal(values, mirrored):
            result = given.copy() if result is given else result
            result[rows, columns] = larger = _larger(values, mirrored)
            result[columns, rows] = larger.T
    return data if result is given else upload_matrix(device, result)


def _larger(values: Any, mirrored: Any) -> Any:
    """The larger of entries that may differ by what rounding does to a sum of dot products."""
    tolerance = np.sqrt(np.finfo(values.dtype).eps) * 8
    scale = np.abs(values[np.isfinite(values)]).max(initial=0)
    if not np.allclose(values, mirrored, rtol=tolerance, atol=tolerance * scale):
        raise ValueError(f"{_EXPECTED}, but its values differ across the diagonal.")
    return np.maximum(values, mirrored)


def tree_of_distance_graph(
    device: Device, data: DeviceMatrix, min_samples: int, alpha: float, max_distance: float
) -> SpanningTree:
    """The tree over the stored entries, each of which joins its rows in both directions.

    A row with fewer than `min_samples` entries has the core distance `max_distance`, if positive.
    """
    if not 0 <= max_distance < np.inf:
        raise ValueError(f"max_distance must be finite and not negative. Got {max_distance!r}.")
    if max_distance == 0 and np.diff(data.host.indptr).min() < min_samples:
        raise ValueError(
            f"There exists points with fewer than {min_samples} neighbors. Store min_samples "
            "distances in each row, or give a 'max_distance' in metric_params for such rows."
        )
    cores = device.full(data.shape[0], max_distance, data.dtype)
    device.for_each_team(_kth_smallest, cores.size, data.values, min_samples, cores)
    graph = _undirected(data.host)
    graph.data /= alpha
    tree = tree_of_graph(device, upload_csr(device, graph), cores)
    if n_gaps := np.isinf(tree.weights).sum():
        raise ValueError(
            f"The sparse distance matrix has {n_gaps + 1} connected components. HDBSCAN cannot be "
            "performed on a disconnected graph: store more distances."
        )
    return tree


def _undirected(graph: Any) -> Any:
    """Every entry in both directions. It works on entry numbers, so stored zeros survive."""
    values = graph.data[: graph.nnz]
    structure = graph.indices[: graph.nnz], graph.indptr
    numbers = sparse.csr_array((np.arange(1, graph.nnz + 1), *structure), shape=graph.shape)
    mirrored = numbers.T.tocsr()
    either = numbers.maximum(mirrored)
    other = (numbers + mirrored).data - either.data  # 0 if only one direction is stored
    other = np.where(other > 0, other, either.data)
    either.data = _larger(values[either.data - 1], values[other - 1])
    return either


@kernel
def _kth_smallest(team: Team, row: int, graph: Csr, k: int, smallest: Array) -> None:
    """A team owns a row, and writes its kth smallest entry, if it has one, by bisecting bits."""
    start, stop = graph.indptr[row], graph.indptr[row + 1]
    if stop - start < k:
        return
    found = as_element(smallest, np.float32(np.inf))
    low, high = 0, float_bits(found)
    while low < high:
        middle = low + ((high - low) >> 1)
        count = 0
        for entry in team_share(team, start, stop):
            count += float_bits(abs(graph.data[entry])) <= middle
        if team_sum(team, np.int32(count)) >= k:
            high = middle
        else:
            low = middle + 1
    for entry in team_share(team, start, stop):
        if float_bits(abs(graph.data[entry])) == high:
            found = abs(graph.data[entry])
    found = team_min(team, found)
    if team_lane(team) == 0:
        smallest[row] = found
