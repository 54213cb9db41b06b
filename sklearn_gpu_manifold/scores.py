"""Exact scores of embeddings and clusterings, on any device and in memory linear in the rows."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from ._sklearn import Interval, validate_params
from .backend import to_host
from .base import DeviceEstimator
from .embedding.trustworthiness import trust_of_rows
from .hdbscan.symmetry import symmetric_distances
from .hdbscan.validity import validity
from .inputs import check_finite, checked_source
from .neighbors import METRIC_CONSTRAINT, NeighborSearch

__all__ = ["dbcv", "trustworthiness"]

_EFFORT = 20  # see Source.choose_device
_COUNT = Interval(Integral, 1, None, closed="left")
_SHARED_CONSTRAINTS = {
    "metric": METRIC_CONSTRAINT,
    "metric_params": [dict, None],
    **DeviceEstimator._parameter_constraints,
}


@validate_params(
    {"n_neighbors": [_COUNT], **_SHARED_CONSTRAINTS}, prefer_skip_nested_validation=True
)
def trustworthiness(
    X: Any,
    X_embedded: Any,
    *,
    n_neighbors: int = 5,
    metric: Any = "euclidean",
    metric_params: dict[str, Any] | None = None,
    device: Any = "auto",
    n_jobs: int | None = None,
) -> float:
    """Measure how far an embedding's neighbours are true ones (Venna and Kaski, 2001).

    It takes the place of :func:`sklearn.manifold.trustworthiness`. A neighbour that ties with other
    rows in `X` gets the mean penalty of the ranks that they share.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows, or their distances if `metric="precomputed"`. Distances that a sparse matrix
        does not store are tied beyond all that it does.
    X_embedded : {array-like, sparse matrix} of shape (n_samples, n_components)
        The embedding, whose distances are Euclidean.
    n_neighbors : int, default=5
        How many of each row's neighbours in the embedding to rank: under half the rows.
    metric : str or callable, default="euclidean"
        The metric of `X`: a name, a function of two rows, or "precomputed".
    metric_params : dict, default=None
        The metric's arguments.
    device : str, dpctl device or dpctl queue, default="auto"
        Where to compute: "auto", "cpu", "gpu", "cuda", "cuda:1" or a dpctl filter string.
    n_jobs : int, default=None
        The most CPU threads to use. None means all that the process may use.

    Returns
    -------
    float
        From 0 to 1, which is best. A random embedding scores about 0.5.

    Examples
    --------
    >>> from sklearn_gpu_manifold.scores import trustworthiness
    >>> X = [[0, 0], [1, 0], [3, 0], [0.4, 10], [1.6, 10], [4, 10]]
    >>> trustworthiness(X, X, n_neighbors=1)
    1.0
    >>> round(trustworthiness(X, [[x] for x, _ in X], n_neighbors=1), 2)
    0.48
    """
    source, places = checked_source(X), checked_source(X_embedded)
    n_rows = source.shape[0]
    _check_length(n_rows, "X_embedded", places.shape[0])
    if n_neighbors >= n_rows / 2:
        raise ValueError(
            f"n_neighbors ({n_neighbors}) should be less than n_samples / 2 ({n_rows / 2})."
        )
    chosen = source.choose_device(device, n_jobs, _EFFORT)
    if not chosen.has_float64:
        places = places._replace(dtype=np.dtype(np.float32))
    with chosen.activate():
        data = source.upload(chosen)
        search = NeighborSearch(chosen, data, metric, metric_params)
        embedded = places._replace(must_be_finite=False).upload(chosen)
        check_finite(embedded, None, "X_embedded")
        found = NeighborSearch(chosen, embedded).of_fitted(int(n_neighbors) + 1)
        neighbors = chosen.download(found.indices)[:, 1:]
        index = None if metric == "precomputed" else search.index
        return float(trust_of_rows(chosen, index, data, neighbors, is_new=False).mean())


@validate_params(
    {
        "d": [_COUNT, None],
        "per_cluster_scores": ["boolean"],
        "mst_raw_dist": ["boolean"],
        **_SHARED_CONSTRAINTS,
    },
    prefer_skip_nested_validation=True,
)
def dbcv(
    X: Any,
    labels: Any,
    metric: Any = "euclidean",
    d: int | None = None,
    per_cluster_scores: bool = False,
    mst_raw_dist: bool = False,
    *,
    metric_params: dict[str, Any] | None = None,
    device: Any = "auto",
    n_jobs: int | None = None,
) -> Any:
    """Measure how much denser clusters are within than between (Moulavi et al., 2014).

    It takes the place of `hdbscan.validity.validity_index`. Noise scores 0 and counts among the
    rows, as does a cluster of one row. With fewer than two other clusters the score is 0.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows, or their dense, symmetric distances if `metric="precomputed"`.
    labels : array-like of shape (n_samples,)
        Each row's cluster, a whole number. Negative means noise.
    metric : str or callable, default="euclidean"
        A metric's name, a function of two rows, or "precomputed".
    d : int, default=None
        The dimension of the data, which core distances depend on. None means the number of
        features, which precomputed distances do not have.
    per_cluster_scores : bool, default=False
        Whether to return `scores` too.
    mst_raw_dist : bool, default=False
        Whether to use plain distances, with no core distances.
    metric_params : dict, default=None
        The metric's arguments.
    device : str, dpctl device or dpctl queue, default="auto"
        Where to compute: "auto", "cpu", "gpu", "cuda", "cuda:1" or a dpctl filter string.
    n_jobs : int, default=None
        The most CPU threads to use. None means all that the process may use.

    Returns
    -------
    score : float
        From -1 to 1, which is best: the mean over the rows of their clusters' scores.
    scores : ndarray of shape (n_clusters,)
        Each cluster's score, by ascending label.

    Examples
    --------
    >>> from sklearn_gpu_manifold.scores import dbcv
    >>> X = [[0], [1], [2], [10], [11], [12]]
    >>> round(dbcv(X, [0, 0, 0, 1, 1, 1]), 2), round(dbcv(X, [0, 1, 0, 1, 0, 1]), 2)
    (0.87, -0.19)
    """
    source, labels = checked_source(X), np.asarray(to_host(labels))
    if labels.ndim != 1 or labels.dtype.kind not in "biuf" or (labels != np.floor(labels)).any():
        raise ValueError("labels must be a vector of whole numbers, negative for noise.")
    _check_length(source.shape[0], "labels", len(labels))
    is_precomputed = metric == "precomputed"
    if is_precomputed and source.is_sparse:
        raise ValueError("dbcv needs every distance, so precomputed ones cannot be sparse.")
    if is_precomputed and d is None and not mst_raw_dist:
        raise ValueError("With metric='precomputed', give d, the dimension of the data.")
    chosen = source.choose_device(device, n_jobs, _EFFORT)
    with chosen.activate():
        data = source.upload(chosen)
        data = symmetric_distances(chosen, data) if is_precomputed else data
        index = NeighborSearch(chosen, data, metric, metric_params).index
        found = validity(index, labels, None if mst_raw_dist else int(d or data.shape[1]))
    return found if per_cluster_scores else found[0]


def _check_length(n_rows: int, name: str, length: int) -> None:
    if length != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {length}.")
