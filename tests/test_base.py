"""What every estimator does with its input, its device and its saved state."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.utils import check_array

from sklearn_gpu_manifold import HDBSCAN, TSNE, UMAP, KMeans, KNeighborsTransformer, base
from sklearn_gpu_manifold.backend import select_device
from sklearn_gpu_manifold.inputs import FLOATS, checked_source

X = np.round(make_blobs(120, 11, random_state=0)[0] * 8).astype(np.float32)
ESTIMATORS = [
    KMeans(3, random_state=0),
    UMAP(n_epochs=11, random_state=0),
    TSNE(perplexity=5, max_iter=250, random_state=0),
    HDBSCAN(),
    KNeighborsTransformer(),
]


@pytest.fixture(params=ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def estimator(request):
    return clone(request.param).set_params(device="cpu")


def dense(result):
    return result.toarray() if sparse.issparse(result) else result


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_text_column_is_named(estimator, library):
    frame = pytest.importorskip(library).DataFrame({"size": [1.0, 2, 3], "town": ["a", "b", "c"]})
    with pytest.raises(ValueError, match=r"\['town'\]"):
        estimator.fit(frame)


@pytest.mark.parametrize(
    "types",
    ["f4 f4", "f4 f8", "i2 f4", "i8 u8", "f2 f2", "? f4", "Float32 Float32", "Int64 f4"],
)
def test_a_frame_gives_the_values_and_type_that_scikit_learn_reads(types):
    columns = dict(enumerate(types.split()))
    frame = pytest.importorskip("pandas").DataFrame(X[:, :2].clip(0)).astype(columns)
    device, expected = select_device("cpu"), check_array(frame, dtype=FLOATS)
    assert_array_equal(checked_source(frame).upload(device).values, expected, strict=True)


def test_a_model_whose_device_is_absent_warns_once_and_uses_the_cpu(estimator):
    expected = dense(estimator.fit(X).transform(X[:9] + 1))
    estimator.device_ = "cuda:99"
    loaded = pickle.loads(pickle.dumps(estimator))
    with pytest.warns(UserWarning, match="Fitted on cuda:99") as caught:
        results = [dense(loaded.transform(X[:9] + 1)) for _ in range(2)]
    assert len(caught) == 1
    assert_array_equal(results, [expected] * 2)


def test_a_newer_format_is_refused(estimator, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(base, "FORMAT_VERSION", base.FORMAT_VERSION + 1)
        saved = pickle.dumps(estimator)
    with pytest.raises(ValueError, match="Upgrade"):
        pickle.loads(saved)


def test_a_dpctl_queue_survives_clone_and_pickle(device):
    if not hasattr(device, "queue"):
        pytest.skip("not a SYCL device")
    model = clone(KNeighborsTransformer(device=device.queue))
    assert model.device is device.queue
    loaded = pickle.loads(pickle.dumps(model.fit(X)))
    assert loaded.device == loaded.device_ == device.name
    assert_array_equal(loaded.kneighbors(), model.kneighbors())
