"""Scores a result with scikit-learn and NumPy, never with the code that is being timed."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from .rows import N_NEIGHBORS, Row
from .workloads import embedding_scores

_QUERIES = 1000
_CHUNK_ROWS = 2**15
_TIE = 1e-6  # distances this close are equal at float32's precision


def score(row: Row, X, y, result, exact_labels=None) -> dict[str, float]:
    """The task's scores. For HDBSCAN, `exact_labels` are an exact peer's."""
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
