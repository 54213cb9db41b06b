"""Starting layouts, against exact decompositions in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_blobs, make_swiss_roll
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors, kneighbors_graph
from threadpoolctl import threadpool_limits

from sklearn_gpu_manifold.backend import select_device
from sklearn_gpu_manifold.embedding.starts import pca_start, spectral_start
from sklearn_gpu_manifold.graph import spectral
from sklearn_gpu_manifold.matrices import upload_csr, upload_matrix

DIGITS = load_digits().data.astype(np.float32)
rng = np.random.default_rng(0)


def pca(device, X, n_components=2):
    return device.download(pca_start(device, upload_matrix(device, X), n_components, 0))


def eigenmap(device, graph, X=None, n_components=2):
    data = None if X is None else upload_matrix(device, X.astype(np.float32))
    layout = spectral_start(device, upload_csr(device, graph), data, n_components, 0)
    assert layout.flags.c_contiguous
    assert layout.dtype == np.float32
    return device.download(layout)


def exact_pca(X, n_components=2):
    scores = PCA(n_components, svd_solver="full").fit_transform(X.astype(float))
    return scores / scores[:, 0].std()


def neighbor_graph(X, k=10):
    graph = kneighbors_graph(X, k).astype(np.float32)
    return (graph + graph.T).tocsr()


def roughness(graph, layout):
    """The Ritz values of the random-walk Laplacian on the span of `layout`."""
    degrees = np.asarray(graph.sum(axis=1), float)
    layout = layout - np.average(layout, axis=0, weights=degrees.ravel())
    mass = layout.T @ (degrees * layout)
    return linalg.eigvalsh(mass - layout.T @ (graph @ layout), mass)


def eigenvalues(graph, count):
    weights = graph.toarray().astype(float)
    degrees = np.diag(weights.sum(axis=1))
    with threadpool_limits(1):  # LAPACK's threads crawl when tests share the cores
        return linalg.eigvalsh(degrees - weights, degrees, subset_by_index=(1, count))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("dtype", "shift", "scale"),
    [("f4", 0, 1), ("f4", 1e6, 1), ("f4", 0, 1e-30), ("f4", 0, 1e36), ("f8", 1e212, 1e200)],
)
def test_pca_at_any_shift_and_scale(device, kind, dtype, shift, scale):
    X = (DIGITS.astype(float) * scale + shift).astype(dtype)
    assert_allclose(pca(device, kind(X)), exact_pca(DIGITS), atol=0.05)


@pytest.mark.parametrize("n_components", [1, 5, 30])
def test_pca_keeps_the_most_variance(device, n_components):
    expected = exact_pca(DIGITS, n_components).var(axis=0)
    assert_allclose(pca(device, DIGITS, n_components).var(axis=0), expected, rtol=0.02)


def test_pca_of_a_sample_serves_every_row(device):
    X = (rng.normal(size=(40_000, 7)) * [1, 9, 1, 1, 4, 1, 1] + 50).astype(np.float32)
    assert_allclose(pca(device, X), exact_pca(X), atol=0.1)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_pca_of_degenerate_data(device, kind):
    for X in (np.zeros((9, 3)), np.full((9, 3), 0.1), np.ones((1, 3))):
        assert_array_equal(pca(device, kind(X.astype("f4"))), 0)
    two_rows = pca(device, kind(np.float32([[1], [3]])), 3)
    assert_allclose(two_rows, [[-1, 0, 0], [1, 0, 0]], atol=1e-6)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_an_outlier_does_not_flatten_the_pca(device, kind):
    layout = pca(device, kind(np.vstack([DIGITS, np.full((1, 64), 1e8, "f4")])))
    assert_allclose(layout[:-1], exact_pca(DIGITS), atol=0.05)
    assert abs(layout[-1]).max() == 30


@pytest.mark.parametrize("n_components", [1, 2, 7])
def test_eigenmap_is_nearly_the_smoothest(device, n_components):
    graph = neighbor_graph(DIGITS[:700], 15)
    layout = eigenmap(device, graph, n_components=n_components)
    assert_allclose(roughness(graph, layout), eigenvalues(graph, n_components), rtol=0.1)
    assert_allclose(layout.std(axis=0), 1, rtol=0.2)


def test_eigenmap_unrolls_a_manifold(device):
    X, position = make_swiss_roll(2000, random_state=0)
    assert abs(spearmanr(eigenmap(device, neighbor_graph(X), X)[:, 0], position)[0]) > 0.99


def test_a_loosely_tied_cluster_keeps_its_shape(device):
    """One edge ties each blob to the next, so the eigenvectors say nothing of a blob's shape."""
    X, y = make_blobs(900, centers=[[0, 0], [12, 0], [12, 12]], shuffle=False, random_state=0)
    graph = neighbor_graph(X).tolil()
    graph[[0, 300, 301, 600], [300, 0, 600, 301]] = 1

    def likeness(layout):
        return min(np.corrcoef(pdist(X[y == k]), pdist(layout[y == k]))[0, 1] for k in range(3))

    assert likeness(eigenmap(device, graph.tocsr())) < 0.5
    assert likeness(eigenmap(device, graph.tocsr(), X)) > 0.8


def test_a_short_budget_falls_back_on_the_principal_axes(device, monkeypatch):
    monkeypatch.setattr(spectral, "_EDGE_VISITS", 1)
    X = rng.random((20_000, 2)) * [3, 2]
    layout = eigenmap(device, neighbor_graph(X), X)
    assert abs(np.corrcoef(layout.T, X.T)[[0, 1], [2, 3]]).min() > 0.95


def test_a_guess_loses_no_direction_of_a_tight_component(device, monkeypatch):
    monkeypatch.setattr(spectral, "_EDGE_VISITS", 1)
    X, labels = make_blobs(600, 9, center_box=(-1e4, 1e4), random_state=0)
    graph = neighbor_graph(X)
    own, layout = graph[labels == 0][:, labels == 0], eigenmap(device, graph, X, 6)
    assert_allclose(roughness(own, layout[labels == 0]), eigenvalues(own, 6), rtol=0.15)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 6, 9, 40])
@pytest.mark.parametrize("shape", ["path", "star", "complete"])
def test_tiny_graphs(device, size, shape):
    upper = {"path": np.eye(size, k=1), "star": np.eye(size)[:, :1], "complete": 1}[shape]
    upper = np.triu(upper * np.ones((size, size)), 1)
    graph = sparse.csr_matrix(upper + upper.T, dtype=np.float32)
    layout = eigenmap(device, graph)
    assert np.isfinite(layout).all()
    if size > 2:
        assert_allclose(roughness(graph, layout), eigenvalues(graph, 2), rtol=0.1)


@pytest.mark.parametrize("with_data", [True, False])
def test_hundreds_of_components(device, with_data):
    sizes = np.r_[400, rng.integers(12, 60, 200)]
    centers = rng.permutation(np.indices((15, 15)).reshape(2, -1).T)[:201] * [60, 40]
    X, labels = make_blobs(sizes, centers=centers, random_state=0)
    graph = sparse.block_diag([neighbor_graph(X), sparse.csr_matrix((3, 3))], "csr", np.float32)
    X, labels = np.vstack([X, [[-60, 0], [-60, 40], [-60, 80]]]), np.r_[labels, 201:204]
    layout = eigenmap(device, graph, X if with_data else None)
    nearest = NearestNeighbors(n_neighbors=1).fit(layout).kneighbors()[1][:-3, 0]
    assert (labels[nearest] == labels[:-3]).mean() > 0.97
    for label in range(5):
        own = graph[labels == label][:, labels == label]
        assert_allclose(roughness(own, layout[labels == label]), eigenvalues(own, 2), rtol=0.15)
    if with_data:
        assert np.corrcoef(pdist(X[::20]), pdist(layout[::20]))[0, 1] > 0.99


def test_the_thread_count_changes_no_bit():
    X, _ = make_blobs(3000, 300, centers=5, random_state=0)
    X = X.astype(np.float32)
    graph, results = neighbor_graph(X), []
    for n_jobs in (1, None):
        device = select_device("cpu", n_jobs)
        with device.activate():
            results.append([pca(device, X, 40), eigenmap(device, graph, X, 3)])
    for one, other in zip(*results, strict=True):
        assert_array_equal(one, other)
