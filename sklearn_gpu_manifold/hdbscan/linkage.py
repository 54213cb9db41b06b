"""A spanning tree on the host, and what is read straight from it: a linkage array, or a cut."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from ..backend import Array, Device, Scalar, device_function, kernel, select_device


class SpanningTree(NamedTuple):
    """The edges between rows, by ascending weight, and each row's core distance."""

    sources: NDArray[np.int32]
    targets: NDArray[np.int32]
    weights: NDArray[np.float64]
    core_distances: NDArray[np.float64]


@functools.cache
def one_core() -> Device:
    """The CPU with one thread. Counting the cores anew would cost more than a small step does."""
    return select_device("cpu", 1)


def run_on_host(step: Any, *arguments: Any) -> None:
    """Run a sequential kernel once, on the CPU."""
    one_core().for_each(step, 1, *arguments)


@device_function
def find_root(links: Array, node: Scalar) -> Scalar:
    """The root above `node`, halving the path to it. A root's link is negative."""
    root = np.int64(node)
    while links[root] >= 0:
        above = links[root]
        if links[above] < 0:
            return np.int64(above)
        links[root] = links[above]
        root = np.int64(links[above])
    return root


def single_linkage(tree: SpanningTree) -> NDArray[np.float64]:
    """The merges in SciPy's format. Edges of equal weight are consecutive merges at one height."""
    n_rows = len(tree.weights) + 1
    merges = np.empty((n_rows - 1, 4))
    links, nodes = np.full(n_rows, -1, np.int32), np.arange(n_rows, dtype=np.int64)
    run_on_host(_merge_in_order, tree, n_rows, links, nodes, merges)
    return merges


@kernel
def _merge_in_order(
    _: int, tree: SpanningTree, n_rows: int, links: Array, nodes: Array, merges: Array
) -> None:
    """One item writes every merge. A root's link is minus its size, and `nodes` names it."""
    for edge in range(n_rows - 1):
        large, small = find_root(links, tree.sources[edge]), find_root(links, tree.targets[edge])
        if links[large] > links[small]:
            large, small = small, large
        links[large] += links[small]
        links[small] = large
        merges[4 * edge] = min(nodes[large], nodes[small])
        merges[4 * edge + 1] = max(nodes[large], nodes[small])
        merges[4 * edge + 2] = tree.weights[edge]
        merges[4 * edge + 3] = -links[large]
        nodes[large] = n_rows + edge


def labels_at_cut(tree: SpanningTree, cut: float, min_cluster_size: int) -> NDArray[np.intp]:
    """Label the large components of the edges under `cut`, in the order of their first rows."""
    n_rows, n_edges = len(tree.weights) + 1, np.searchsorted(tree.weights, cut)
    ends = tree.sources[:n_edges], tree.targets[:n_edges]
    graph = sparse.coo_array((np.ones(n_edges, bool), ends), shape=(n_rows, n_rows))
    components = csgraph.connected_components(graph, directed=False)[1]
    is_large = np.bincount(components) >= min_cluster_size
    is_large[components[np.isinf(tree.core_distances)]] = False
    return np.where(is_large, np.cumsum(is_large) - 1, -1)[components]
