"""What a right answer is, for any of the estimators on any rows."""

import contextlib
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_gpu_manifold import HDBSCAN, TSNE, UMAP, KMeans, KNeighborsTransformer
from tests.hdbscan.reference import spanning_tree
from tests.neighbors.brute_force import assert_nearest, true_distances

ESTIMATORS = {kind.__name__: kind for kind in (KMeans, UMAP, TSNE, HDBSCAN, KNeighborsTransformer)}
EMBEDDERS = (UMAP, TSNE)


def build(name, device, quick=False, **parameters):
    """A seeded estimator. With `quick` it makes few iterations; otherwise it has its defaults."""
    model = ESTIMATORS[name](device=device)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    if quick and name == "UMAP":
        model.set_params(n_epochs=11)
    if quick and name == "TSNE":
        model.set_params(max_iter=250, min_grad_norm=1e9)  # each phase ends at its first check
        model._N_ITER_CHECK = 4
    return model.set_params(**parameters)


def blobs(n_rows=120, n_features=12, dtype=np.float32, seed=0):
    """Row i is in cluster i % 3. The values are whole numbers up to 255, so any type holds them."""
    rng = np.random.default_rng(seed)
    centers = np.array([rng.permutation([40, 125, 210]) for _ in range(n_features)]).T
    rows = centers[np.arange(n_rows) % 3] + rng.normal(0, 8, (n_rows, n_features))
    return rows.round().astype(dtype)


def dense(result):
    return result.toarray() if sparse.issparse(result) else np.asarray(result)


@contextlib.contextmanager
def traced_memory():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def fitted_answer(model, X):
    """Fit, and give the main result as one array with a row for each row of `X`."""
    if isinstance(model, KMeans | HDBSCAN):
        return model.fit_predict(X)
    return dense(model.fit_transform(X))


def assert_right(model, X):
    """An exact method's fit is the float64 brute force's. An embedding is whole and consistent."""
    rows = np.float64(dense(X))
    rtol = 2e-5 if X.dtype == np.float32 else 1e-11
    # Angles come from unit vectors, each rounded at the input's precision.
    atol = 16 * float(np.finfo(X.dtype).eps) * (model.metric in ("cosine", "correlation"))
    if isinstance(model, KMeans):
        power = 2 if model.metric == "euclidean" else 1
        costs = true_distances(rows, model.cluster_centers_, model.metric) ** power
        own = costs[np.arange(len(rows)), model.labels_]
        assert_allclose(own, costs.min(axis=1), rtol, atol)
        assert model.inertia_ == pytest.approx(own.sum(), rel=rtol, abs=atol * len(rows))
        assert_array_equal(model.predict(X), model.labels_)
    elif isinstance(model, HDBSCAN):
        min_samples = model.min_samples or model.min_cluster_size
        tree = spanning_tree(true_distances(rows, rows, model.metric), min_samples, model.alpha)
        assert_allclose(model.minimum_spanning_tree_.to_numpy()[:, 2], tree.weights, rtol, atol)
        for scores in (model.probabilities_, model.outlier_scores_):
            assert ((scores >= 0) & (scores <= 1)).all()
        assert_allclose(model.transform(X).sum(axis=1), 1, 1e-5)
    elif isinstance(model, KNeighborsTransformer):
        distances, indices = model.kneighbors(X)
        assert_nearest(
            indices, distances, true_distances(rows, rows, model.effective_metric_), atol
        )
    else:
        assert np.isfinite(model.embedding_).all()
        _, firsts, copies = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        assert_array_equal(model.embedding_, model.embedding_[firsts][copies.ravel()])
        assert_array_equal(model.transform(X), model.embedding_)


def assert_keeps_clusters(model, clusters, rows=slice(None)):
    """Among `rows`, the model mixes no two of the true `clusters`, and finds most of each."""
    clusters = clusters[rows]
    if isinstance(model, EMBEDDERS):
        gaps = true_distances(*[model.embedding_[rows]] * 2)
        np.fill_diagonal(gaps, np.inf)
        assert (clusters[gaps.argmin(axis=1)] == clusters).mean() > 0.97
    elif isinstance(model, KMeans | HDBSCAN):
        labels = model.labels_[rows]
        assert (labels >= 0).mean() > 0.5
        assert all(len(set(clusters[labels == label])) == 1 for label in set(labels) - {-1})
