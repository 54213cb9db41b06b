"""CuPy, PyTorch and dpnp arrays go in where they are, and results come back as the same kind."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline

from sklearn_gpu_manifold import (
    HDBSCAN,
    TSNE,
    UMAP,
    KMeans,
    KNeighborsTransformer,
    memory_budget,
)
from sklearn_gpu_manifold.backend import exchange, to_host
from sklearn_gpu_manifold.hdbscan import approximate_predict

X, y = make_blobs(160, 11, random_state=0)
X = np.round(X * 8).astype(np.float32)
NEW = X[:40] + np.float32(0.37)
ESTIMATORS = [
    KMeans(3, random_state=0),
    UMAP(n_epochs=11, random_state=0),
    TSNE(perplexity=5, max_iter=250, random_state=0),
    HDBSCAN(store_centers="both"),
]


def name_of(estimator):
    return type(estimator).__name__


class Sealed:
    """Stands in for a device array on the CPU. Like CuPy's, it refuses to become a NumPy array."""

    def __init__(self, values):
        self.values = values
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim

    T = property(lambda self: Sealed(self.values.T))

    def __getitem__(self, key):
        return Sealed(self.values[key])

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


class SealedOrigin(exchange.Origin):
    device_name = "cpu"

    def __init__(self, array):
        pass

    def to_host(self, array, device=None):
        return array.values

    view = to_host
    from_host = from_device = staticmethod(Sealed)


@pytest.fixture(params=["native", "torch"])
def library(request, device_name, device, monkeypatch):
    """An array library that lives on the device: `put` makes an array, `holds` knows one."""
    if request.param == "torch":
        if device_name != "cpu" and not device_name.startswith("cuda"):
            pytest.skip("PyTorch has no arrays on this device")
        torch = pytest.importorskip("torch")
        place = torch.zeros(1, device=device_name).device
        return SimpleNamespace(
            put=lambda array: torch.tensor(array, device=place),
            holds=lambda array: isinstance(array, torch.Tensor) and array.device == place,
        )
    if device_name == "cpu":
        monkeypatch.setattr(exchange, "_KINDS", [(__name__, "Sealed", SealedOrigin)])
        return SimpleNamespace(put=Sealed, holds=lambda array: isinstance(array, Sealed))
    if device_name.startswith("cuda"):
        import cupy

        return SimpleNamespace(put=cupy.asarray, holds=lambda a: isinstance(a, cupy.ndarray))
    import dpctl
    import dpnp

    queue = dpctl.SyclQueue(device.name)  # not the package's own
    return SimpleNamespace(
        put=lambda array: dpnp.asarray(array, sycl_queue=queue),
        holds=lambda array: isinstance(array, dpnp.ndarray) and array.sycl_queue == queue,
    )


def assert_same(library, result, expected):
    assert library.holds(result)
    assert to_host(result).dtype == expected.dtype
    assert_array_equal(to_host(result), expected)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_results_come_back_as_the_same_kind(estimator, library, device):
    plain, model = clone(estimator).set_params(device=device.name), clone(estimator)
    assert_same(library, model.fit_transform(library.put(X)), plain.fit_transform(X))
    assert model.device_ == device.name  # "auto" follows the data, small as it is
    assert_same(library, model.transform(library.put(NEW)), plain.transform(NEW))
    assert model.score(library.put(NEW)) == plain.score(NEW)
    assert_array_equal(model.transform(NEW), plain.transform(NEW))
    with memory_budget(30_000):
        assert_same(library, model.transform(library.put(NEW)), plain.transform(NEW))
    if hasattr(model, "predict"):
        assert_same(library, model.predict(library.put(NEW)), plain.predict(NEW))
        assert_same(library, model.fit_predict(library.put(X)), plain.labels_)

    saved = pickle.dumps(model)
    assert not any(word in saved for word in (b"cupy", b"torch", b"dpnp", b"Mirror"))
    assert_array_equal(pickle.loads(saved).transform(NEW), plain.transform(NEW))


def test_neighbours_come_back_as_the_same_kind(library, device):
    plain = KNeighborsTransformer(device=device.name).fit(X)
    model = KNeighborsTransformer().fit(library.put(X))
    for rows in (NEW, X):
        found = model.kneighbors(library.put(rows))
        for result, expected in zip(found, plain.kneighbors(rows), strict=True):
            assert_same(library, result, expected)
    graph = model.transform(library.put(X))
    assert sparse.issparse(graph)
    assert (graph != plain.transform(X)).nnz == 0


def test_a_pipeline_never_downloads_its_input(library, device, monkeypatch):
    if device.name == "cpu":
        pytest.skip("the host is the device")
    rows = np.tile(make_blobs(3000, 11, random_state=0)[0].astype(np.float32), (1, 9))
    downloads, download = [], type(device).download

    def watched(self, array):
        downloads.append(tuple(array.shape))
        return download(self, array)

    monkeypatch.setattr(type(device), "download", watched)
    for last in (KMeans(3, random_state=0), HDBSCAN()):
        pipeline = make_pipeline(UMAP(n_epochs=11, random_state=0), last).fit(library.put(rows))
        assert library.holds(pipeline.predict(library.put(rows[:500])))
        assert {step.device_ for step in pipeline} == {device.name}
    assert downloads
    assert rows.shape not in downloads
    assert rows[:500].shape not in downloads


def test_other_types_and_layouts(library, device):
    expected = KMeans(3, random_state=0, device=device.name).fit_predict(X)
    for rows in (
        library.put(X.T.copy()).T,
        library.put(np.repeat(X, 2, axis=1))[:, ::2],
        library.put(np.vstack([X[:1], X]))[1:],
        library.put(X.astype(np.int32)),
        library.put(X.astype(np.float16)),
    ):
        assert_same(library, KMeans(3, random_state=0).fit_predict(rows), expected)
        assert_array_equal(to_host(rows), X)


def test_targets_weights_and_starts_may_be_on_the_device_too(library, device):
    put, weights = library.put, 1.0 + y
    plain = KMeans(3, init=X[:3], device=device.name).fit(X, sample_weight=weights)
    model = KMeans(3, init=put(X[:3])).fit(put(X), sample_weight=put(weights))
    assert_array_equal(model.cluster_centers_, plain.cluster_centers_)

    plain = UMAP(n_epochs=11, init=X[:, :2], random_state=0, device=device.name).fit(X, y)
    model = UMAP(n_epochs=11, init=put(X[:, :2]), random_state=0).fit(put(X), put(y))
    assert_array_equal(model.embedding_, plain.embedding_)
    places = plain.embedding_[:5]
    assert_same(library, model.inverse_transform(put(places)), plain.inverse_transform(places))


def test_neighbours_found_on_the_device_serve_umap(library, device):
    def embedding(rows):
        distances, indices = (
            KNeighborsTransformer(device=device.name).fit(rows).kneighbors(rows, 15)
        )
        model = UMAP(n_epochs=11, precomputed_knn=(indices, distances), random_state=0)
        return model.set_params(device=device.name).fit_transform(rows)

    assert_same(library, embedding(library.put(X)), embedding(X))


@pytest.mark.parametrize("budget", [np.inf, 300_000])
def test_a_callable_init_gets_numpy_rows(library, budget):
    def init(rows, n_clusters, random_state):
        assert type(rows) is np.ndarray
        return rows[:n_clusters]

    rows = np.tile(X, (100, 1))
    with memory_budget(budget):
        assert library.holds(KMeans(3, init=init).fit_predict(library.put(rows)))


def test_rows_that_are_not_finite(library, device):
    rows = X.copy()
    rows[3, 1], rows[7, 0] = np.nan, np.inf
    with pytest.raises(ValueError, match="NaN"):
        KMeans(3).fit(library.put(rows))
    plain, model = HDBSCAN(device=device.name).fit(rows), HDBSCAN().fit(library.put(rows))
    assert_array_equal(model.labels_, plain.labels_)
    found = approximate_predict(model, library.put(rows[:9]))
    for result, expected in zip(found, approximate_predict(plain, rows[:9]), strict=True):
        assert_same(library, result, expected)


def test_a_wrong_shape_is_named(library):
    with pytest.raises(ValueError, match="2D array"):
        KMeans(3).fit(library.put(X[:, 0]))
    with pytest.raises(ValueError, match="10 features"):
        KMeans(3).fit(library.put(X)).predict(library.put(X[:, 1:]))


def test_a_named_device_takes_arrays_from_elsewhere(library):
    expected = KMeans(3, random_state=0, device="cpu").fit(X)
    model = KMeans(3, random_state=0, device="cpu").fit(library.put(X))
    assert_same(library, model.transform(library.put(NEW)), expected.transform(NEW))


def test_pytorch_gradients_and_bfloat16(device_name):
    if device_name != "cpu" and not device_name.startswith("cuda"):
        pytest.skip("PyTorch has no arrays on this device")
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X, device=device_name, dtype=torch.bfloat16, requires_grad=True)
    expected = KMeans(3, random_state=0, device=device_name).fit_transform(X)
    assert_array_equal(KMeans(3, random_state=0).fit_transform(rows).cpu(), expected)


@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_work_waits_for_the_callers_stream(name, device_name):
    if not device_name.startswith("cuda"):
        pytest.skip("streams are CUDA's")
    xp = pytest.importorskip(name)
    model = KMeans(3, random_state=0, device=device_name).fit(X)
    expected = model.transform(X)
    if name == "cupy":
        put, stream = xp.asarray, xp.cuda.Stream(non_blocking=True)
    else:
        put, stream = (lambda a: xp.tensor(a, device=device_name)), xp.cuda.stream(xp.cuda.Stream())
    with stream:
        wanted, rows, slow = put(X), put(0 * X), put(np.eye(8192, dtype=np.float32))
        for _ in range(20):  # the rows are written long after the call below has begun
            slow = slow @ slow
        rows += wanted * slow[0, 0]
        assert_array_equal(to_host(model.transform(rows)), expected)
