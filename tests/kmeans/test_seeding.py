"""The seeds are as good as those of scikit-learn's greedy k-means++."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import pairwise_distances_argmin_min

from sklearn_gpu_manifold import KMeans, memory_budget
from sklearn_gpu_manifold.kmeans import prepare
from sklearn_gpu_manifold.kmeans.problem import bytes_for_centers
from sklearn_gpu_manifold.kmeans.seeding import greedy, picks, rounds
from sklearn_gpu_manifold.kmeans.seeding.picks import (
    plus_plus_rows,
    plus_plus_series,
    random_series,
)
from sklearn_gpu_manifold.kmeans.seeding.potentials import draw, measure_potentials
from sklearn_gpu_manifold.matrices import upload_matrix


@pytest.fixture
def in_rounds(monkeypatch):
    """No input is small enough for the host."""
    monkeypatch.setattr(greedy, "_WORK", 0)
    monkeypatch.setattr(greedy, "_RUN_BYTES", 0)


@pytest.fixture(params=["host", "rounds"])
def route(request):
    if request.param == "rounds":
        request.getfixturevalue("in_rounds")


def samples_of(device, X, weights=None):
    data = upload_matrix(device, X)
    return prepare(device, data.values, data.magnitude, weights)


def seeds(device, X, n_clusters, seed=0, weights=None):
    return plus_plus_rows(samples_of(device, X, weights), n_clusters, np.random.RandomState(seed))


def potential(X, rows, weights=1):
    return np.square(pairwise_distances_argmin_min(X, X[rows])[1]).dot(
        np.broadcast_to(weights, len(X))
    )


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("shape", [(400, 5), (97, 300)])
def test_a_small_fit_is_scikit_learns_for_the_same_seed(device_name, init, shape):
    X, weights = np.random.default_rng(0).normal(size=shape), np.arange(shape[0]) % 3 + 1
    options = {"n_clusters": 9, "init": init, "n_init": 3, "random_state": 3}
    model = KMeans(**options, device=device_name).fit(X, sample_weight=weights)
    peer = cluster.KMeans(**options).fit(X, sample_weight=weights)
    assert_allclose(model.cluster_centers_, peer.cluster_centers_)


def scattered(shape, density):
    X = sparse.random(*shape, density, "csr", random_state=np.random.default_rng(0))
    return X if density < 1 else X.toarray()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_clusters", [2, 8, 25])
@pytest.mark.parametrize(
    ("shape", "density"), [((701, 3), 1), ((301, 900), 1), ((701, 40), 0.5), ((701, 9000), 0.002)]
)
def test_the_host_picks_as_scikit_learn_does(device, shape, density, n_clusters, dtype):
    X, weights = scattered(shape, density).astype(dtype), np.arange(shape[0]) % 3.0
    samples, rng = samples_of(device, X, weights), np.random.RandomState(0)
    for ours in plus_plus_series(samples, n_clusters, 3, np.random.RandomState(0)):
        options = {"sample_weight": weights, "random_state": rng}
        assert_array_equal(ours, cluster.kmeans_plusplus(X.astype(float), n_clusters, **options)[1])


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e6), (np.float64, 1e12)])
@pytest.mark.parametrize(("shape", "density"), [((2000, 300), 1), ((500, 3000), 0.005)])
def test_the_host_ignores_a_large_offset(device, shape, density, dtype, offset):
    X = scattered(shape, density)
    stack = sparse.hstack if sparse.issparse(X) else np.hstack
    far = stack([X, np.full((shape[0], 1), offset)]).astype(dtype)
    theirs = cluster.kmeans_plusplus(X.astype(dtype).astype(float), 8, random_state=0)[1]
    assert_array_equal(seeds(device, far.tocsr() if density < 1 else far, 8), theirs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_seeds_repeat_only_once_every_distinct_row_is_taken(device, route, dtype):
    X = sparse.vstack([scattered((6, 3000), 0.01), sparse.csr_array((1, 3000))], "csr", dtype)
    rows = seeds(device, X[np.arange(700) % 7], 10) % 7
    assert len(set(rows[:7])) == 7


@pytest.mark.parametrize(
    ("shape", "density", "n_clusters", "is_on_host"),
    [
        ((3000, 300), 1, 8, True),
        ((3000, 300), 1, 30, False),
        ((3000, 1000), 1, 2, False),
        ((1000, 5000), 0.005, 8, True),
        ((1000, 5000), 0.05, 8, False),
        ((33_000, 500), 0.0005, 8, False),
    ],
)
def test_the_route_goes_by_stored_values_and_is_the_same_in_chunks(
    device_name, monkeypatch, shape, density, n_clusters, is_on_host
):
    X = scattered(shape, density)
    monkeypatch.setattr(picks, "_one_at_a_time", on_host := Mock(wraps=picks._one_at_a_time))
    model = KMeans(n_clusters, n_init=2, max_iter=1, random_state=0, device=device_name)
    centers = model.fit(X).cluster_centers_
    assert on_host.call_count == is_on_host
    with memory_budget(bytes_for_centers(n_clusters, shape[1]) + 40 * shape[0]):
        assert_array_equal(model.fit(X).cluster_centers_, centers)
    assert on_host.call_count == 3 * is_on_host


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_rounds_match_the_greedy_loop(device, in_rounds, form):
    X = load_digits().data.astype(np.float32)
    ours = np.mean([potential(X, seeds(device, form(X), 150, seed)) for seed in range(3)])
    theirs = [cluster.kmeans_plusplus(X, 150, random_state=seed)[1] for seed in range(3)]
    # Without the greedy choice the potential is about 15% higher.
    assert ours <= 1.02 * np.mean([potential(X, rows) for rows in theirs])


@pytest.mark.parametrize("is_weighted", [False, True])
def test_many_centres_take_few_rounds_and_lose_nothing(device, in_rounds, monkeypatch, is_weighted):
    X = make_blobs(6000, 8, centers=200, random_state=0)[0].astype(np.float32)
    weights = np.where(X[:, 0] > 0, 30.0, 1.0) if is_weighted else np.ones(len(X))
    monkeypatch.setattr(rounds, "gains", rate := Mock(wraps=rounds.gains))
    ours = seeds(device, X, 1000, weights=weights if is_weighted else None)
    theirs = cluster.kmeans_plusplus(X.astype(float), 1000, sample_weight=weights, random_state=0)[
        1
    ]
    assert len(set(ours)) == 1000
    assert potential(X, ours, weights) <= 1.03 * potential(X, theirs, weights)
    assert rate.call_count < 50


def test_pools_grow_with_the_centres(device):
    X = np.random.default_rng(0).random((70_000, 6), np.float32)
    ours = seeds(device, X, 400)
    theirs = cluster.kmeans_plusplus(X.astype(float), 400, random_state=0)[1]
    assert len(set(ours)) == 400
    assert potential(X, ours) <= 1.02 * potential(X, theirs)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_clusters_too_narrow_for_the_tile_are_seeded_greedily(device, in_rounds, form):
    X = make_blobs(4000, 2, centers=20, center_box=(-3000, 3000), random_state=0)[0]
    ours = seeds(device, form(X.astype(np.float32)), 200)
    theirs = cluster.kmeans_plusplus(X, 200, random_state=0)[1]
    assert potential(X, ours) <= 1.05 * potential(X, theirs)


def test_rows_beyond_the_tiles_range_are_seeded_greedily(device, in_rounds):
    X = np.random.default_rng(0).normal(size=(5000, 2))
    X[:2000] = 1e5 * X[:2000] + 1e6
    ours = seeds(device, X.astype(np.float32), 200)
    theirs = cluster.kmeans_plusplus(X, 200, random_state=0)[1]
    assert potential(X, ours) <= 1.05 * potential(X, theirs)


def test_a_pool_keeps_the_weight_of_a_few_heavy_rows(device, route):
    X, weights = np.random.default_rng(0).normal(size=(40_000, 16)), np.ones(40_000)
    X[:30] *= 1e-4
    weights[:30] = 1e13
    assert set(seeds(device, X.astype(np.float32), 30, weights=weights)) == set(range(30))


def test_a_pool_finds_every_cluster_however_small(device, route):
    sizes = [6000] * 10 + [3] * 30
    X, y = make_blobs(sizes, 6, cluster_std=0.01, random_state=0)
    assert len(set(y[seeds(device, X.astype(np.float32), 40)])) == 40


def test_rows_without_weight_are_never_seeds(device, route):
    X = np.random.default_rng(0).normal(size=(80_000, 4)).astype(np.float32)
    weights = np.arange(80_000) % 2.0
    X[::2] *= 100
    rows = seeds(device, X, 30, weights=weights)
    assert len(set(rows)) == 30
    assert weights[rows].all()
    samples = samples_of(device, X, weights)
    assert weights[random_series(samples, 30, 1, np.random.RandomState(0))[0]].all()


def test_seeds_repeat_only_once_every_distinct_row_is_taken(device, route):
    X = np.tile(np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32), (12_000, 1))
    assert len(set(seeds(device, X, 10)[:7] % 7)) == 7


def test_many_random_rows_differ(device):
    samples = samples_of(device, np.zeros((140_000, 1), np.float32))
    assert len(set(random_series(samples, 5000, 1, np.random.RandomState(0))[0])) == 5000


def test_draws_are_in_proportion_to_potential(device):
    distances = (np.arange(1000) % 4).astype(np.float32)
    samples = samples_of(device, distances[:, None])
    arguments = device.arange(1000), samples.weights, device.upload(distances)
    _, rows = draw(
        samples, measure_potentials(samples, *arguments), 50_000, np.random.RandomState(0)
    )
    assert_allclose(np.bincount(rows % 4) / 50_000, np.array([0, 1, 4, 9]) / 14, rtol=0.05)
    assert_allclose(np.bincount(rows // 200), 10_000, rtol=0.05)


@pytest.mark.parametrize("n_abreast", [2, 5])
@pytest.mark.parametrize("n_clusters", [1, 12])
def test_runs_seeded_at_once_pick_as_they_would_in_turn(device, monkeypatch, n_abreast, n_clusters):
    X = np.random.default_rng(0).normal(size=(333, 7))
    samples, rng = samples_of(device, X, np.arange(333) % 3.0), np.random.RandomState(0)
    in_turn = [plus_plus_rows(samples, n_clusters, rng) for _ in range(5)]
    per_run = (greedy.trial_count(n_clusters) + 1) * len(X)
    monkeypatch.setattr(picks, "_MOST_POTENTIALS", n_abreast * per_run)
    monkeypatch.setattr(picks, "greedy_picks", launch := Mock(wraps=picks.greedy_picks))
    at_once = plus_plus_series(samples, n_clusters, 5, np.random.RandomState(0))
    assert_array_equal(list(at_once), in_turn)
    assert launch.call_count == -(-5 // n_abreast)


def test_a_seed_repeats_the_fit(device_name, route):
    X = load_digits().data.astype(np.float32)
    first, second = (KMeans(100, random_state=1, device=device_name).fit(X) for _ in range(2))
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
