"""A spanning tree on the host, and its cut at one distance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph


class SpanningTree(NamedTuple):
    """The edges between rows, by ascending weight, and each row's core distance."""

    sources: NDArray[np.int32]
    targets: NDArray[np.int32]
    weights: NDArray[np.float64]
    core_distances: NDArray[np.float64]


def labels_at_cut(tree: SpanningTree, cut: float, min_cluster_size: int) -> NDArray[np.intp]:
    """Label the large components of the edges under `cut`, in the order of their first rows."""
    n_rows, n_edges = len(tree.weights) + 1, np.searchsorted(tree.weights, cut)
    ends = tree.sources[:n_edges], tree.targets[:n_edges]
    graph = sparse.coo_array((np.ones(n_edges, bool), ends), shape=(n_rows, n_rows))
    components = csgraph.connected_components(graph, directed=False)[1]
    is_large = np.bincount(components) >= min_cluster_size
    is_large[components[np.isinf(tree.core_distances)]] = False
    return np.where(is_large, np.cumsum(is_large) - 1, -1)[components]
