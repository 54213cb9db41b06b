"""Queries whose cells are shared out among groups get the lists that one group would find."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold.backend.cuda.limits import TENSOR_CORE_TILE
from sklearn_gpu_manifold.distance import windows
from sklearn_gpu_manifold.neighbors import cells, heap, shares
from sklearn_gpu_manifold.neighbors.heap import Heaps

from .brute_force import assert_nearest, search, true_distances


def share_out(monkeypatch, n_shares):
    monkeypatch.setattr(heap, "is_order_free", lambda *_: True)
    monkeypatch.setattr(cells, "count_shares", lambda *_: n_shares)


@pytest.mark.parametrize("is_tied", [False, True], ids=["distinct", "tied"])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_new", "n_shares"),
    [
        (40, 9, 3, 64),
        (700, 290, 70, 7),
        (500, 520, 40, 3),
        (700, 20, None, 2),
        (9500, 20, 1, 256),
        (9500, 20, 300, 5),
    ],
)
def test_shares_change_no_bit(device, monkeypatch, n_rows, n_features, n_new, n_shares, is_tied):
    X = make_blobs(n_rows + (n_new or 0), n_features, cluster_std=8, random_state=0)[0]
    X = (np.round(X / 12) if is_tied else X).astype(np.float32)
    X, new = X[:n_rows], X[n_rows:] if n_new else None
    share_out(monkeypatch, 1)
    alone = search(device, X, 10, new)
    share_out(monkeypatch, n_shares)
    shared = search(device, X, 10, new)
    assert_nearest(*shared, true_distances(X if new is None else new, X))
    assert_array_equal(shared, alone)


@pytest.mark.parametrize("n_shares", [4, 22, 64])
def test_shares_do_not_choose_among_copies(device, monkeypatch, n_shares):
    X = np.random.default_rng(0).random((2000, 40), np.float32)
    X[::20], X[1::50] = X[0], X[1]
    new = np.vstack([X[:2], X[:2] + np.float32(0.01)])
    share_out(monkeypatch, 1)
    alone = search(device, X, 10, new)
    share_out(monkeypatch, n_shares)
    assert_array_equal(search(device, X, 10, new), alone)


def test_shares_of_queries_that_are_packed_in_windows(device, monkeypatch):
    monkeypatch.setattr(windows, "_WINDOW_BYTES", 4000)
    monkeypatch.setattr(windows, "_BLOCKS_IN_TURN", 0)
    share_out(monkeypatch, 4)
    X = np.random.default_rng(0).random((900, 20), np.float32)
    assert_nearest(*search(device, X[:600], 5, X[600:]), true_distances(X[600:], X[:600]))


@pytest.mark.parametrize(
    ("n_queries", "length", "n_columns", "free", "expected"),
    [
        (1, 20, 10**6, 2**30, 256),
        (3200, 20, 10**6, 2**30, 20),
        (100_000, 20, 10**6, 2**30, 1),  # enough queries
        (1, 20, 1000, 2**30, 1),  # a short walk
        (1, 2, 6000, 2**30, 46),  # no share has under two tiles of columns
        (3200, 1, 2000, 2**30, 1),  # too few for a lone cell
        (1, 300, 10**6, 2**30, 1),  # lists that are not ranked
        (3200, 20, 10**6, 2**24, 4),
        (3200, 20, 10**6, 2**10, 1),
    ],
)
def test_a_gpu_shares_long_walks_within_its_memory(n_queries, length, n_columns, free, expected):
    gpu = SimpleNamespace(is_wide=True, concurrency=2000, tile=TENSOR_CORE_TILE)
    gpu.share_that_fits = lambda n_bytes: min(free / n_bytes, 1)
    lists = np.empty((n_queries, length))
    assert shares.count_shares(gpu, Heaps(lists, lists, length), n_columns, 64) == expected
