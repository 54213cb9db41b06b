"""The float64 answer that every search is held to."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from sklearn_gpu_manifold.matrices import upload_matrix
from sklearn_gpu_manifold.neighbors import NeighborSearch


def true_distances(Q, X, metric="euclidean", **parameters):
    """SciPy's distances. A row with no direction is 1 from the others and 0 from its like."""
    Q, X = (np.asarray(A.toarray() if sparse.issparse(A) else A, float) for A in (Q, X))
    if metric == "haversine":
        return haversine_distances(Q, X)
    if metric == "jaccard":
        Q, X = Q != 0, X != 0
    if metric == "hellinger":
        return np.sqrt(true_distances(np.sqrt(Q), np.sqrt(X), "cosine"))
    with np.errstate(all="ignore"):
        distances = cdist(Q, X, {"manhattan": "cityblock"}.get(metric, metric), **parameters)
    if metric in ("cosine", "correlation"):
        left, right = ((A[:, :1] * (metric != "cosine") == A).all(axis=1) for A in (Q, X))
        return np.where(left[:, None] | right, left[:, None] != right, distances)
    return np.nan_to_num(distances, nan=0.0, posinf=np.inf)


def search(device, X, k, Q=None, metric="euclidean", method="exact", seed=0, **parameters):
    fitted = NeighborSearch(device, upload_matrix(device, X), metric, parameters, method, seed)
    found = fitted.of_fitted(k) if Q is None else fitted.of_new(upload_matrix(device, Q), k)
    return tuple(map(device.download, found))


def assert_nearest(indices, distances, truth, atol=0.0):
    """The columns are distinct, as far as reported, in order, and no other is nearer."""
    rtol = 2e-5 if distances.dtype == np.float32 else 1e-12
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all()
    assert (distances[:, 1:] >= distances[:, :-1]).all()
    assert_allclose(distances, np.take_along_axis(truth, indices, axis=1), rtol, atol)
    assert_allclose(distances, np.sort(truth, axis=1)[:, : indices.shape[1]], rtol, atol)


def assert_exact(device, X, k, Q=None, metric="euclidean", **parameters):
    indices, distances = search(device, X, k, Q, metric, **parameters)
    assert distances.dtype == X.dtype
    # Angles come from unit vectors, each rounded at the input's precision; the root of SciPy's
    # cosine, in turn, is good only to the root of float64's.
    atol = 0.0
    if metric in ("cosine", "correlation", "haversine", "hellinger"):
        atol = 16 * np.finfo(X.dtype).eps + 4e-8 * (metric == "hellinger")
    assert_nearest(
        indices, distances, true_distances(X if Q is None else Q, X, metric, **parameters), atol
    )
    if Q is None:
        assert_array_equal(indices[:, 0], np.arange(X.shape[0]))
