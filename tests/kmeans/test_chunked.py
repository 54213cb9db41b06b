"""A fit that streams its rows gives what the fit in memory does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

from sklearn_gpu_manifold import KMeans, memory_budget
from sklearn_gpu_manifold.inputs import Source
from sklearn_gpu_manifold.kmeans.assignment import bounds
from sklearn_gpu_manifold.kmeans.chunked import storage
from sklearn_gpu_manifold.kmeans.seeding import greedy

FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def blobs(n_rows=1500, n_features=6, dtype=np.float32):
    X = make_blobs(n_rows, n_features, centers=12, cluster_std=2.5, random_state=0)[0]
    X[:, 2:] *= X[:, 2:] > 0
    return X.astype(dtype)


@pytest.fixture
def uploads(monkeypatch):
    """The runs of the user's rows that go to the device."""
    parts, upload = [], Source.upload

    def spy(source, device, part=None):
        parts.extend([part] if part else [])
        return upload(source, device, part)

    monkeypatch.setattr(Source, "upload", spy)
    return parts


@pytest.fixture
def check(device_name, uploads):
    """Fit both ways, with a budget of this many bytes a row, and compare."""

    def check(model, X, weights=None, row_bytes=40):
        whole = clone(model).set_params(device=device_name).fit(X, sample_weight=weights)
        assert not uploads
        with memory_budget(row_bytes * X.shape[0]):
            streamed = clone(whole).fit(X, sample_weight=weights)
        assert len({part.start for part in uploads}) > 3
        assert streamed.n_iter_ == whole.n_iter_
        assert_array_equal(streamed.labels_, whole.labels_, strict=True)
        assert_array_equal(streamed.cluster_centers_, whole.cluster_centers_, strict=True)
        assert streamed.inertia_ == pytest.approx(whole.inertia_, rel=1e-14, abs=0)
        return streamed

    return check


@FORMS
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_same_bits(check, form, metric, is_weighted):
    X = blobs()
    X[700:710] = 0
    weights = np.random.default_rng(0).random(len(X)) * np.arange(len(X)) * (X[:, 0] > -5)
    weights[256:512] = 0
    model = KMeans(20, metric=metric, tol=0, max_iter=12, random_state=0)
    check(model, form(X), weights if is_weighted else None)


@pytest.mark.parametrize(
    "options",
    [
        {"init": "random", "n_init": 3},
        {"init": lambda X, k, random_state: X[random_state.choice(len(X), k)], "n_init": 2},
        {"init": blobs()[:5]},
        {"n_init": 3, "max_iter": 1},
    ],
    ids=["random", "callable", "given", "restarts"],
)
def test_every_start(check, options):
    model = KMeans(5, tol=1e-2, random_state=1, **options)
    check(model, blobs(), np.arange(1500) % 4)


@pytest.mark.parametrize(
    ("form", "n_rows", "is_weighted"),
    [(np.asarray, 40_000, False), (sparse.csr_array, 40_000, True), (np.asarray, 25_000, True)],
)
def test_seeding_a_large_input(check, form, n_rows, is_weighted):
    X = blobs(n_rows)
    weights = np.arange(n_rows) % 4 if is_weighted else None
    check(KMeans(30, max_iter=1, random_state=0), form(X), weights)


def test_rounds_regions_and_vicinities(check, monkeypatch):
    """The routes of a large input."""
    monkeypatch.setattr(greedy, "_WORK", 0)
    monkeypatch.setattr(bounds, "_FEWEST_VALUES_TO_SURVEY", 0)
    monkeypatch.setattr(bounds, "_VALUES_PER_SURVEYED", 0)
    check(KMeans(200, max_iter=5, random_state=0), blobs(34_000), row_bytes=80)


@FORMS
@pytest.mark.parametrize("tol", [1e-1, 1e-3])
def test_tolerance_counts_the_variance_between_chunks(check, form, tol):
    X = blobs()
    X[:, 0] += np.arange(len(X)) // 256 * 20
    assert check(KMeans(12, init=X[::125], tol=tol), form(X)).n_iter_ > 1


@FORMS
def test_empty_clusters_are_refilled(check, form):
    X = blobs().round()
    start = X[:20].copy()
    start[[3, 7, 15]], start[11] = start[2], 1000
    assert len(set(check(KMeans(20, init=start, max_iter=6), form(X)).labels_)) == 20


def test_too_few_distinct_rows(check):
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        check(KMeans(5, random_state=0), np.repeat(blobs(3), 12_000, axis=0))


@pytest.mark.parametrize("factor", [1e-12, 1e18])
def test_chunks_share_one_scale(check, factor):
    X = blobs() * np.float32(factor)
    X[:512] /= 1e4
    check(KMeans(8, max_iter=5, random_state=0), X)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_memory_map_is_read_a_chunk_at_a_time(check, uploads, tmp_path, dtype):
    np.save(tmp_path / "X.npy", np.asfortranarray(np.abs(blobs() * 9).astype(dtype)))
    check(KMeans(8, max_iter=5, random_state=0), np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert max(part.stop - part.start for part in uploads) == 256


def test_chunks_that_fit_stay_on_the_device(check, uploads):
    X = blobs(8000)
    check(KMeans(20, init=X[:20], tol=0, max_iter=8), X, row_bytes=60)
    starts = [part.start for part in uploads]
    assert starts.count(0) == 2  # checked, then prepared
    assert starts.count(max(starts)) > 8


@pytest.mark.parametrize("n_rows", [1500, 40_000])
def test_a_chunk_may_forget_everything(check, monkeypatch, n_rows):
    """As on a worker that takes over from another."""
    rng, keep = np.random.default_rng(0), storage.Memory.keep
    monkeypatch.setattr(
        storage.Memory, "keep", lambda *arguments: rng.random() < 0.7 and keep(*arguments)
    )
    check(KMeans(20, max_iter=4, random_state=0), blobs(n_rows), row_bytes=60)


def test_refusals(device_name):
    X, model = blobs(), KMeans(20, device=device_name)
    with memory_budget(1000), pytest.raises(MemoryError, match="20 centres of 6 values"):
        model.fit(X)
    X[-1, -1] = np.nan
    with memory_budget(60_000), pytest.raises(ValueError, match="NaN"):
        model.fit(X)
    assert not hasattr(model, "device_")
