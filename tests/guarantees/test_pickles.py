"""A fitted model saves as plain state, and answers alike wherever it is loaded."""

import importlib.util
import io
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_gpu_manifold.backend import selection

from .answers import blobs, dense

X = blobs()
NEW = blobs(150)[120:] + np.float32(0.25)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_pickle_names_only_the_public_class_numpy_and_scipy(name, quick, form):
    model, named = quick().fit(form(X)), set()
    expected = dense(model.transform(NEW))

    class Watched(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    loaded = Watched(io.BytesIO(pickle.dumps(model))).load()
    others = {pair for pair in named if not pair[0].startswith(("numpy", "scipy.sparse"))}
    assert others == {("sklearn_gpu_manifold", name)}
    assert_array_equal(dense(loaded.transform(NEW)), expected)


@pytest.mark.parametrize("mmap_mode", [None, "r"])
def test_joblib(quick, mmap_mode, tmp_path):
    model = quick().fit(X)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode=mmap_mode)
    assert_array_equal(dense(loaded.transform(NEW)), dense(model.transform(NEW)))


def test_without_its_backend_a_model_warns_once_and_uses_the_cpu(quick, device_name, monkeypatch):
    if device_name == "cpu":
        pytest.skip("the CPU is always there")
    model = quick().fit(X)
    saved, expected = pickle.dumps(model), dense(model.transform(X))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    selection._backend.cache_clear()
    loaded = pickle.loads(saved)
    with pytest.warns(UserWarning, match="using the CPU") as caught:
        results = [dense(loaded.transform(X)) for _ in range(2)]
    assert len(caught) == 1
    assert_allclose(results, [expected] * 2, 1e-5, 1e-6)
