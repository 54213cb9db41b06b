"""The iterations are Lloyd's, whatever the bounds skip, and labels are the true nearest centres."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

from sklearn_gpu_manifold import KMeans
from sklearn_gpu_manifold.backend import Device, select_device
from sklearn_gpu_manifold.kmeans import sums
from sklearn_gpu_manifold.kmeans.assignment import bounds, grouping, routes
from sklearn_gpu_manifold.kmeans.batches import has_batches
from sklearn_gpu_manifold.kmeans.iterations import loop, state
from sklearn_gpu_manifold.kmeans.problem import Problem
from tests.peaks import host_peak

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(params=["direct", "tiled"])
def route(request, device, monkeypatch):
    """Dense rows take this route at any size."""
    take_route(request.param, device, monkeypatch)


@pytest.fixture(params=["direct", "tiled", "sparse"])
def form(request, device, monkeypatch):
    take_route(request.param, device, monkeypatch)
    return sparse.csr_array if request.param == "sparse" else np.asarray


def take_route(name, device, monkeypatch):
    if name == "direct" and not has_batches(device):
        pytest.skip("this device has only the tile")

    def is_direct(samples, n_clusters, once):
        return name == "direct"

    monkeypatch.setattr(routes, "is_direct", is_direct)
    monkeypatch.setattr(grouping, "is_direct", is_direct)


@pytest.fixture(params=[False, True], ids=["groups", "vicinities"])
def surveys(request, monkeypatch):
    """Whether the bounds use vicinities, as they do on a large input."""
    if request.param:
        monkeypatch.setattr(bounds, "_FEWEST_VALUES_TO_SURVEY", 0)
        monkeypatch.setattr(bounds, "_VALUES_PER_SURVEYED", 0)


def blobs(n_rows, n_features, dtype=np.float64):
    X = make_blobs(n_rows, n_features, centers=12, cluster_std=2.5, random_state=0)[0]
    return X.astype(dtype)


def assert_nearest(model, X):
    """Labels and inertia are those of a float64 brute force, up to the input's rounding."""
    dense = X.toarray() if sparse.issparse(X) else X
    squared = cdist(dense, model.cluster_centers_, "sqeuclidean")
    own, rounding = (
        squared[np.arange(len(dense)), model.labels_],
        1e-5 if X.dtype == "f4" else 1e-11,
    )
    assert_allclose(own, squared.min(axis=1), rtol=rounding)
    assert model.inertia_ == pytest.approx(own.sum(), rel=rounding, abs=0)
    assert_array_equal(model.predict(X), model.labels_)


def assert_same_fit(model, peer):
    assert model.n_iter_ == peer.n_iter_
    assert_array_equal(model.labels_, peer.labels_)
    assert_allclose(model.cluster_centers_, peer.cluster_centers_, atol=1e-11)
    assert model.inertia_ == pytest.approx(peer.inertia_, rel=1e-11)


def assert_same_bits(model, other):
    assert (model.n_iter_, model.inertia_) == (other.n_iter_, other.inertia_)
    assert_array_equal(model.labels_, other.labels_)
    assert_array_equal(model.cluster_centers_, other.cluster_centers_)


def documents(n_rows, n_features, dtype=np.float64):
    """Sparse rows of about eight entries, in which a few features are far the commonest."""
    rng = np.random.default_rng(0)
    features = (rng.random(8 * n_rows) ** 3 * n_features).astype(np.int32)
    places = rng.integers(n_rows, size=features.size, dtype=np.int32), features
    return sparse.csr_array((rng.random(features.size, dtype), places), (n_rows, n_features))


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_clusters"),
    [(2049, 1, 17), (5000, 2, 1100), (3000, 31, 129), (1023, 33, 65), (1500, 129, 200)],
)
def test_follows_scikit_learn(device_name, form, surveys, n_rows, n_features, n_clusters):
    X = blobs(n_rows, n_features)
    X[:, 2:] *= X[:, 2:] > 0
    options = {"n_clusters": n_clusters, "init": X[:n_clusters], "max_iter": 25, "tol": 0}
    model = KMeans(**options, device=device_name).fit(form(X))
    assert_same_fit(model, cluster.KMeans(**options).fit(X))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_centres_lose_features(device_name, metric):
    X = sparse.csr_array(sparse.random(400, 777, 0.01, random_state=0))
    start = np.random.default_rng(0).random((21, 777)) / 100
    options = {"n_clusters": 21, "init": start, "metric": metric, "device": device_name}
    model = KMeans(**options).fit(X)
    assert (model.cluster_centers_ == 0).mean() > 0.5
    assert_same_fit(model, KMeans(**options).fit(X.toarray()))


@pytest.mark.parametrize(
    ("dtype", "metric", "least_weight"),
    [
        (np.float32, "euclidean", None),
        (np.float64, "cosine", 0.1),
        (np.float64, "euclidean", 1e-20),
    ],
)
def test_partial_sums_change_no_bit(monkeypatch, dtype, metric, least_weight):
    X = documents(20_000, 9001, dtype)
    weights = least_weight and np.geomspace(least_weight, 1, X.shape[0])
    start = X[:50].toarray()
    start[[7, 30]] = start[2]  # these clusters start empty
    model = KMeans(50, init=start, max_iter=12, tol=0, metric=metric, device="cpu")
    monkeypatch.setattr(loop, "update_with_refill", refill := Mock(wraps=loop.update_with_refill))
    for n_jobs, lasting_entries in ((1, 2), (2, 2), (2, 10**6)):
        monkeypatch.setattr(sums, "LASTING_ENTRIES", lasting_entries)
        fit = clone(model).set_params(n_jobs=n_jobs).fit(X, sample_weight=weights)
        held = refill.call_args.args[1].sums
        assert held.is_partial
        assert (held.slots[:-1] >= 0).any() == (lasting_entries == 2)
        with monkeypatch.context() as patch:
            patch.setattr(sums, "_CACHED_SUMS", np.inf)
            assert_same_bits(fit, model.fit(X, sample_weight=weights))


def test_a_wide_sparse_fit_holds_little_more_than_the_centres_twice():
    X = documents(3000, 30_000, np.float32)
    model = KMeans(64, init=X[:64].toarray(), max_iter=3, device="cpu", n_jobs=2).fit(X)
    assert host_peak(lambda: model.fit(X)) < 2.3 * model.cluster_centers_.nbytes


def assert_runs_are_separate_fits(X, n_clusters, device_name, monkeypatch):
    """Each run of a series has the bits of a fit of its own, though all share one state."""
    model = KMeans(n_clusters, init="random", n_init=1, max_iter=15, device=device_name)
    model.set_params(random_state=np.random.RandomState(0))
    apart = [vars(model.fit(X)).copy() for _ in range(4)]
    runs, run = [], Problem.run
    monkeypatch.setattr(Problem, "run", lambda *given: runs.append(run(*given)) or runs[-1])
    monkeypatch.setattr(state, "make_sums", make_sums := Mock(wraps=state.make_sums))
    model.set_params(n_init=4, random_state=0).fit(X)
    assert make_sums.call_count == 1
    download = select_device(device_name).download
    for shared, own in zip(runs, apart, strict=True):
        assert (shared.n_iter, shared.inertia) == (own["n_iter_"], own["inertia_"])
        assert_array_equal(download(shared.labels), own["labels_"])
        assert_array_equal(download(shared.centers), own["cluster_centers_"])


@pytest.mark.parametrize("n_clusters", [5, 140])
def test_runs_that_share_a_state_are_separate_fits(
    device_name, form, surveys, monkeypatch, n_clusters
):
    X = np.maximum(blobs(1500, 8), 0)
    assert_runs_are_separate_fits(form(X), n_clusters, device_name, monkeypatch)


def test_runs_that_share_partial_sums_are_separate_fits(monkeypatch):
    X = documents(20_000, 9001, np.float32)
    assert_runs_are_separate_fits(X, 50, "cpu", monkeypatch)


@pytest.mark.parametrize("tol", [1e-1, 1e-2, 1e-3])
def test_tolerance_is_relative_to_the_variance(device_name, form, tol):
    X = np.maximum(blobs(2000, 6) * 7 + 20, 0)
    options = {"n_clusters": 20, "init": X[:20], "tol": tol}
    model = KMeans(**options, device=device_name).fit(form(X))
    assert_same_fit(model, cluster.KMeans(**options).fit(X))


def test_empty_clusters_are_refilled_as_in_scikit_learn(device_name, form, surveys):
    X = blobs(1000, 5)
    start = X[:80].copy()
    start[41] = 1000
    model = KMeans(80, init=start, tol=0, device=device_name).fit(form(X))
    assert_same_fit(model, cluster.KMeans(80, init=start, tol=0).fit(X))

    start[[3, 7, 70]] = start[2]  # which of several empty clusters takes which row is unspecified
    model = KMeans(80, init=start, tol=0, device=device_name).fit(form(X))
    assert model.inertia_ == pytest.approx(cluster.KMeans(80, init=start, tol=0).fit(X).inertia_)


def test_integer_weights_act_as_repeated_rows(device_name, form):
    X, weights = blobs(900, 4), np.random.default_rng(0).integers(0, 4, 900)
    start = np.vstack([X[:29], np.full(4, 99.0)])
    weights[:29] = 1
    model = KMeans(30, init=start, tol=0, device=device_name)
    weights[cdist(X, start).min(axis=1).argsort()[-2:]] = 1, 0  # the row that refills a cluster
    model.fit(form(X), sample_weight=weights)
    repeated = cluster.KMeans(30, init=start, tol=0).fit(np.repeat(X, weights, axis=0))
    assert_allclose(model.cluster_centers_, repeated.cluster_centers_, atol=1e-11)
    assert model.inertia_ == pytest.approx(repeated.inertia_)
    assert model.score(form(X), sample_weight=weights) == pytest.approx(-model.inertia_)


@DTYPES
def test_tiny_weights_keep_their_digits(device_name, dtype):
    X = np.random.default_rng(0).normal(size=(200, 3)).astype(dtype)
    X[100:] += 50
    weights = np.repeat([1e10, 1e-15], 100)
    model = KMeans(2, init=X[[0, 100]], device=device_name).fit(X, sample_weight=weights)
    means = X.reshape(2, 100, 3).mean(axis=1, dtype=np.float64)
    assert_allclose(model.cluster_centers_, means, rtol=20 * np.finfo(dtype).eps)


@DTYPES
@pytest.mark.parametrize("trouble", ["outlier", "column", "constant column", "shift", "ties"])
def test_hard_data_gets_exact_labels_and_means(device_name, form, surveys, dtype, trouble):
    X = blobs(1500, 8, dtype)
    X[X < -3] = 0
    if trouble == "outlier":
        X[700] += 1e8
    elif trouble == "column":
        X[:, 3] *= 1e6
    elif trouble == "constant column":
        X[:, 3] = 1e6
    else:
        X = X + 1e5 if trouble == "shift" else np.round(X / 4)
    model = KMeans(70, init=X[:70], tol=0, device=device_name).fit(form(X))
    assert model.n_iter_ < model.max_iter
    assert_nearest(model, form(X))
    means = [X[model.labels_ == label].mean(axis=0, dtype=np.longdouble) for label in range(70)]
    assert_allclose(model.cluster_centers_, means, 2 * np.finfo(dtype).eps, np.finfo(dtype).eps)


@DTYPES
@pytest.mark.parametrize(("shift", "scale"), [(1e5, 1), (1e6, 1), (0, 1e-12), (0, 1e18)])
def test_quality_does_not_depend_on_place_or_scale(device_name, route, dtype, shift, scale):
    X = (blobs(3000, 50) * scale + shift).astype(dtype)
    model = KMeans(12, random_state=0, n_init=3, device=device_name).fit(X)
    peer = cluster.KMeans(12, random_state=0, n_init=3).fit((X.astype("f8") - shift) / scale)
    assert model.inertia_ / scale**2 == pytest.approx(peer.inertia_, rel=1e-3)
    assert_nearest(model, X)
    assert_allclose(model.transform(X), cdist(X, model.cluster_centers_), rtol=1e-5)


def test_ties_go_to_the_first_centre(device_name, route):
    grid = np.indices((40, 40), np.float32).reshape(2, -1).T
    centers = np.random.default_rng(0).permutation(grid[(grid % 2 == 0).all(axis=1)])
    weights = (grid % 2 == 0).all(axis=1)  # holds the centres still
    model = KMeans(400, init=centers, device=device_name).fit(grid, sample_weight=weights)
    assert_array_equal(model.labels_, cdist(grid, centers).argmin(axis=1))
    assert_array_equal(model.predict(grid), model.labels_)


def test_close_rows_keep_their_inertia(device_name):
    X = np.array([[-1.0001], [-0.9999], [0.9999], [1.0001]], np.float32)
    model = KMeans(2, random_state=0, device=device_name).fit(X)
    assert model.inertia_ == pytest.approx(4e-8, rel=0.01)


@pytest.mark.parametrize("value", [0, 0.1])
def test_equal_rows_are_one_cluster(device_name, form, value):
    X = np.full((3001, 50), value, np.float32)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(1\)"):
        model = KMeans(5, random_state=0, device=device_name).fit(form(X))
    assert (model.n_iter_, model.inertia_) == (1, 0)
    assert_array_equal(model.cluster_centers_, X[:5])


def test_weighted_copies_do_not_pass_empty_clusters_around(device_name):
    rng = np.random.default_rng(0)
    X = rng.random((4, 7), np.float32)[rng.integers(0, 4, 3000)]
    model = KMeans(8, tol=0, random_state=0, device=device_name)
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        model.fit(X, sample_weight=rng.random(3000))
    assert model.n_iter_ < 5


def test_half_the_rows_may_be_copies(device_name, route):
    X = blobs(4000, 40, np.float32)
    X[::2] = X[0]
    model = KMeans(30, init="random", n_init=1, random_state=0, device=device_name).fit(X)
    assert len(np.unique(model.labels_)) == 30
    assert_nearest(model, X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("n_clusters", [8, 140])
def test_threads_shared_sums_and_a_gpus_layout_change_no_bit(form, n_clusters, monkeypatch):
    X = form(blobs(20_000, 30, np.float32))
    model = KMeans(n_clusters, max_iter=20, random_state=0, device="cpu")
    fits = [clone(model).set_params(n_jobs=n).fit(X) for n in (1, 2)]
    monkeypatch.setattr(sums, "_PRIVATE_ELEMENTS", -1)
    fits.append(clone(model).fit(X))
    model.set_params(init="random", n_init=1)
    narrow = clone(model).fit(X)
    monkeypatch.setattr(Device, "is_wide", True)
    take_route("tiled", None, monkeypatch)
    for fit, other in (fits[:2], fits[1:], (narrow, model.fit(X))):
        assert_array_equal(fit.cluster_centers_, other.cluster_centers_)
        assert fit.inertia_ == other.inertia_


@DTYPES
@pytest.mark.parametrize("n_features", [3, 20, 64, 70, 130])
def test_the_routes_agree_where_rounding_decides(device, n_features, dtype, monkeypatch):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(12, n_features)).astype(dtype)
    X = (centers[rng.integers(12, size=3000)] + centers[rng.integers(12, size=3000)]) / 2
    model = KMeans(12, init=centers, device=device.name).fit(centers)
    answers = []
    for name in ("direct", "tiled"):
        take_route(name, device, monkeypatch)
        moved = KMeans(12, init=centers, max_iter=1, device=device.name).fit(X)
        answers.append([model.predict(X), moved.cluster_centers_])
    for direct, tiled in zip(*answers, strict=True):
        assert_array_equal(direct, tiled)
