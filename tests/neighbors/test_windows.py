"""An exact search of the fitted rows need not hold them packed."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold import KNeighborsTransformer
from sklearn_gpu_manifold.distance import windows
from sklearn_gpu_manifold.matrices import upload_matrix
from sklearn_gpu_manifold.neighbors import NeighborSearch, launches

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
    assert not fitted.index.launcher.columns.is_packed
    assert_array_equal(found, whole)
    assert_nearest(*(array[::100] for array in found), true_distances(X[::100], X))

    new = X[:50] + np.float32(0.25)
    found = map(device.download, fitted.of_new(upload_matrix(device, new), 8))
    assert_nearest(*found, true_distances(new, X))
    assert fitted.index.launcher.columns.is_packed


def test_a_large_graph_takes_less_memory_than_its_packed_rows():
    X = make_blobs(60_000, 900, centers=300, random_state=0)[0].astype(np.float32)
    model = KNeighborsTransformer(device="cpu", n_jobs=2)
    model.fit_transform(X)  # this compiles
    tracemalloc.start()
    try:
        model.fit_transform(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 3
