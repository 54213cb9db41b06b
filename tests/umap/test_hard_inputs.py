"""Inputs on which embeddings are known to go wrong."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs, make_moons, make_swiss_roll
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors

from sklearn_gpu_manifold import UMAP
from sklearn_gpu_manifold.umap import embed_graph


def nearest(Y):
    distances, indices = NearestNeighbors(n_neighbors=1).fit(Y).kneighbors()
    return distances[:, 0], indices[:, 0]


def test_no_point_of_noiseless_moons_flies_off(make):
    X = make_moons(100_000, noise=0, random_state=0)[0].astype(np.float32)
    Y = make(n_epochs=50).fit_transform(X)
    assert abs(Y).max() < 40
    assert nearest(Y)[0].max() < 1


@pytest.mark.parametrize(("n_components", "n_seeds"), [(2, 16), (5, 1)])
def test_a_hub_ends_in_the_middle_of_its_neighbours(make, device_name, n_components, n_seeds):
    X = np.random.default_rng(0).normal(size=(3000, 100)).astype(np.float32)
    X[0] = 0
    graph = make(transform_mode="graph").fit_transform(X)
    assert graph[0].nnz == 2999
    for seed in range(n_seeds):
        Y = embed_graph(graph, n_components, n_epochs=100, random_state=seed, device=device_name)
        radii = np.linalg.norm(Y - Y.mean(axis=0), axis=1)
        assert radii[0] < np.median(radii) / 2
        assert radii.max() < 4 * np.median(radii)


def test_a_swiss_roll_keeps_its_edges_short(make):
    """On such rolls umap-learn stretches 1.1% to 1.7% of the edges this far."""
    shares = []
    for seed in range(3):
        model = make(n_epochs=None).fit(np.float32(make_swiss_roll(3000, random_state=seed)[0]))
        Y, edges = model.embedding_, model.graph_.tocoo()
        lengths = np.linalg.norm(Y[edges.row] - Y[edges.col], axis=1)
        shares.append((lengths > 10 * np.median(lengths)).mean())
    assert np.mean(shares) < 0.02


def test_hundreds_of_components_stay_whole_and_apart(make):
    X, y = make_blobs(6000, 10, centers=300, cluster_std=0.05, random_state=0)
    Y = make(n_epochs=200).fit_transform(X.astype(np.float32))
    assert (y[nearest(Y)[1]] == y).mean() > 0.97
    assert abs(Y).max() < 60


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_duplicates_share_their_coordinates(make, few, form):
    picks = np.random.default_rng(0).permutation(np.r_[:300, 0:300:5, [7] * 360])
    X = few[0][picks]
    model = make().fit(form(X))
    first = np.unique(picks, return_index=True)[1]
    assert_array_equal(model.embedding_, model.embedding_[first][picks])
    assert trustworthiness(few[0], model.embedding_[first]) > 0.96
    assert_array_equal(model.transform(form(X * np.float32(1.000001))), model.embedding_)


@pytest.mark.filterwarnings("ignore:Data was converted to boolean")
def test_a_row_at_zero_from_all_others_does_not_merge_them(make, few):
    X = (few[0] > 8).astype(np.float32)
    X[0] = 0
    Y = make(metric="yule").fit_transform(X)
    assert (few[1][nearest(Y)[1]] == few[1]).mean() > 0.8
    assert len(np.unique(Y, axis=0)) > 200


@pytest.mark.parametrize("parameters", [{}, {"init": "pca"}, {"unique": True}, {"densmap": True}])
def test_equal_rows_get_one_finite_place(make, parameters):
    model = make(**parameters).fit(np.full((200, 64), 3, np.float32))
    assert np.isfinite(model.embedding_).all()
    assert not np.ptp(model.embedding_, axis=0).any()
    assert_array_equal(model.transform(np.ones((1, 64), np.float32)), model.embedding_[:1])


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-12), (0, 1e18)])
def test_shift_and_scale_do_not_matter(make, few, shift, scale):
    Y = make().fit_transform(few[0] * np.float32(scale) + np.float32(shift))
    assert trustworthiness(few[0], Y) > 0.98


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_float64_beyond_the_range_of_float32(few, scale):
    X = few[0].astype(np.float64) * scale
    model = UMAP(n_epochs=100, random_state=0, device="cpu").fit(X)
    assert trustworthiness(few[0], model.embedding_) > 0.98
    assert_array_equal(model.transform(X), model.embedding_)


def test_a_far_outlier_stays_in_the_picture(make, few):
    X = few[0].copy()
    X[0] = 1e8
    Y = make().fit_transform(X)
    assert abs(Y).max() < 40
    assert trustworthiness(X[1:], Y[1:]) > 0.98


@pytest.mark.parametrize("n_components", [2, 5])
@pytest.mark.parametrize("n_rows", [1, 2, 3, 15, 63, 65])
@pytest.mark.filterwarnings("ignore:n_neighbors is larger")
def test_few_rows(make, few, n_rows, n_components):
    model = make(n_components=n_components, n_epochs=20).fit(few[0][:n_rows])
    Y = model.transform(few[0][: n_rows + 1])
    assert np.isfinite(Y).all()
    assert_array_equal(Y[:-1], model.embedding_)
    assert len(np.unique(model.embedding_, axis=0)) == n_rows


def test_too_many_neighbours_warn(make, few):
    with pytest.warns(UserWarning, match="n_neighbors is larger"):
        make(n_epochs=0).fit(few[0][:10])


def test_one_feature(make):
    X = np.random.default_rng(0).random((300, 1), np.float32)
    assert trustworthiness(X, make(init="pca").fit_transform(X)) > 0.98


def test_a_zero_row_under_cosine_is_finite(make, few):
    X = few[0].copy()
    X[3] = 0
    X[4] = 2 * X[5]
    model = make(metric="cosine").fit(X)
    assert np.isfinite(model.embedding_).all()
    assert_array_equal(model.transform(X), model.embedding_)


def test_inputs_are_never_changed(make, few):
    X, init = np.asfortranarray(few[0]), few[0][:, 20:22].copy()
    X.flags.writeable = init.flags.writeable = False
    model = make(init=init)
    assert_array_equal(model.fit_transform(X), model.fit_transform(few[0]))
    assert_array_equal(init, few[0][:, 20:22])
