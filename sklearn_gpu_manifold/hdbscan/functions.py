"""The prediction functions of the `hdbscan` package, for a fitted :class:`HDBSCAN`."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from .estimator import HDBSCAN


def approximate_predict(
    clusterer: HDBSCAN, points_to_predict: Any, return_connecting_points: bool = False
) -> tuple[NDArray[Any], ...]:
    """Label new rows by the fitted clusters, which they do not change.

    Parameters
    ----------
    clusterer : HDBSCAN
        A fitted estimator.
    points_to_predict : {array-like, sparse matrix} of shape (n_rows, n_features)
        New rows, or their distances to the fitted rows if the metric is "precomputed".
    return_connecting_points : bool, default=False
        Whether to return `neighbors` too.

    Returns
    -------
    labels : ndarray of shape (n_rows,)
        As :meth:`HDBSCAN.predict` gives them.
    probabilities : ndarray of shape (n_rows,)
        The strength of each row's membership of its cluster.
    neighbors : ndarray of shape (n_rows,)
        The fitted row that each joins the tree by, or -1 if it is not finite.

    Examples
    --------
    >>> from sklearn_gpu_manifold.hdbscan import HDBSCAN, approximate_predict
    >>> model = HDBSCAN(min_cluster_size=3).fit([[0], [1], [2], [10], [11], [12]])
    >>> approximate_predict(model, [[1.5], [14], [50]])
    (array([ 0,  1, -1]), array([1. , 0.5, 0. ]))
    """
    return _checked(clusterer)._predict(points_to_predict)[: 3 if return_connecting_points else 2]


def membership_vector(clusterer: HDBSCAN, points_to_predict: Any) -> NDArray[Any]:
    """Each new row's membership of each cluster: :meth:`HDBSCAN.transform` without noise.

    Parameters
    ----------
    clusterer : HDBSCAN
        A fitted estimator.
    points_to_predict : {array-like, sparse matrix} of shape (n_rows, n_features)
        New rows, or their distances to the fitted rows if the metric is "precomputed".

    Returns
    -------
    ndarray of shape (n_rows, n_clusters)
        What a row's sum lacks of 1 is its share in noise.

    Examples
    --------
    >>> from sklearn_gpu_manifold.hdbscan import HDBSCAN, membership_vector
    >>> model = HDBSCAN(min_cluster_size=3).fit([[0], [1], [2], [10], [11], [12]])
    >>> membership_vector(model, [[1.5], [14]]).round(2).tolist()
    [[1.0, 0.0], [0.05, 0.45]]
    """
    return _checked(clusterer)._shares(points_to_predict)[:, :-1]


def all_points_membership_vectors(clusterer: HDBSCAN) -> NDArray[Any]:
    """Each fitted row's membership of each cluster, with no search for neighbours.

    Parameters
    ----------
    clusterer : HDBSCAN
        An estimator that was fitted on rows, not on precomputed distances.

    Returns
    -------
    ndarray of shape (n_samples, n_clusters)
        What a row's sum lacks of 1 is its share in noise.

    Examples
    --------
    >>> from sklearn_gpu_manifold.hdbscan import HDBSCAN, all_points_membership_vectors
    >>> model = HDBSCAN(min_cluster_size=3).fit([[0], [1], [2], [10], [11], [12]])
    >>> all_points_membership_vectors(model).argmax(axis=1)
    array([0, 0, 0, 1, 1, 1])
    """
    return _checked(clusterer)._fitted_shares()[:, :-1]


def _checked(clusterer: Any) -> HDBSCAN:
    if not isinstance(clusterer, HDBSCAN):
        kind = type(clusterer)
        raise TypeError(
            f"Expected a sklearn_gpu_manifold.HDBSCAN, got a {kind.__module__}.{kind.__name__}."
        )
    return clusterer
