"""Exact search gives the float64 brute force's answer."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.neighbors import BallTree

from sklearn_gpu_manifold import KNeighborsTransformer
from sklearn_gpu_manifold.distance.metrics import METRICS
from sklearn_gpu_manifold.matrices import upload_matrix
from sklearn_gpu_manifold.neighbors import launches
from sklearn_gpu_manifold.neighbors.pairwise import PairwiseIndex
from sklearn_gpu_manifold.neighbors.search import build_index

from .brute_force import assert_exact, assert_nearest, search, true_distances

NAMES = (
    "euclidean sqeuclidean cosine correlation manhattan chebyshev minkowski haversine hellinger "
    "hamming jaccard canberra braycurtis"
).split()
EDGES = [1, 2, 3, 15, 17, 31, 33, 63, 65, 127, 129, 257]


def blobs(n_rows, n_features, dtype=np.float32):
    return make_blobs(n_rows, n_features, centers=12, random_state=0)[0].astype(dtype)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("metric", NAMES)
@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_every_metric_against_brute_force(device, metric, layout, data):
    n_rows, n_new = data.draw(st.sampled_from(EDGES)), data.draw(st.sampled_from(EDGES))
    n_features = 2 if metric == "haversine" else data.draw(st.sampled_from([5, 7, 9, 31, 33, 65]))
    k = data.draw(st.integers(1, n_rows))
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    X = rng.uniform(-1.5, 1.5, (n_rows + n_new, n_features))
    X = np.round(X) if data.draw(st.booleans(), label="ties") else X
    X *= rng.random(X.shape) < data.draw(st.sampled_from([0.05, 0.3, 1]), label="density")
    X = (np.abs(X) if metric == "hellinger" else X).astype(np.float32)
    X = sparse.csr_array(X) if layout == "sparse" else X
    parameters = {"p": data.draw(st.sampled_from([1.5, 3, 40]))} if metric == "minkowski" else {}
    assert_exact(device, X[:n_rows], k, None, metric, **parameters)
    assert_exact(device, X[:n_rows], k, X[n_rows:], metric, **parameters)


def test_every_metric_is_covered():
    assert {METRICS[name] for name in NAMES} == set(METRICS.values())


@pytest.mark.parametrize("n_features", [1, 3, 8, 9, 290])
def test_pruning_loses_nothing(device, n_features, monkeypatch):
    monkeypatch.setattr(launches, "_CACHED_BYTES", 2**16)  # several launches, as for large inputs
    monkeypatch.setattr(launches, "_FEWEST_BUSY_GROUPS", 2)
    X = blobs(12_200, n_features)
    indices, distances = search(device, X[:12_000], 16)
    assert_nearest(indices[::30], distances[::30], true_distances(X[:12_000:30], X[:12_000]))
    assert_exact(device, X[:12_000], 700, X[12_000:] * np.float32(1.1))


def hard_rows(trouble, n_features, dtype):
    X = blobs(2500, n_features, dtype)
    match trouble:
        case "all equal":
            X[:] = X[0]
        case "half equal":
            X[::2] = X[0]
        case "grid":
            X = np.round(X / 4)
        case "outlier":
            X[5] += 1e8
        case "large column":
            X[:, 1] *= 1e6
        case "far clusters":
            X[::2] += 1e5
        case "shifted":
            X += 1e6
        case _:
            X *= dtype(trouble)
    return X


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_features", [2, 20])
@pytest.mark.parametrize(
    "trouble",
    [
        "all equal",
        "half equal",
        "grid",
        "outlier",
        "large column",
        "far clusters",
        "shifted",
        1e-12,
        1e18,
    ],
)
def test_hard_rows(device, trouble, n_features, dtype):
    assert_exact(device, hard_rows(trouble, n_features, dtype), 10)


def test_long_rows_that_defeat_the_tile(device):
    assert_exact(device, hard_rows("far clusters", 290, np.float32)[:200], 10)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("trouble", ["shifted", 1e-12, 1e18])
def test_hard_rows_under_other_metrics(device, metric, layout, trouble):
    assert_exact(device, layout(hard_rows(trouble, 20, np.float32)[:300]), 10, None, metric)


def test_sparse_float64(device):
    X = sparse.random(400, 3000, 0.002, "csr", random_state=0)
    assert_exact(device, X, 8, None, "cosine")


@pytest.mark.parametrize("n_features", [2, 20])
def test_a_new_row_does_not_depend_on_its_batch(device, n_features):
    X = np.round(blobs(3000, n_features) / 3)  # ties, so that the choice among them shows
    whole = search(device, X[:2500], 10, X[2500:])
    part = search(device, X[:2500], 10, X[:2950:-1].copy())
    for all_rows, some_rows in zip(whole, part, strict=True):
        assert_array_equal(all_rows[:450:-1], some_rows)


def test_new_rows_may_differ_in_type_and_layout(device):
    X = blobs(200, 20)
    assert_exact(device, X[:150], 5, sparse.csr_matrix(X[150:].astype(np.float64)))
    assert_exact(device, sparse.csr_matrix(X[:150]), 5, X[150:])


def test_other_metrics_and_callables(device):
    X = blobs(90, 4)
    variances = X[:60].var(axis=0, ddof=1)
    found = search(device, X[:60], 5, X[60:], "seuclidean")
    assert_nearest(*found, true_distances(X[60:], X[:60], "seuclidean", V=variances))
    assert_exact(device, X, 5, None, "minkowski", p=3, w=[1, 2, 3, 4])
    assert_exact(device, X, 5, None, lambda a, b: np.abs(a - b).sum())


def linear_metrics(n_features):
    rng = np.random.default_rng(0)
    weights, mixing = rng.uniform(0.1, 9, n_features), rng.normal(size=(n_features, 3 * n_features))
    skew = np.triu(np.ones((n_features, n_features)), 1)
    return [
        ("seuclidean", {"V": weights}),
        ("mahalanobis", {"VI": mixing @ mixing.T + skew - skew.T}),
        ("minkowski", {"w": weights * (weights > 2), "p": 2}),
        ("minkowski", {"w": weights, "p": 1}),
    ]


@pytest.mark.parametrize("trouble", ["half equal", "outlier", "far clusters", 1e-12, 1e18])
@pytest.mark.parametrize("n_features", [5, 20])
def test_metrics_that_are_a_linear_map(device, n_features, trouble):
    X = hard_rows(trouble, n_features, np.float32)[:300]
    for metric, parameters in linear_metrics(n_features):
        index = build_index(device, upload_matrix(device, X), metric, parameters)
        assert not isinstance(index, PairwiseIndex)
        assert_exact(device, X[:250], 8, None, metric, **parameters)
        assert_exact(device, X[:250], 8, sparse.csr_matrix(X[250:]), metric, **parameters)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_a_mapped_row_is_at_zero_from_itself_in_any_batch(metric):
    X = blobs(3000, 101, np.float64)
    model = KNeighborsTransformer(n_neighbors=1, metric=metric).fit(X)
    for part in (X[7:8], np.asfortranarray(X[2900:])):
        assert not model.kneighbors(part)[0].any()


def test_parameters_that_are_no_map_stay_on_the_host(device):
    X, singular = blobs(90, 4), np.diag([1.0, 2, 0, 1])
    assert_exact(device, X, 5, None, "mahalanobis", VI=singular)
    assert_exact(device, X, 5, None, "minkowski", p=0.5, w=[1, 2, 3, 4])
    for metric, parameters in [("seuclidean", {"V": [1]}), ("minkowski", {"w": [1, -1, 1, 1]})]:
        with pytest.raises(ValueError, match=r"dimension|non-negative"):
            search(device, X, 5, None, metric, **parameters)


def test_precomputed(device):
    X = blobs(90, 4)
    X[1] = X[0]
    truth = true_distances(X, X[:60]).astype(np.float32)
    columns = np.random.default_rng(0).permuted(truth.argsort(axis=1)[:, :9], axis=1)
    stored = np.take_along_axis(truth, columns, axis=1)
    graph = sparse.csr_matrix((stored.ravel(), columns.ravel(), np.arange(91) * 9), (90, 60))
    for fitted in (truth[:60], graph[:60]):
        indices, distances = search(device, fitted, 7, None, "precomputed")
        assert_nearest(indices, distances, truth[:60])
        assert_array_equal(indices[:, 0], np.arange(60))
        for new in (truth[60:], graph[60:]):
            assert_nearest(*search(device, fitted, 7, new, "precomputed"), truth[60:])


@pytest.mark.parametrize(
    ("X", "metric", "k", "message"),
    [
        (np.ones((4, 5)), "precomputed", 2, "square"),
        (-np.ones((4, 4)), "precomputed", 2, "Negative"),
        (sparse.csr_matrix(np.eye(4, k=1)), "precomputed", 2, "some samples have only 1"),
        (np.ones((4, 3)), "haversine", 2, "2 features"),
        (-np.ones((4, 3)), "hellinger", 2, "Negative"),
        (np.ones((4, 2)), "euclidean", 5, "n_neighbors"),
    ],
)
def test_refusals(device, X, metric, k, message):
    with pytest.raises(ValueError, match=message):
        search(device, X.astype(np.float32), k, None, metric)


def test_new_rows_too_large_to_measure_are_refused(device):
    X = blobs(50, 2)
    with pytest.raises(ValueError, match="too far beyond"):
        search(device, X, 3, X * np.float32(1e30))


@pytest.mark.parametrize("n_features", [2, 20])
def test_a_fill_value_beside_ordinary_rows(device, n_features):
    X = blobs(2500, n_features, np.float64)
    X[-1, 0] = 9.97e36
    assert_exact(device, X, 5)
    with pytest.raises(ValueError, match="convert X to float64"):
        search(device, X.astype(np.float32), 5)
    X[:-1] *= 1e-18
    X[-1] = 1
    assert_exact(device, X.astype(np.float32), 5)


def test_a_power_that_would_overflow_is_refused(device):
    with pytest.raises(ValueError, match="too small"):
        search(device, blobs(50, 9), 3, None, "minkowski", p=0.02)


@pytest.mark.parametrize("k", [5, 450])
def test_many_sparse_copies_and_empty_rows(device, k):
    X = sparse.random(1200, 50, 0.1, dtype=np.float32, random_state=0).toarray()
    X[::3], X[1::3] = 0, X[2]
    assert_exact(device, sparse.csr_matrix(X), k, None, "cosine")


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_sparse_rows_with_a_few_common_features(device, metric):
    rng = np.random.default_rng(0)
    X = rng.random((1500, 80), np.float32) * (rng.random((1500, 80)) < 0.6 / np.arange(1, 81))
    assert_exact(device, sparse.csr_matrix(X), 6, None, metric)


@pytest.mark.parametrize("density", [0.05, 0.5])  # a walk of the lists, and one of all columns
def test_sparse_rows_whose_dot_products_overflow(device, density):
    rng = np.random.default_rng(0)
    X = rng.normal(0, 1e30, (300, 30)) * (rng.random((300, 30)) < density)
    assert_exact(device, sparse.csr_matrix(X, dtype=np.float32), 6, None, "canberra")


def test_sparse_queries_of_a_dense_index_go_in_parts(device, monkeypatch):
    monkeypatch.setattr("sklearn_gpu_manifold.neighbors.search._DENSIFIED_VALUES", 150)
    X = blobs(200, 20)
    assert_exact(device, X[:150], 5, sparse.csr_matrix(X[150:]))


def test_sokal_michener_is_scikit_learns():
    X = np.random.default_rng(0).integers(0, 2, (40, 30)).astype(float)
    found = KNeighborsTransformer(metric="sokalmichener").fit(X).kneighbors(X, 5)[0]
    np.testing.assert_allclose(found, BallTree(X, metric="sokalmichener").query(X, 5)[0])
