"""The public scores, against their peers and against their definitions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import manifold
from sklearn.datasets import make_blobs, make_moons
from sklearn.neighbors import kneighbors_graph

from sklearn_gpu_manifold.embedding import products
from sklearn_gpu_manifold.scores import dbcv, trustworthiness


def blobs(n_features, n_rows=300):
    X, labels = make_blobs(n_rows, n_features, centers=5, cluster_std=2, random_state=0)
    labels[::17] = -1
    return X, labels


def mean_trust_over_ties(distances, embedding, k):
    """Straight from the definition, with a tie at the mean penalty of its ranks."""
    n_rows, total = len(distances), 0
    for row, apart in enumerate(cdist(embedding, embedding)):
        others = np.delete(distances[row], row)
        for distance in distances[row, np.argsort(apart)[1 : k + 1]]:
            ranks = np.arange((others < distance).sum(), (others <= distance).sum()) + 1
            total += np.maximum(ranks - k, 0).mean()
    return 1 - 2 * total / (n_rows * k * (2 * n_rows - 3 * k - 1))


def skip_on_sycl(device_name, is_rare=True):
    if is_rare and not device_name.startswith(("cpu", "cuda")):
        pytest.skip("five more kernels for a compiler that is slow")


ROUTES = [
    ("euclidean", 3, np.asarray),
    ("euclidean", 20, np.asarray),
    ("cosine", 20, np.asarray),
    ("euclidean", 20, sparse.csr_array),
    ("precomputed", 3, lambda X: cdist(X, X)),
]


@pytest.mark.parametrize(("metric", "n_features", "form"), ROUTES)
@pytest.mark.parametrize("k", [1, 33])
def test_trustworthiness_equals_scikit_learns(device_name, metric, n_features, form, k):
    skip_on_sycl(device_name, form is not np.asarray)
    X = blobs(n_features)[0]
    arguments, options = (form(X), X[:, :2]), {"metric": metric, "n_neighbors": k}
    expected = manifold.trustworthiness(*arguments, **options)
    assert trustworthiness(*arguments, **options, device=device_name) == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("metric", "shift"), [("euclidean", 0), ("euclidean", 1e9), ("cosine", 0), ("correlation", 0)]
)
def test_trustworthiness_in_several_blocks(device_name, form, metric, shift, monkeypatch):
    skip_on_sycl(device_name, metric != "euclidean")
    monkeypatch.setattr(products, "_MOST_VALUES", 20_000)
    X = blobs(20)[0]
    X[np.abs(X) < 3] = 0
    X[200:230] = X[200]
    embedding = np.random.default_rng(0).normal(X[:, 1:3])
    X[:100, 0] += shift  # then dot products say nothing of the distances among these rows
    embedding[:100] += shift
    found = trustworthiness(form(X), embedding, metric=metric, device=device_name)
    assert found == pytest.approx(mean_trust_over_ties(cdist(X, X, metric), embedding, 5))


class SummedInOrder(np.ndarray):
    """Multiplies with one running sum for each result, as a GPU may, where BLAS keeps several."""

    def __matmul__(self, other):
        return sum(map(np.outer, np.asarray(self).T, np.asarray(other)))


def test_trustworthiness_when_products_round_all_one_way(monkeypatch):
    factors = products._factors
    monkeypatch.setattr(
        products, "_factors", lambda *given: [part.view(SummedInOrder) for part in factors(*given)]
    )
    random, levels = np.random.default_rng(0), np.arange(90)[:, None] % 3
    X = np.tile(np.float32([-1.3, 0, 1.7])[levels], 3072)
    X[:, -3:] += random.normal(0, 0.01, (90, 3))
    embedding = random.normal(100 * levels, 1, (90, 2))
    expected = mean_trust_over_ties(cdist(X, X), embedding, 5)
    assert trustworthiness(X, embedding, device="cpu") == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["seuclidean", lambda a, b: abs(a - b).sum()])
def test_trustworthiness_under_a_metric_of_the_host(metric):
    X = blobs(4, 60)[0]
    expected = manifold.trustworthiness(X, X[:, :2], metric=metric)
    assert trustworthiness(X, X[:, :2], metric=metric) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_features", "is_scanned"), [(3, True), (20, True), (20, False)])
def test_trustworthiness_gives_ties_their_mean_penalty(
    device_name, n_features, is_scanned, dtype, monkeypatch
):
    monkeypatch.setattr(products, "_MOST_DENSE_ROWS", 0 if is_scanned else 200)
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (200, n_features)).astype(dtype)
    X[:60] = X[0]
    embedding = X[:, :2] + random.normal(0, 0.3, (200, 2))
    expected = mean_trust_over_ties(cdist(X, X), embedding, 5)
    assert trustworthiness(X, embedding, device=device_name) == pytest.approx(expected)


def test_trustworthiness_ranks_unstored_distances_last(device_name):
    X = blobs(4)[0]
    graph = kneighbors_graph(X, 20, mode="distance")
    expected = mean_trust_over_ties(np.where(graph.toarray(), graph.toarray(), 1e9), X[:, :2], 5)
    found = trustworthiness(graph, X[:, :2], metric="precomputed", device=device_name)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e5), (1e-12, 0), (1e18, 0)])
def test_scores_of_moved_float32_data(device_name, scale, shift):
    skip_on_sycl(device_name)
    X, labels = blobs(20, 3000)
    moved = (X * scale + shift).astype(np.float32)
    back = (moved.astype(float) - shift) / scale
    found = trustworthiness(moved, X[:, :2], device=device_name)
    assert found == pytest.approx(trustworthiness(back, X[:, :2], device=device_name), abs=1e-5)
    found = dbcv(moved, labels, device=device_name)
    assert found == pytest.approx(dbcv(back, labels, device=device_name), abs=1e-4)


def dbcv_by_definition(distances, labels, dimension):
    """Each cluster's score. Kruskal's algorithm takes equal edges in the order of their rows."""
    same = labels[:, None] == labels
    powers = np.divide(1, distances, out=np.zeros_like(distances), where=same & (distances > 0))
    cores = np.zeros(len(labels))
    if dimension:
        cores = ((powers**dimension).sum(axis=1) / (same.sum(axis=1) - 1)) ** (-1 / dimension)
    weights = np.maximum(distances, np.maximum.outer(cores, cores))
    pairs, edges, sets = np.argwhere(np.triu(same, 1)), [], DisjointSet(range(len(labels)))
    for pair in pairs[np.argsort(weights[*pairs.T], kind="stable")]:
        edges += [pair] * sets.merge(*pair)
    edges = np.array(edges)
    is_inner = np.bincount(edges.ravel()) > 1
    is_between = is_inner[edges].all(axis=1)
    is_inner[edges[~is_inner[edges].any(axis=1), 0]] = True
    for label in range(labels.max() + 1):
        own = labels[edges[:, 0]] == label
        sparseness = weights[*edges[own & is_between if any(own & is_between) else own].T].max()
        others = is_inner & (labels >= 0) & (labels != label)
        separation = weights[is_inner & (labels == label)][:, others].min()
        yield (separation - sparseness) / max(separation, sparseness)


@pytest.mark.parametrize(("metric", "n_features", "form"), ROUTES)
@pytest.mark.parametrize("is_raw", [False, True])
def test_dbcv_equals_its_definition(device_name, metric, n_features, form, is_raw):
    skip_on_sycl(device_name, form is not np.asarray)
    X, labels = blobs(n_features)
    labels[[1, 2]], labels[[3, 4, 5]] = 5, 6  # trees with no inner row, and with no inner edge
    distances = squareform(pdist(X, metric.replace("precomputed", "euclidean")))
    scores = dbcv(form(X), labels, metric, n_features, True, is_raw, device=device_name)[1]
    expected = list(dbcv_by_definition(distances, labels, None if is_raw else n_features))
    np.testing.assert_allclose(scores, expected, atol=1e-9)


@pytest.mark.parametrize("n_features", [3, 9, 20])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_dbcv_equals_the_hdbscan_packages(metric, n_features):
    peer = pytest.importorskip("hdbscan.validity")
    X, labels = blobs(n_features, 600)
    labels[[1, 2]], labels[[3, 4, 5]] = 5, 6
    score, scores = dbcv(X, labels, metric, per_cluster_scores=True, device="cpu")
    expected = peer.validity_index(X, labels, metric, per_cluster_scores=True)
    np.testing.assert_allclose(scores, expected[1], atol=1e-7)
    assert score == pytest.approx(expected[0])


def test_dbcv_prefers_dense_shapes_to_round_ones(device_name):
    X, labels = make_moons(400, noise=0.04, random_state=0)
    X = np.pad(X, ((0, 0), (0, 1)))
    assert dbcv(X, labels, device=device_name) > 0.2
    assert dbcv(X, X[:, 0] > 0.5, device=device_name) < -0.2


def test_dbcv_by_hand(device_name):
    X = np.outer([0, 1, 2, 10, 11, 12, 50, 70], [1, 0, 0]).astype(float)
    score, scores = dbcv(
        X, [4, 4, 4, 9, 9, 9, 7, -2], d=1, per_cluster_scores=True, device=device_name
    )
    each = 1 - (4 / 3) / 10  # an end's core distance, against that between the middles
    np.testing.assert_allclose(scores, [each, 0, each])
    assert score == pytest.approx(each * 6 / 8)


@pytest.mark.parametrize("labels", [[-1] * 4, [0] * 4, [0, 1, 2, 3], [0, 0, 0, 1]])
def test_dbcv_is_zero_without_two_clusters(labels):
    assert dbcv(np.eye(4), labels) == 0


def test_dbcv_of_duplicates(device_name):
    X = np.repeat(np.eye(3), 40, axis=0)
    assert dbcv(X, np.arange(120) // 40, device=device_name) == 1
    assert dbcv(X[:40], np.arange(40) % 2, device=device_name) == 0


def test_dbcv_does_not_overflow_at_many_features(device_name):
    X, labels = blobs(768)
    scores = [dbcv(X * scale, labels, device=device_name) for scale in (1e-3, 1e3)]
    assert 0.5 < scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: trustworthiness(X, X[:9]), "X has 10 rows, but X_embedded has 9"),
        (lambda X: trustworthiness(X, X), r"n_neighbors \(5\) should be less"),
        (lambda X: trustworthiness(X, X * np.nan, n_neighbors=1), "X_embedded contains NaN"),
        (lambda X: trustworthiness(X[:, :3], X, n_neighbors=1, metric="precomputed"), "square"),
        (lambda X: trustworthiness(X, X, metric="far"), "'metric' parameter"),
        (lambda X: dbcv(X, [0, 1]), "X has 10 rows, but labels has 2"),
        (lambda X: dbcv(X, X[0] / 2), "whole numbers"),
        (lambda X: dbcv(X, list("abcdeabcde")), "whole numbers"),
        (lambda X: dbcv(X * np.nan, X[0]), "NaN"),
        (lambda X: dbcv(X, X[0], "precomputed"), "give d"),
        (lambda X: dbcv(np.triu(X + 1), X[0], "precomputed", 2), "symmetric"),
        (lambda X: dbcv(sparse.csr_array(X), X[0], "precomputed", 2), "cannot be sparse"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.eye(10))
