"""Borůvka's tree against Prim's on the whole float64 matrix, through every kind of index."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import kneighbors_graph

from sklearn_gpu_manifold import HDBSCAN
from sklearn_gpu_manifold.hdbscan import lists
from tests.hdbscan import reference


def blobs(n_rows, n_features, dtype=np.float32):
    return make_blobs(n_rows, n_features, centers=12, random_state=0)[0].astype(dtype)


def assert_exact(model, distances, rtol=2e-5):
    """The edges span the rows, weigh what they say, and are as light as Prim's."""
    edges = model.minimum_spanning_tree_.to_numpy()
    ends, weights = tuple(edges[:, :2].astype(int).T), edges[:, 2]
    settings = distances, model.min_samples, model.alpha
    graph = sparse.coo_array((np.ones(len(edges)), ends), shape=distances.shape)
    assert connected_components(graph, directed=False)[0] == 1
    assert_allclose(weights, reference.mutual_reachability(*settings)[0][ends], rtol)
    assert_allclose(weights, reference.spanning_tree(*settings).weights, rtol)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "min_samples", "alpha"),
    [
        (2, 1, 2, 1),
        (3, 2, 1, 1),
        (33, 2, 33, 1),
        (1500, 1, 4, 1),
        (1500, 2, 1, 1),
        (1500, 2, 10, 1),
        (1100, 2, 1000, 1),
        (700, 2, 10, 0.6),
        (700, 2, 10, 1.7),
        (31, 17, 3, 1),
        (129, 33, 1, 1),
        (1500, 20, 10, 1),
        (513, 768, 40, 1),
    ],
)
def test_euclidean_tree_is_exact(device_name, n_rows, n_features, min_samples, alpha):
    X = blobs(n_rows, n_features)
    model = HDBSCAN(min_samples=min_samples, alpha=alpha, device=device_name).fit(X)
    assert_exact(model, cdist(X, X))


@pytest.mark.parametrize("n_features", [2, 20])
@pytest.mark.parametrize("trouble", ["shifted", "tiny", "huge", "outlier", "column", "copies"])
def test_awkward_values_keep_the_tree_exact(device_name, n_features, trouble):
    X = blobs(600, n_features)
    X = X * {"tiny": 1e-12, "huge": 1e18}.get(trouble, 1) + 1e6 * (trouble == "shifted")
    X = X.astype(np.float32)
    X[0] += 1e8 * (trouble == "outlier")
    X[:, 0] *= 1e6 if trouble == "column" else 1
    if trouble == "copies":
        X[::2] = X[1]
    assert_exact(HDBSCAN(min_samples=5, device=device_name).fit(X), cdist(X, X))


@pytest.mark.parametrize("metric", ["cosine", "canberra", lambda a, b: abs(a - b).max()])
def test_other_metrics(device_name, metric):
    X = blobs(
        60 if callable(metric) else 400, 12, np.float64 if metric == "canberra" else np.float32
    )
    model = HDBSCAN(min_samples=4, metric=metric, device=device_name).fit(X)
    assert_exact(model, cdist(X, X, metric), rtol=1e-4)


@pytest.mark.parametrize(("min_samples", "alpha"), [(5, 1), (150, 2.2)])
def test_haversine(device_name, min_samples, alpha):
    X = np.random.default_rng(0).uniform([-1.5, -3.1], [1.5, 3.1], (300, 2))
    model = HDBSCAN(min_samples=min_samples, alpha=alpha, metric="haversine", device=device_name)
    assert_exact(model.fit(X.astype(np.float32)), haversine_distances(X), rtol=1e-4)


@pytest.mark.parametrize(("n_features", "alpha"), [(2, 1), (2, 0.6), (20, 1)])
def test_long_lists_are_found_in_batches_and_cut(device_name, n_features, alpha, monkeypatch):
    monkeypatch.setattr(lists, "_MOST_LISTED", 20_000)
    X = blobs(700, n_features)
    assert_exact(HDBSCAN(min_samples=90, alpha=alpha, device=device_name).fit(X), cdist(X, X))


def test_sparse_rows(device_name):
    X = sparse.random(300, 40, 0.08, "csc", np.float32, random_state=0)
    assert_exact(HDBSCAN(min_samples=4, device=device_name).fit(X), cdist(*[X.toarray()] * 2))


def test_precomputed_matrix_with_gaps(device_name):
    X = blobs(200, 3)
    distances = cdist(X, X).astype(np.float32)
    model = HDBSCAN(min_samples=4, metric="precomputed", device=device_name)
    assert_exact(model.fit(distances), distances)
    distances[distances > 3] = np.inf
    with pytest.warns(UserWarning, match="edge weights with value infinity"):
        assert_exact(model.fit(distances), distances)
    assert model.labels_.max() > 3
    assert np.isfinite([model.probabilities_, model.outlier_scores_]).all()


def lopsided_distances():
    """Tight clumps, and their distances with the mirrored entries a few roundings apart."""
    X = make_blobs(200, 3, centers=20, cluster_std=0.6, random_state=0)[0]
    return np.float32(cdist(X, X) * (1 + 1e-6 * np.tri(200).T))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_mirrored_entries_may_differ_by_rounding(device_name, container):
    distances = lopsided_distances()
    model = HDBSCAN(min_samples=1, metric="precomputed", device=device_name)
    assert_exact(model.fit(container(distances)), np.maximum(distances, distances.T), rtol=0)
    assert_array_equal(distances, lopsided_distances())


@pytest.mark.parametrize("entry", [(3, 599), (599, 3), (300, 301)])
def test_every_block_of_a_matrix_is_checked_for_symmetry(device_name, entry):
    X = blobs(600, 3)
    distances = cdist(X, X).astype(np.float32)
    model = HDBSCAN(min_samples=1, metric="precomputed", device=device_name)
    distances[entry] = distances[entry[::-1]] = 1e-3
    distances[entry] = 2e-3
    assert_exact(model.fit(distances), np.maximum(distances, distances.T), rtol=0)
    for wrong in 5, np.inf:
        distances[entry] = wrong
        with pytest.raises(ValueError, match="differ across the diagonal"):
            model.fit(distances)


def test_a_callable_may_differ_by_rounding_from_either_end(device_name):
    distances = lopsided_distances().T
    model = HDBSCAN(min_samples=5, metric=lambda a, b: distances[int(a[0]), int(b[0])])
    model.set_params(device=device_name).fit(np.arange(200, dtype=np.float32)[:, None])
    assert_exact(model, distances)


def test_neighbor_graph_counts_stored_zeros_and_joins_both_ways(device_name):
    X = np.random.default_rng(0).random((300, 2), np.float32)
    X[:9] = X[0]
    graph = kneighbors_graph(X, 14, mode="distance", include_self=True).astype(np.float32)
    model = HDBSCAN(min_samples=5, alpha=1.2, metric="precomputed", device=device_name).fit(graph)

    stored = sparse.csr_array((np.ones(graph.nnz), graph.indices, graph.indptr)).toarray()
    weights = reference.mutual_reachability(cdist(X, X), 5, 1.2)[0] + 1  # SciPy drops zeros
    expected = np.sort(minimum_spanning_tree(weights * (stored + stored.T > 0)).data) - 1
    assert_allclose(model.minimum_spanning_tree_.to_numpy()[:, 2], expected, atol=1e-6)
    assert_array_equal(model.predict(graph), model.labels_)


def test_graph_without_a_diagonal_is_read_as_scikit_learn_reads_it(device_name):
    X = np.random.default_rng(0).random((200, 2), np.float32)
    distances = cdist(X, X).astype(np.float32)
    graph = sparse.csr_array(distances * (distances < 0.3))
    expected = cluster.HDBSCAN(metric="precomputed", copy=True).fit(graph)._single_linkage_tree_
    model = HDBSCAN(metric="precomputed", device=device_name).fit(graph)
    assert_array_equal(model.single_linkage_tree_.to_numpy()[:, 2], expected["value"])


def test_max_distance_stands_in_for_missing_core_distances(device_name):
    path = sparse.diags_array([1, 1], offsets=[-1, 1], shape=(5, 5), dtype=np.float32)
    model = HDBSCAN(2, metric="precomputed", metric_params={"max_distance": 7}, device=device_name)
    assert_array_equal(model.fit(path).minimum_spanning_tree_.to_numpy()[:, 2], [1, 1, 7, 7])


@pytest.mark.parametrize("n_features", [2, 9])
def test_partition_of_a_grid_ignores_row_order(device_name, n_features):
    rng = np.random.default_rng(0)
    X = rng.integers(45 if n_features == 2 else 4, size=(1200, n_features)).astype(np.float32)
    model = HDBSCAN(4, min_samples=2, device=device_name).fit(X)
    assert model.labels_.max() > 5
    assert_exact(model, cdist(X, X))
    for _ in range(3):
        order = rng.permutation(len(X))
        shuffled = HDBSCAN(4, min_samples=2, device=device_name).fit(X[order])
        assert reference.same_partition(shuffled.labels_, model.labels_[order])
        assert_array_equal(shuffled.probabilities_, model.probabilities_[order])


@pytest.mark.parametrize("n_features", [2, 9])
def test_edges_do_not_depend_on_threads(device_name, n_features):
    X = np.round(blobs(6000, n_features) * 2)
    first, *others = (
        HDBSCAN(n_jobs=n_jobs, device=device_name).fit(X).minimum_spanning_tree_.to_numpy()
        for n_jobs in (1, 2, 4)
    )
    for other in others:
        assert_array_equal(other, first)
