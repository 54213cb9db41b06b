"""Approximate search reaches its recall, and gives the same bits for a seed."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold.backend import select_device
from sklearn_gpu_manifold.matrices import upload_matrix
from sklearn_gpu_manifold.neighbors import NeighborSearch, approximate
from sklearn_gpu_manifold.neighbors.heap import sorted_neighbors
from sklearn_gpu_manifold.neighbors.refinement import refine
from sklearn_gpu_manifold.neighbors.shortlist import settle

from .brute_force import search, true_distances


def rows(kind):
    rng = np.random.default_rng(0)
    if kind == "uniform":
        return rng.random((4000, 40), np.float32)
    X = make_blobs(4000, 6, centers=8, random_state=0)[0] @ rng.normal(size=(6, 24))
    if kind == "duplicates":
        X[::2] = X[0]
    return X.astype(np.float32)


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
def test_recall(device, kind, metric, k, caplog):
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


def test_a_poor_first_choice_of_reach_is_worked_off(device, monkeypatch):
    monkeypatch.setattr(approximate, "_REPAIRS", [approximate._Repair(0, 0, 0)])
    X = rows("uniform")
    indices, _ = search(device, X, 5, None, "euclidean", "approximate")
    assert recall(indices, true_distances(X, X)) >= 0.98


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


def test_the_same_bits_at_any_thread_count(device_name):
    results = []
    for n_jobs in (1, None):
        device = select_device(device_name, n_jobs)
        with device.activate():
            results.append(search(device, rows("uniform"), 15, None, "euclidean", "approximate", 3))
    assert_array_equal(*results)
