"""Checks a tree of mutual reachability against every pair of rows, in float64.

A spanning tree is minimal if no pair of rows weighs less than the heaviest edge on the path between
them. With the rows in the order of the dendrogram's leaves, that edge is the highest gap between
their places. The two loops over all pairs borrow the package's compilers, and none of its searches.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.cluster._hdbscan._linkage import MST_edge_dtype, make_single_linkage
from sklearn.cluster._hdbscan._tree import tree_to_labels

from sklearn_gpu_manifold.backend import Static, device_function, kernel, private_array

MOST_FEATURES = 64
"""A row is held in registers."""


def check_tree(device, X, edges, min_samples: int, min_cluster_size: int):
    """How far `edges` are from a minimum spanning tree, and scikit-learn's clusters of them.

    The error is relative: the most by which an edge's weight is wrong, or a pair undercuts its
    path. The clusters come from the true weights.
    """
    X, (sources, targets) = X.astype(float), edges[:, :2].astype(np.intp).T
    shape = len(X), Static(X.shape[1])
    with device.activate():
        nearest = device.full((len(X), min_samples), np.inf, float)
        device.for_each_team(
            _nearest, len(X), device.upload(X), *shape, min_samples, nearest, width=1
        )
        cores = device.download(nearest)[:, -1].copy()
        squares = np.square(X[sources] - X[targets]).sum(axis=1)
        weights = np.sqrt(np.maximum(squares, np.maximum(cores[sources], cores[targets])))
        tree = np.rec.fromarrays([sources, targets, weights], dtype=MST_edge_dtype)
        if not _spans(len(X), sources, targets):
            raise ValueError("The edges are not a spanning tree.")
        merges = make_single_linkage(tree[np.argsort(weights)])
        order, gaps = _leaves(merges)
        arrays = map(device.upload, (X[order], cores[order], gaps**2))
        least = device.empty(len(X), float)
        device.for_each_team(_least_ratio, len(X), *arrays, *shape, least, width=1)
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


@device_function
def _square(point, X, n_features, other):
    total = 0.0
    for feature in range(n_features):
        difference = point[feature] - X[other * n_features + feature]
        total += difference * difference
    return total


@kernel
def _nearest(_, row, X, n_rows, n_features, k, nearest):
    """An item writes its row's `k` least squared distances, in order."""
    point, limit = private_array(MOST_FEATURES, X), np.inf
    for feature in range(n_features):
        point[feature] = X[row * n_features + feature]
    for other in range(n_rows):
        square = _square(point, X, n_features, other)
        if square < limit:
            place = row * k + k - 1
            while place > row * k and nearest[place - 1] > square:
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = square
            limit = nearest[row * k + k - 1]


@kernel
def _least_ratio(_, row, X, cores, gaps, n_rows, n_features, least):
    """An item writes the least ratio of squared weight to path, over the rows after its own."""
    point, core, path, ratio = private_array(MOST_FEATURES, X), cores[row], 0.0, 1.0
    for feature in range(n_features):
        point[feature] = X[row * n_features + feature]
    for other in range(row & -32, n_rows):  # neighbouring items read the same row at once
        path = max(path, gaps[other]) if other > row else 0.0
        weight = max(_square(point, X, n_features, other), max(core, cores[other]))
        if weight < ratio * path:
            ratio = weight / path
    least[row] = ratio
