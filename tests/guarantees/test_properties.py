"""Properties of drawn inputs. `HYPOTHESIS_EXAMPLES=500 pytest` draws more than the default."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from sklearn_gpu_manifold.neighbors import partition
from tests.hdbscan.reference import same_partition

from .answers import assert_right, build, dense

SIZES = st.sampled_from([4, 5, 15, 17, 31, 33, 47, 49, 63, 64, 65, 127, 129, 257])
DTYPES = st.sampled_from([np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore")


def drawn(test):
    return settings(
        max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", 12)),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )(given(data=st.data())(test))


@pytest.fixture(autouse=True)
def partition_small_inputs(monkeypatch):
    """Searches then prune by cells from 65 rows on, as they do on large inputs."""
    monkeypatch.setattr(partition, "_FEWEST_ROWS", {False: 65, True: 65})


@st.composite
def whole_rows(draw):
    """Small integers, so that distances are exact in float32. Narrow ranges give many ties."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    shape = draw(SIZES), draw(st.sampled_from([1, 2, 3, 7, 9, 16, 33]))
    spread, n_clusters = draw(st.sampled_from([1, 3, 100])), draw(st.integers(1, 5))
    centers = rng.integers(-2, 3, (n_clusters, shape[1])) * spread
    return centers[rng.integers(n_clusters, size=shape[0])] + rng.integers(0, spread + 1, shape)


@st.composite
def awkward_rows(draw):
    rows = np.float64(draw(whole_rows()))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    rows += rng.normal(0, draw(st.sampled_from([0, 1e-4, 1])), rows.shape)
    rows[: draw(st.sampled_from([0, 2, len(rows) // 2]))] = rows[0]
    rows[-1] *= draw(st.sampled_from([1, 0, 1e6]))
    rows[:, 0] *= draw(st.sampled_from([1, 0, 1e6]))
    rows += draw(st.sampled_from([0, 1e3, -1e6]))
    rows *= draw(st.sampled_from([1, 1e-12, 1e18]))
    rows = rows.astype(draw(DTYPES))
    if draw(st.integers(0, 3)) < 3:
        return rows
    return sparse.csr_array(rows * (rng.random(rows.shape) < draw(st.sampled_from([0.2, 1]))))


def parameters(name, n_rows):
    some, one_of = st.integers(2, n_rows - 1), lambda *values: st.sampled_from(values)
    metric = one_of("euclidean", "cosine")
    choices = {
        "KMeans": {
            "n_clusters": st.integers(1, n_rows),
            "init": one_of("k-means++", "random"),
            "n_init": one_of(1, 2),
            "max_iter": one_of(1, 3, 300),
        },
        "HDBSCAN": {
            "min_samples": st.integers(1, n_rows),
            "min_cluster_size": some,
            "metric": metric,
            "cluster_selection_method": one_of("eom", "leaf"),
            "allow_single_cluster": st.booleans(),
        },
        "KNeighborsTransformer": {"n_neighbors": some, "metric": metric},
        "UMAP": {
            "n_neighbors": some,
            "n_components": one_of(2, 1, 3, 5),
            "init": one_of("spectral", "pca", "random"),
            "min_dist": one_of(0.1, 0, 1),
        },
        "TSNE": {
            "perplexity": st.integers(1, n_rows - 1),
            "n_components": one_of(2, 1),
            "init": one_of("pca", "random"),
            "method": one_of("auto", "fft", "barnes_hut", "exact"),
        },
    }
    return st.fixed_dictionaries(choices[name])


@drawn
def test_the_fit_is_right(name, quick, data):
    X = data.draw(awkward_rows())
    model = quick(**data.draw(parameters(name, X.shape[0])))
    assert_right(model.fit(X), X)


def exact_model(name, device, data, X):
    """An estimator whose result on these rows is determined, ties apart."""
    chosen = data.draw(parameters(name, len(X))) | {"metric": "euclidean"}
    if name == "KMeans":
        chosen |= {"init": X[: chosen["n_clusters"]], "n_init": 1}
    return build(name, device, quick=True, **chosen)


def assert_same_structure(model, other, order=slice(None), scale=1.0):
    """`other` was fitted on `model`'s rows in this order and at this scale."""
    if hasattr(model, "probabilities_"):
        assert same_partition(model.labels_[order], other.labels_)
        assert_allclose(model.probabilities_[order], other.probabilities_, 1e-5)
    elif hasattr(model, "kneighbors"):
        assert_allclose(model.kneighbors()[0][order] * scale, other.kneighbors()[0], 1e-6)
    else:
        assert_array_equal(model.labels_, other.labels_)
        assert other.inertia_ == pytest.approx(model.inertia_ * scale**2, rel=1e-5, abs=0)


@pytest.mark.parametrize("name", ["HDBSCAN", "KNeighborsTransformer"])
@drawn
def test_row_order_shift_and_scale_change_nothing(name, device_name, data):
    X = data.draw(whole_rows()).astype(data.draw(DTYPES))
    model = exact_model(name, device_name, data, X).fit(X)
    order = np.random.default_rng(0).permutation(len(X))
    shift, scale = data.draw(st.sampled_from([0, 2**20])), 2.0 ** data.draw(st.integers(-60, 60))
    moved = clone(model).fit((X[order] + shift) * X.dtype.type(scale))
    assert_same_structure(model, moved, order, scale)


@drawn
def test_k_means_follows_row_order_shift_and_scale(device_name, data):
    X = data.draw(whole_rows())
    X = X + np.random.default_rng(0).random(X.shape)  # ties go by position
    model = exact_model("KMeans", device_name, data, X).fit(X)
    order = np.random.default_rng(0).permutation(len(X))
    shift, scale = data.draw(st.sampled_from([0, 1e3])), 10.0 ** data.draw(st.integers(-30, 30))
    moved = clone(model).set_params(init=(model.init + shift) * scale)
    assert_array_equal(moved.fit_predict((X[order] + shift) * scale), model.labels_[order])
    assert_allclose(moved.cluster_centers_ / scale - shift, model.cluster_centers_, atol=1e-9)


@drawn
def test_the_fuzzy_graph_follows_row_order_shift_and_scale(device_name, data):
    X = data.draw(whole_rows())
    X = X + np.random.default_rng(0).random(X.shape)  # a tie for the last neighbour is arbitrary
    model = exact_model("UMAP", "cpu", data, X).set_params(transform_mode="graph")
    order = np.random.default_rng(0).permutation(len(X))
    shift, scale = data.draw(st.sampled_from([0, 1e3])), 10.0 ** data.draw(st.integers(-30, 30))
    moved = clone(model).set_params(device=device_name).fit_transform((X[order] + shift) * scale)
    assert_allclose(dense(moved), dense(model.fit_transform(X))[np.ix_(order, order)], atol=1e-3)


@pytest.mark.parametrize("name", ["KMeans", "HDBSCAN", "KNeighborsTransformer"])
@drawn
def test_a_device_agrees_with_the_cpu(name, device_name, data):
    if device_name == "cpu":
        pytest.skip("nothing to compare")
    X = data.draw(whole_rows()).astype(data.draw(DTYPES))
    if name == "KMeans":
        X = X + np.random.default_rng(0).random(X.shape)
    model = exact_model(name, "cpu", data, X).fit(X)
    assert_same_structure(model, clone(model).set_params(device=device_name).fit(X))
