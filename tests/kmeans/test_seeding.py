"""The seeds are as good as those of scikit-learn's greedy k-means++."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import pairwise_distances_argmin_min

from sklearn_gpu_manifold import KMeans
from sklearn_gpu_manifold.kmeans import prepare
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
    monkeypatch.setattr(picks, "_MOST_POTENTIALS", n_abreast * len(X))
    at_once = plus_plus_series(samples, n_clusters, 5, np.random.RandomState(0))
    assert_array_equal(list(at_once), in_turn)


def test_a_seed_repeats_the_fit(device_name, route):
    X = load_digits().data.astype(np.float32)
    first, second = (KMeans(100, random_state=1, device=device_name).fit(X) for _ in range(2))
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
