"""Checks a tree of mutual reachability against every pair of rows, in float64.

A spanning tree is minimal if no pair of rows weighs less than the heaviest edge on the path between
them. With the rows in the order of the dendrogram's leaves, that edge is the highest gap between
their places. Matrix products screen the pairs, and differences settle those that could matter. The
two loops borrow the package's compilers, and none of its searches.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.cluster._hdbscan._linkage import MST_edge_dtype, make_single_linkage
from sklearn.cluster._hdbscan._tree import tree_to_labels

from sklearn_gpu_manifold.backend import device_function, kernel

_PRODUCTS = {False: 2**22, True: 2**29}  # held at once, on a CPU and on a GPU
_ROUNDING = 1e-12  # far more than a product's, relative to the rows' squared norms


class _Pairs(NamedTuple):
    """The rows, and the products of those from `start` to `stop` with the first `width`."""

    X: Any
    n_features: int
    norms: Any
    start: int
    stop: int
    width: int
    products: Any


def check_tree(device, X, edges, min_samples: int, min_cluster_size: int):
    """How far `edges` are from a minimum spanning tree, and scikit-learn's clusters of them.

    The error is relative: the most by which an edge's weight is wrong, or a pair undercuts its
    path. The clusters come from the true weights.
    """
    X, (sources, targets) = X.astype(float), edges[:, :2].astype(np.intp).T
    with device.activate():
        nearest = device.full((len(X), min_samples), np.inf, float)
        _for_all_pairs(device, _keep_nearest, X, min_samples, nearest, is_triangle=False)
        cores = device.download(nearest)[:, -1].copy()
        squares = np.square(X[sources] - X[targets]).sum(axis=1)
        weights = np.sqrt(np.maximum(squares, np.maximum(cores[sources], cores[targets])))
        tree = np.rec.fromarrays([sources, targets, weights], dtype=MST_edge_dtype)
        if not _spans(len(X), sources, targets):
            raise ValueError("The edges are not a spanning tree.")
        merges = make_single_linkage(tree[np.argsort(weights)])
        order, gaps = _leaves(merges)
        paths, least = device.zeros(len(X), float), device.full(len(X), 1, float)
        arrays = device.upload(cores[order]), device.upload(gaps**2), paths, least
        _for_all_pairs(device, _keep_least_ratio, X[order], *arrays, is_triangle=True)
        undercut = 1 - np.sqrt(device.download(least).min())
    wrong = np.abs(edges[:, 2] - weights) / np.maximum(weights, np.finfo(float).tiny)
    return float(max(undercut, wrong.max())), tree_to_labels(merges, min_cluster_size)[0]


def _spans(n_rows: int, sources, targets) -> bool:
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(n_rows, n_rows))
    return len(sources) == n_rows - 1 and connected_components(graph, directed=False)[0] == 1


def _leaves(merges):
    """The rows from left to right, and the height at which each joins the one before."""
    n_rows = len(merges) + 1
    sizes, starts = [1] * n_rows + merges["cluster_size"].tolist(), [0] * (2 * n_rows - 1)
    for node, (left, right, _, _) in reversed(list(enumerate(merges.tolist(), n_rows))):
        starts[left], starts[right] = starts[node], starts[node] + sizes[left]
    gaps = np.zeros(n_rows)
    gaps[np.array(starts)[merges["right_node"]]] = merges["value"]
    return np.argsort(starts[:n_rows]), gaps


def _for_all_pairs(device, step, X, *arguments, is_triangle: bool) -> None:
    centred = X - X.mean(axis=0)
    norms = device.upload(np.square(centred).sum(axis=1) * (1 - _ROUNDING))
    X, centred, size = device.upload(X), device.upload(centred), _PRODUCTS[device.is_wide] // len(X)
    for start in range(0, len(X), size):
        stop = min(start + size, len(X))
        width = stop if is_triangle else len(X)
        products = centred[start:stop] @ centred[:width].T
        pairs = _Pairs(X, X.shape[1], norms, start, stop, width, products)
        device.for_each(step, width, pairs, *arguments)
        del pairs, products


@device_function
def _square_if_under(pairs, row, other, limit):
    """The squared distance between two rows, or any number from `limit` up if it is."""
    product = pairs.products[(other - pairs.start) * pairs.width + row]
    if pairs.norms[row] + pairs.norms[other] - 2 * product >= limit:
        return limit
    total, size = 0.0, pairs.n_features
    for feature in range(size):
        difference = pairs.X[row * size + feature] - pairs.X[other * size + feature]
        total += difference * difference
    return total


@kernel
def _keep_nearest(row, pairs, k, nearest):
    """An item keeps its row's `k` least squared distances, in order."""
    limit = nearest[row * k + k - 1]
    for other in range(pairs.start, pairs.stop):
        square = _square_if_under(pairs, row, other, limit)
        if square < limit:
            place = row * k + k - 1
            while place > row * k and nearest[place - 1] > square:
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = square
            limit = nearest[row * k + k - 1]


@kernel
def _keep_least_ratio(row, pairs, cores, gaps, paths, least):
    """An item keeps the least ratio of squared weight to path, over the rows after its own."""
    path = paths[row]
    for other in range(max(pairs.start, row + 1), pairs.stop):
        path = max(path, gaps[other])
        square = _square_if_under(pairs, row, other, path)
        if square < path:
            least[row] = min(least[row], max(square, max(cores[row], cores[other])) / path)
    paths[row] = path
