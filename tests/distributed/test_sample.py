"""A model that was fitted on a sample gives each block what it gives the same rows at home."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sklearn_gpu_manifold import HDBSCAN, TSNE, UMAP, KMeans, KNeighborsTransformer
from sklearn_gpu_manifold.backend import thread_count
from sklearn_gpu_manifold.distributed import FitOnSample

da = pytest.importorskip("dask.array")
pytestmark = pytest.mark.usefixtures("client")

CHUNKS = ((700, 0, 1, 799), (4, 2))


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (UMAP(n_epochs=20, init="random", random_state=0), "transform"),
        (TSNE(perplexity=5, max_iter=250, init="random", random_state=0), "transform"),
        (HDBSCAN(), "predict"),
        (KNeighborsTransformer(), "transform"),
        (make_pipeline(StandardScaler(), KMeans(5, random_state=0)), "predict"),
    ],
    ids=["UMAP", "TSNE", "HDBSCAN", "KNeighborsTransformer", "Pipeline"],
)
def test_every_estimator(blobs, estimator, method):
    X, lazy = blobs[0], da.from_array(blobs[0], CHUNKS)
    model = FitOnSample(estimator, 300, random_state=0).fit(lazy)
    result, expected = getattr(model, method)(lazy), getattr(model, method)(X)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    result = result.compute()
    if sparse.issparse(expected):
        result, expected = result.toarray(), expected.toarray()
    assert_array_equal(result, expected)


def test_the_sample_does_not_depend_on_the_blocks(blobs):
    X = blobs[0]
    known = da.from_array(X, CHUNKS)
    unknown = da.from_array(X, 400)[da.ones(1500, dtype=bool, chunks=400)]
    models = [FitOnSample(StandardScaler(), 100, random_state=0).fit(a) for a in (known, unknown)]
    for model in models:
        assert_array_equal(model.sample_indices_, models[0].sample_indices_)
        assert_allclose(model.estimator_.mean_, X[model.sample_indices_].mean(axis=0), rtol=1e-5)
    assert len(set(model.sample_indices_)) == 100
    assert not hasattr(model, "predict")
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(unknown), model.transform(X))
    assert len(FitOnSample(StandardScaler(), 9999).fit(known).sample_indices_) == 1500


def test_a_data_frame_with_text_and_targets(blobs):
    from sklearn.neighbors import KNeighborsClassifier

    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"x": blobs[0][:, 0], "name": blobs[1].astype(str), "y": blobs[1]})
    lazy = dd.from_pandas(frame, npartitions=3)
    encoder = make_column_transformer((OneHotEncoder(), ["name"]))
    model = FitOnSample(make_pipeline(encoder, KNeighborsClassifier(1)), 200, random_state=0)
    assert_array_equal(model.fit_predict(lazy[["x", "name"]], lazy.y), frame.y)


def test_a_model_is_opened_once_a_worker_and_takes_one_thread():
    class Witness(FunctionTransformer):
        def __setstate__(self, state):
            vars(self).update(state, opening=np.random.default_rng().integers(2**50))

        def transform(self, X):
            return np.tile([self.opening, thread_count(None)], (len(X), 1))

    lazy = da.ones((40, 1), chunks=1)
    openings, n_threads = FitOnSample(Witness()).fit_transform(lazy).compute().T
    assert len(set(openings)) <= 2
    assert set(n_threads) == {1}


def test_without_a_client(client, blobs, monkeypatch):
    import dask

    from sklearn_gpu_manifold.distributed import neighbor_graph

    def no_client():
        raise ValueError

    monkeypatch.setattr("distributed.get_client", no_client)
    lazy = da.from_array(blobs[0], CHUNKS)
    with dask.config.set(scheduler="threads"):
        model = FitOnSample(KMeans(5, random_state=0), 300, random_state=0)
        assert_array_equal(model.fit_predict(lazy), model.predict(blobs[0]))
    with pytest.raises(RuntimeError, match="needs a cluster"):
        neighbor_graph(lazy)
    with pytest.raises(TypeError, match="Dask array or DataFrame"):
        model.fit(blobs[0])
