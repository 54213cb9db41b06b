"""An exact search of the fitted rows need not hold them packed."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold import KNeighborsTransformer, memory_budget
from sklearn_gpu_manifold.distance import windows
from sklearn_gpu_manifold.matrices import upload_matrix
from sklearn_gpu_manifold.neighbors import NeighborSearch, launches
from tests.peaks import host_peak

from .brute_force import assert_nearest, search, true_distances


def rows_of(kind):
    X = make_blobs(26_000, 10, centers=30, cluster_std=3, random_state=0)[0].astype(np.float32)
    if kind == "tied":  # many shortlists fall short, and their rows ask again
        X = np.round(X / 6)
    if kind == "mostly equal":  # some windows are empty
        X[200:] = X[0]
    return X


@pytest.mark.parametrize("kind", ["distinct", "tied", "mostly equal"])
@pytest.mark.parametrize("n_rows_at_once", [26_000, 3000])
def test_columns_in_passing_change_no_bit(device, monkeypatch, kind, n_rows_at_once):
    if device.tile.one_layout:
        pytest.skip("its rows are its columns")
    X = rows_of(kind)
    whole = search(device, X, 8)
    monkeypatch.setattr(launches, "_CACHED_BYTES", 2**16)
    monkeypatch.setattr(windows, "window_rows", lambda *_: n_rows_at_once)
    fitted = NeighborSearch(device, upload_matrix(device, X))
    found = [device.download(array) for array in fitted.of_fitted(8)]
    assert fitted.pending_bytes
    assert_array_equal(found, whole)
    assert_nearest(*(array[::100] for array in found), true_distances(X[::100], X))

    new = X[:50] + np.float32(0.25)
    found = map(device.download, fitted.of_new(upload_matrix(device, new), 8))
    assert_nearest(*found, true_distances(new, X))
    assert not fitted.pending_bytes


def test_a_large_graph_takes_less_memory_than_its_packed_rows():
    X = make_blobs(60_000, 900, centers=300, random_state=0)[0].astype(np.float32)
    model = KNeighborsTransformer(device="cpu", n_jobs=2)
    model.fit_transform(X)  # this compiles
    assert host_peak(lambda: model.fit_transform(X)) < X.nbytes / 3


def test_threads_that_share_a_model_pack_its_columns_once(monkeypatch):
    X = rows_of("distinct")
    model, packed, pack = KNeighborsTransformer(device="cpu").fit(X), [], windows.pack_columns

    def slow_pack(*arguments):
        packed.append(time.sleep(0.05))
        return pack(*arguments)

    monkeypatch.setattr(windows, "pack_columns", slow_pack)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.kneighbors, [X[:1]] * 4))
    assert len(packed) == 1


def test_a_first_query_does_not_pack_the_columns_past_its_budget():
    X = np.random.default_rng(0).random((30_000, 200), np.float32)
    model = KNeighborsTransformer(device="cpu").fit(X)
    with memory_budget(X.nbytes / 4):
        distances, indices = model.kneighbors(X[:3] / 2)
    assert model._device_cache["search"][1].pending_bytes
    assert_nearest(indices, distances, true_distances(X[:3] / 2, X))
