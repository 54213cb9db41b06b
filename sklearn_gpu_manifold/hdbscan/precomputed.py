"""The spanning tree of a sparse graph of precomputed distances."""

from __future__ import annotations

import numpy as np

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
from ..matrices import Csr, DeviceMatrix, upload_csr
from .boruvka import tree_of_graph
from .linkage import SpanningTree
from .symmetry import undirected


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
    graph = undirected(data.host)
    graph.data /= alpha
    tree = tree_of_graph(device, upload_csr(device, graph), cores)
    if n_gaps := np.isinf(tree.weights).sum():
        raise ValueError(
            f"The sparse distance matrix has {n_gaps + 1} connected components. HDBSCAN cannot be "
            "performed on a disconnected graph: store more distances."
        )
    return tree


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
