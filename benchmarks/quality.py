"""Scores a result with scikit-learn and NumPy, never with the code that is being timed."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from sklearn_gpu_manifold import HDBSCAN
from sklearn_gpu_manifold.backend import select_device

from . import brute_force
from .contenders import MIN_CLUSTER_SIZE, MIN_SAMPLES
from .rows import N_NEIGHBORS, Row
from .workloads import embedding_scores

_QUERIES = 1000
_CHUNK_ROWS = 2**15
# What a brute force gets through in seconds, on a CPU and on a GPU.
_AFFORDABLE_ROWS = {False: 50_000, True: 1_000_000}
_TIE = 1e-6  # distances this close are equal at float32's precision


def score(row: Row, X, y, result, exact_labels=None) -> dict[str, float]:
    """The task's scores. For HDBSCAN, `exact_labels` are an exact answer."""
    if row.task in ("neighbors", "approximate"):
        return {"recall": recall(X, result)}
    if row.task == "kmeans":
        return {"inertia": inertia(X, *result)}
    if row.task in ("umap", "tsne"):
        return embedding_scores(X, y, result)
    scores = {"clusters": int(result.max()) + 1, "noise": round(float((result < 0).mean()), 4)}
    if exact_labels is not None:
        scores["agreement"] = round(adjusted_rand_score(exact_labels, result), 4)
    return scores


def exact_hdbscan(X, device_name: str) -> tuple[dict[str, float], np.ndarray | None]:
    """The error of this package's tree by brute force, and scikit-learn's clusters of that tree.

    There is neither where a brute force would take too long.
    """
    device = select_device(device_name)
    if sparse.issparse(X) or X.shape[0] > _AFFORDABLE_ROWS[device.is_wide]:
        return {}, None
    model = HDBSCAN(MIN_CLUSTER_SIZE, MIN_SAMPLES, device=device_name).fit(X)
    edges = model.minimum_spanning_tree_.to_numpy()
    error, labels = brute_force.check_tree(device, X, edges, MIN_SAMPLES, MIN_CLUSTER_SIZE)
    if error > _TIE:
        raise AssertionError(f"The spanning tree is not exact: its relative error is {error:.2g}.")
    return {"tree error": float(f"{error:.2g}")}, labels


def recall(X, indices) -> float:
    """On a sample of rows, the share of distinct neighbours that are as near as the true last."""
    queries = np.random.default_rng(0).choice(len(X), min(_QUERIES, len(X)), replace=False)
    search = NearestNeighbors(n_neighbors=N_NEIGHBORS, algorithm="brute").fit(X)
    exact, found = search.kneighbors(X[queries])[1], np.sort(indices[queries], axis=1)
    true, given = (
        np.linalg.norm(X[columns] - X[queries, None].astype(float), axis=2)
        for columns in (exact, found)
    )
    is_near = given <= true.max(axis=1, keepdims=True) * (1 + _TIE)
    return round(float((is_near & (np.diff(found, prepend=-1) > 0)).mean()), 5)


def inertia(X, centers, labels) -> float:
    """The sum of squared distances to the assigned centres, in float64."""
    centers, total = centers.astype(float), 0.0
    if sparse.issparse(X):
        entries = X.tocoo()
        across = centers[labels[entries.row], entries.col]
        total = (centers**2).sum(axis=1)[labels].sum()
        return float(total + ((entries.data - across) ** 2 - across**2).sum())
    for start in range(0, len(X), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        total += np.square(X[chunk] - centers[labels[chunk]]).sum()
    return float(total)
