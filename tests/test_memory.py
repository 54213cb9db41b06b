"""Work is cut to the memory that is free, with the same answer, or refused before it starts."""

import weakref

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import kneighbors_graph

from benchmarks.measure import cuda_memory_hook
from sklearn_gpu_manifold import (
    HDBSCAN,
    TSNE,
    UMAP,
    KMeans,
    KNeighborsTransformer,
    inputs,
    memory_budget,
)
from tests.peaks import host_peak

X = make_blobs(500, 11, random_state=0)[0].astype(np.float32)
FITTED, NEW = X[:160], X[140:]
ESTIMATORS = [
    KMeans(3, random_state=0),
    UMAP(n_epochs=11, random_state=0),
    TSNE(perplexity=5, max_iter=250, random_state=0),
    HDBSCAN(),
    KNeighborsTransformer(),
]


def name_of(estimator):
    return type(estimator).__name__


def dense(result):
    return result.toarray() if sparse.issparse(result) else result


@pytest.fixture
def uploads(monkeypatch):
    """The number of rows in each upload of a user's matrix."""
    sizes, upload = [], inputs.upload_matrix

    def watched(device, matrix):
        sizes.append(matrix.shape[0])
        return upload(device, matrix)

    monkeypatch.setattr(inputs, "upload_matrix", watched)
    return sizes


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_new_rows_stream_with_the_same_answer(estimator, device_name, uploads, tmp_path):
    model = clone(estimator).set_params(device=device_name).fit(FITTED)
    np.save(tmp_path / "rows.npy", np.asfortranarray(NEW))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    for method in {"predict", "transform"} & set(dir(model)):
        expected = dense(getattr(model, method)(NEW))
        uploads.clear()
        with memory_budget(100_000):
            assert_array_equal(dense(getattr(model, method)(mapped)), expected)
        assert sum(uploads) == len(NEW) > max(uploads)


def test_sparse_rows_weights_and_graphs_stream_too(uploads):
    model, weights = KMeans(3, random_state=0, device="cpu").fit(FITTED), np.arange(len(NEW))
    linker = UMAP(transform_mode="graph", device="cpu").fit(FITTED)
    expected = model.predict(NEW), model.score(NEW, sample_weight=weights), linker.transform(NEW)
    uploads.clear()
    with memory_budget(100_000):
        assert_array_equal(model.predict(sparse.csr_array(NEW)), expected[0])
        assert model.score(NEW, sample_weight=weights) == pytest.approx(expected[1], rel=1e-6)
        assert_array_equal(dense(linker.transform(NEW)), dense(expected[2]))
    assert max(uploads) < len(NEW)


def test_a_late_nan_is_refused():
    model, rows = KMeans(3, device="cpu").fit(FITTED), NEW.copy()
    rows[-1, 0] = np.nan
    with memory_budget(10_000):
        for call in (model.predict, KNeighborsTransformer(device="cpu").fit):
            with pytest.raises(ValueError, match="NaN"):
                call(rows)


def assert_blocks_agree(rows, new, uploads, **parameters):
    whole = KNeighborsTransformer(**parameters).fit(rows)
    expected = whole.kneighbors(), whole.kneighbors(rows), whole.kneighbors(new, 40)
    uploads.clear()
    with memory_budget(25_000):
        model = KNeighborsTransformer(**parameters).fit(rows)
        found = model.kneighbors(), model.kneighbors(rows), model.kneighbors(new, 40)
    assert max(uploads) < rows.shape[0] / 2
    for result, wanted in zip(found, expected, strict=True):
        assert_array_equal(result, wanted)


def test_fitted_rows_stream_in_blocks(device_name, uploads):
    rows = make_blobs(130, 64, random_state=0)[0].astype(np.float32)
    assert_blocks_agree(rows, rows[:9] + 1, uploads, device=device_name)


@pytest.mark.parametrize("kind", ["cosine", "seuclidean", "precomputed", "sparse"])
def test_blocks_of_other_kinds(kind, uploads):
    rows = make_blobs(130, 64, random_state=0)[0].astype(np.float32)
    new = rows[:9] + 1
    if kind == "precomputed":
        rows, new = pairwise_distances(rows), pairwise_distances(new, rows)
    if kind == "seuclidean":  # their squares overflow in their own type
        rows, new = (rows * 100).astype(np.float16), (new * 100).astype(np.float16)
    if kind == "precomputed":  # the CPU would read floats where they lie
        rows, new = (rows * 2.0**30).astype(np.int64), (new * 2.0**30).astype(np.int64)
    if kind == "sparse":
        rows, new, kind = sparse.csr_array(rows), sparse.csr_array(new), "euclidean"
    assert_blocks_agree(rows, new, uploads, metric=kind, device="cpu")


@pytest.mark.parametrize("include_self", [False, True])
def test_a_streamed_graph_need_not_store_its_diagonal(include_self, uploads):
    graph = kneighbors_graph(X, 5 + include_self, mode="distance", include_self=include_self)
    model = KNeighborsTransformer(metric="precomputed", device="cpu").fit(graph.astype(np.float32))
    expected = model.kneighbors()
    uploads.clear()
    with memory_budget(25_000):
        assert_array_equal(model.kneighbors(), expected)
    assert max(uploads) < len(X)


def test_a_row_comes_before_its_copies_in_other_blocks():
    rows = np.tile(X[:5], (120, 1))
    with memory_budget(25_000):
        distances, indices = KNeighborsTransformer(device="cpu").fit(rows).kneighbors(rows)
    assert_array_equal(indices[:, 0], np.arange(len(rows)))
    assert_array_equal(indices % 5, indices[:, :1] % 5 + 0 * indices)
    assert all(len(set(row)) == 5 for row in indices)
    assert not distances.any()


@pytest.mark.parametrize("estimator", ESTIMATORS[1:4], ids=name_of)
def test_a_fit_that_cannot_fit_is_refused_before_any_upload(estimator, device_name, uploads):
    model = clone(estimator).set_params(device=device_name)
    with memory_budget(20_000), pytest.raises(MemoryError, match=r"needs about .* 0.02 MB is free"):
        model.fit(X)
    assert not uploads
    assert not hasattr(model, "device_")


def test_given_neighbours_need_no_room_for_an_index():
    rows = np.tile(FITTED, (1, 300))
    lists = KNeighborsTransformer(n_neighbors=15, device="cpu").fit(FITTED).kneighbors(FITTED)[::-1]
    model = UMAP(transform_mode="graph", device="cpu")
    with memory_budget(rows.nbytes / 2):
        with pytest.raises(MemoryError):
            model.fit(rows)
        model.set_params(precomputed_knn=lists).fit(rows)


@pytest.mark.parametrize(
    ("metric", "parameters"), [("seuclidean", None), ("minkowski", {"w": np.ones(600)})]
)
def test_a_mapped_copy_of_the_rows_counts(metric, parameters):
    rows = make_blobs(300, 600, random_state=0)[0].astype(np.float32)
    with memory_budget(2 * rows.nbytes):
        HDBSCAN(device="cpu").fit(rows)
        with pytest.raises(MemoryError):
            HDBSCAN(metric=metric, metric_params=parameters, device="cpu").fit(rows)


def test_a_symmetric_copy_of_distances_counts():
    distances = pairwise_distances(make_blobs(600, random_state=0)[0])
    distances = np.maximum(distances, distances.T)
    model = HDBSCAN(metric="precomputed", device="cpu")
    with memory_budget(distances.nbytes / 2):
        model.fit(distances)
        distances[0, 1] *= 1 + 1e-12
        with pytest.raises(MemoryError, match="symmetric copy"):
            model.fit(distances)


def test_a_new_fit_has_the_room_of_the_last_ones_index(monkeypatch):
    model, upload = KNeighborsTransformer(device="cpu").fit(FITTED), inputs.upload_matrix
    last = weakref.ref(model._cached("search", None))

    def checked(device, matrix):
        assert last() is None
        return upload(device, matrix)

    monkeypatch.setattr(inputs, "upload_matrix", checked)
    model.fit(NEW)


@pytest.mark.parametrize("inner", [10**6, np.inf])
def test_an_inner_budget_cannot_raise_the_outer(inner, device):
    with memory_budget(1000), memory_budget(inner):
        assert device.free_memory() == 1000


def peak_bytes(device, call):
    """The most that `call` holds at once, by NumPy's or CuPy's own count."""
    if device.name == "cpu":
        return host_peak(call)
    if not device.name.startswith("cuda"):
        pytest.skip("dpnp does not count its memory")
    with cuda_memory_hook(report := {}):
        call()
    return report["device_megabytes"] * 2**20


@pytest.mark.parametrize("estimator", ESTIMATORS[1:4], ids=name_of)
def test_a_refusal_is_near_the_true_peak_which_is_linear_in_rows(estimator, device):
    n_rows = 1_000_000 if device.is_wide else 20_000
    rows = make_blobs(n_rows, 11, centers=30, random_state=0)[0].astype(np.float32)
    model = clone(estimator).set_params(device=device.name)
    if isinstance(model, TSNE):
        model.set_params(min_grad_norm=1e3)  # stops at the first check of each phase
    model.fit(rows[: n_rows // 10]).fit(rows)  # or a compile at either size would count
    tenth = peak_bytes(device, lambda: clone(model).fit(rows[: n_rows // 10]))
    peak = peak_bytes(device, lambda: clone(model).fit(rows))
    assert peak < 12 * tenth
    with memory_budget(0.6 * peak), pytest.raises(MemoryError):
        model.fit(rows)
    with memory_budget(2 * peak):
        model.fit(rows)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_a_stream_stays_within_its_budget(estimator, device):
    n_rows, budget = (2_000_000, 2**26) if device.is_wide else (20_000, 2**20)
    model = clone(estimator).set_params(device=device.name).fit(FITTED)
    rows = np.resize(NEW, (n_rows, NEW.shape[1]))
    result = model.transform(rows)
    held = result.data.nbytes * 4 if sparse.issparse(result) else result.nbytes
    with memory_budget(budget):
        peak = peak_bytes(device, lambda: model.transform(rows))
    assert peak < budget + held * (device.name == "cpu")


def test_a_limit_on_the_process_counts():
    resource = pytest.importorskip("resource")
    rows = np.broadcast_to(X[0], (4_000_000, 11))
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, before[1]))
    try:
        with pytest.raises(MemoryError, match=r"UMAP on 4,000,000 x 11 .* GB on cpu, and 5\d\d"):
            UMAP(device="cpu").fit(rows)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_refusal_is_near_the_true_peak_under_an_unscreened_metric(device, dtype):
    rows = np.random.default_rng(0).random((300, 10_000)).astype(dtype)
    model = HDBSCAN(metric="manhattan", device=device.name).fit(rows)
    peak = peak_bytes(device, lambda: clone(model).fit(rows))
    with memory_budget(0.9 * peak), pytest.raises(MemoryError):
        model.fit(rows)
