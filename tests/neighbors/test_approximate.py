"""Approximate search reaches its recall, and gives the same bits for a seed."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold.backend import select_device
from sklearn_gpu_manifold.distance import windows
from sklearn_gpu_manifold.matrices import upload_matrix
from sklearn_gpu_manifold.neighbors import NeighborSearch, approximate, attempts, two_way
from sklearn_gpu_manifold.neighbors.heap import sorted_neighbors
from sklearn_gpu_manifold.neighbors.refinement import refine
from sklearn_gpu_manifold.neighbors.shortlist import settle

from .brute_force import search, true_distances


def rows(kind):
    rng = np.random.default_rng(0)
    if kind == "uniform":
        return rng.random((4000, 40), np.float32)
    if kind == "ties":
        return rng.integers(0, 3, (4000, 12)).astype(np.float32)
    X = make_blobs(4000, 6, centers=8, random_state=0)[0] @ rng.normal(size=(6, 24))
    if kind == "duplicates":
        X[::2] = X[0]
    return X.astype(np.float32)


@pytest.fixture(params=[attempts.one_way_attempts, attempts.two_way_attempts])
def either_way(request, monkeypatch):
    """Any device can run the search that the other kind of device picks."""
    monkeypatch.setattr(
        approximate, "_EUCLIDEAN_ATTEMPTS", dict.fromkeys([False, True], request.param)
    )


def recall(indices, truth):
    kth = np.partition(truth, indices.shape[1] - 1, axis=1)[:, indices.shape[1] - 1, None]
    return (np.take_along_axis(truth, indices, axis=1) <= kth).mean()


@pytest.mark.parametrize(
    ("kind", "metric", "k"),
    [
        ("clustered", "euclidean", 15),
        ("clustered", "euclidean", 2),
        ("clustered", "cosine", 90),
        ("clustered", "manhattan", 10),
        ("uniform", "euclidean", 15),
        ("duplicates", "euclidean", 15),
    ],
)
def test_recall(device, kind, metric, k, caplog, either_way):
    X = rows(kind)
    with caplog.at_level(logging.INFO, "sklearn_gpu_manifold.neighbors"):
        indices, distances = search(device, X, k, None, metric, "approximate")
    assert "Approximate" in caplog.text
    assert "exactly" not in caplog.text
    truth = true_distances(X, X, metric)
    assert recall(indices, truth) >= 0.98 + 0.02 / k  # the row itself does not count
    assert_array_equal(indices[:, 0], np.arange(len(X)))
    assert (np.diff(np.sort(indices, axis=1)) > 0).all()
    assert (np.diff(distances) >= 0).all()
    assert_allclose(distances, np.take_along_axis(truth, indices, axis=1), 2e-5, 2e-6)


def test_a_poor_first_choice_of_reach_is_worked_off(device, monkeypatch, either_way):
    for name in ("_ONE_WAY_REPAIRS", "_TWO_WAY_REPAIRS"):
        monkeypatch.setattr(attempts, name, [attempts._Repair(0, 0, 0)])
    X = rows("uniform")
    indices, _ = search(device, X, 5, None, "euclidean", "approximate")
    assert recall(indices, true_distances(X, X)) >= 0.98


@pytest.mark.parametrize("k", [6, 40])
def test_a_two_way_search_finds_the_pairs_that_it_foretells(device, k, monkeypatch):
    monkeypatch.setattr(two_way, "_NEIGHBORS_PER_TRAY", 4)  # so that no inbox fills
    X = rows("uniform")
    index = NeighborSearch(device, upload_matrix(device, X)).index
    in_order = X[device.download(index.order)]
    nearest = np.argsort(true_distances(in_order, in_order), axis=1)[:, :k]
    both_ways = two_way.TwoWaySearch(index)
    needed = both_ways.reaches_to_meet(np.arange(len(X))[:, None], nearest)
    reach = float(np.quantile(needed, 0.9))
    shortlists, visits = both_ways.shortlist(k, reach)
    listed, bits = device.download(shortlists.columns), device.download(visits.bits)
    is_found = (listed[:, None, :] == nearest[:, :, None]).any(axis=2)
    has_visited = (bits[:, :1] >> device.download(visits.cells)[nearest]) & 1
    assert has_visited.mean() < 0.8  # the rest came to the row
    assert is_found[needed < reach].mean() > 0.9999
    assert (np.diff(np.sort(listed, axis=1)) > 0).all()


def test_a_row_alone_in_its_cell_gets_its_neighbours(device):
    X = rows("clustered")
    X[::20] += np.random.default_rng(1).normal(0, 100, X[::20].shape).astype(np.float32)
    index = NeighborSearch(device, upload_matrix(device, X)).index
    starts = device.download(index.cells.starts)
    alone = device.download(index.order)[starts[:-1][np.diff(starts) == 1]]
    assert alone.size
    indices, _ = search(device, X, 15, None, "euclidean", "approximate")
    assert recall(indices[alone], true_distances(X[alone], X)) > 0.9


@pytest.mark.parametrize("how", ["exact", "approximate"])
def test_rows_packed_a_window_at_a_time_give_the_same_bits(device, monkeypatch, how):
    X = rows("clustered")
    X[::7] += 1e4  # defeats 16 bits, so that scattered rows are searched again
    whole = search(device, X, 15, None, "euclidean", how)
    monkeypatch.setattr(
        windows, "window_rows", lambda *_: len(X) if device.tile.one_layout else 700
    )
    assert_array_equal(search(device, X, 15, None, "euclidean", how), whole)


def test_refinement_alone_finds_most_neighbours(device):
    X = rows("clustered")
    index = NeighborSearch(device, upload_matrix(device, X)).index
    ordered = index.fitted.rows
    in_order = X[device.download(index.order)]
    truth = true_distances(in_order, in_order)
    shortlists, visits = index.shortlist(index.fitted, 15, reach=0.002)
    found = sorted_neighbors(device, settle(device, shortlists, ordered, ordered, np.float32), 15)
    assert recall(device.download(found.indices), truth) < 0.85
    is_fresh = device.full(len(X), 1, np.uint8)
    for _ in range(6):
        before = device.download(found.distances)
        found, is_fresh = refine(device, ordered, visits, found, is_fresh, 15)
        has_changed = (device.download(found.distances) != before).any(axis=1)
        assert_array_equal(device.download(is_fresh), has_changed)
    assert recall(device.download(found.indices), truth) > 0.95


@pytest.mark.parametrize("kind", ["uniform", "ties"])
def test_the_same_bits_at_any_thread_count(device_name, kind, either_way):
    results = []
    for n_jobs in (1, None):
        device = select_device(device_name, n_jobs)
        with device.activate():
            results.append(search(device, rows(kind), 15, None, "euclidean", "approximate", 3))
    assert_array_equal(*results)
