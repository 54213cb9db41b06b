"""Whole fits, judged by scores and invariants."""

import inspect
import logging
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.manifold import trustworthiness
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors, kneighbors_graph
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_gpu_manifold import UMAP
from sklearn_gpu_manifold.umap import embed_graph


def label_score(Y, y):
    near = NearestNeighbors(n_neighbors=10).fit(Y).kneighbors(return_distance=False)
    return (y[near] == y[:, None]).mean()


@pytest.fixture(scope="session")
def fitted(device_name, digits):
    return UMAP(n_epochs=200, random_state=0, device=device_name).fit(digits[0][:1500])


@parametrize_with_checks([UMAP(n_neighbors=5, n_epochs=20, device="cpu")])
@pytest.mark.filterwarnings("ignore:n_neighbors is larger")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_parameters_are_umap_learns():
    theirs = inspect.signature(pytest.importorskip("umap").UMAP).parameters
    names = list(theirs)[: list(theirs).index("precomputed_knn") + 1]
    ours = inspect.signature(UMAP).parameters
    assert list(ours) == [*names, "search", "device"]
    assert {n for n in names if ours[n].default != theirs[n].default} <= {"init", "n_jobs"}


def test_digits_keep_their_neighbours_and_classes(fitted, digits):
    X, y = digits[0][:1500], digits[1][:1500]
    assert fitted.embedding_.dtype == np.float32
    assert trustworthiness(X, fitted.embedding_, n_neighbors=15) > 0.98
    assert label_score(fitted.embedding_, y) > 0.96
    assert (fitted.graph_ != fitted.graph_.T).nnz == 0


@pytest.mark.parametrize("init", ["pca", "random", "array"])
def test_every_start(make, few, init):
    X = few[0]
    Y = make(init=X[:, 20:22] if init == "array" else init, n_epochs=200).fit_transform(X)
    assert trustworthiness(X, Y) > 0.97


@pytest.mark.parametrize(("n_components", "floor"), [(1, 0.9), (3, 0.98), (10, 0.98), (51, 0.98)])
def test_any_number_of_components(make, few, n_components, floor):
    model = make(n_components=n_components)
    Y = model.fit_transform(few[0])
    assert Y.shape == (300, n_components)
    assert trustworthiness(few[0], Y) > floor
    assert Y.std(axis=0).min() > 0.05
    assert len(model.get_feature_names_out()) == n_components


def test_a_seed_gives_the_same_bits_at_any_thread_count(make, digits):
    first, second, other = (
        make(n_epochs=30, n_jobs=n_jobs, random_state=seed).fit_transform(digits[0])
        for n_jobs, seed in ((1, 0), (None, 0), (None, 1))
    )
    assert_array_equal(first, second)
    assert not np.array_equal(first, other)


def test_a_list_of_epochs_keeps_snapshots_of_one_run(make, few):
    start = few[0][:, 20:22]
    model = make(n_epochs=[50, 0, 7], init=start).fit(few[0])
    stretched = 10 * (start - start.min(axis=0)) / np.ptp(start, axis=0)
    assert_allclose(model.embedding_list_[0], stretched, atol=1e-3)
    assert_array_equal(model.embedding_list_[2], model.embedding_)
    assert_array_equal(model.set_params(n_epochs=50).fit_transform(few[0]), model.embedding_)
    assert_array_equal(make(n_epochs=[50, 7], init=start).fit_transform(few[0]), model.embedding_)
    assert not hasattr(model, "embedding_list_")


def test_layout_parameters_keep_their_meaning(make, few):
    def spacing(**parameters):
        Y = make(**parameters).fit_transform(few[0])
        return np.median(NearestNeighbors(n_neighbors=5).fit(Y).kneighbors()[0])

    usual = spacing()
    assert spacing(min_dist=0.8) > 1.5 * usual
    assert spacing(spread=10, min_dist=1) == pytest.approx(10 * usual, rel=0.2)
    assert spacing(repulsion_strength=4) > 1.3 * usual
    assert spacing(negative_sample_rate=1) < usual / 1.3


def test_new_rows_land_among_their_class(fitted, digits):
    X, y = digits
    judge = KNeighborsClassifier().fit(fitted.embedding_, y[:1500])
    assert judge.score(fitted.transform(X[1500:]), y[1500:]) > 0.92


def test_a_rows_place_does_not_depend_on_its_batch(fitted, digits):
    new, order = digits[0][1500:], np.random.default_rng(0).permutation(297)
    whole = fitted.transform(new)
    assert_array_equal(fitted.transform(new[order]), whole[order])
    for row in (0, 70, 296):
        assert_array_equal(fitted.transform(new[[row]]), whole[[row]])


def test_training_rows_get_their_own_places(fitted, digits):
    X = digits[0]
    assert_array_equal(fitted.transform(X)[:1500], fitted.embedding_)
    assert_array_equal(fitted.transform(X[:1500:7] * np.float32(1.000001)), fitted.embedding_[::7])


def test_a_loaded_model_transforms_alike(fitted, digits):
    loaded, new = pickle.loads(pickle.dumps(fitted)), digits[0][1490:1520]
    assert_array_equal(loaded.transform(new), fitted.transform(new))
    loaded.embedding_ = loaded.embedding_ + 100
    assert loaded.transform(new).min() > 50


def test_transform_follows_an_embedding_changed_in_place(make, digits):
    model, new = make().fit(digits[0][:300]), digits[0][300:340]
    model.transform(new)
    model.embedding_ += 100
    assert_array_equal(model.transform(new), pickle.loads(pickle.dumps(model)).transform(new))


def test_an_embedding_of_the_wrong_length_is_refused(make, few):
    model = make(n_epochs=0).fit(few[0])
    model.embedding_ = model.embedding_[:10]
    with pytest.raises(ValueError, match="each of the 300 fitted rows"):
        model.transform(few[0])
    with pytest.raises(ValueError, match="each of the 300 fitted rows"):
        model.inverse_transform([[0, 0]])


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_update_checks_its_rows_and_parameters(few):
    model = UMAP(transform_mode="graph", device="cpu").fit(few[0])
    with pytest.raises(ValueError, match="too large"):
        model.update(np.full((1, 64), 1e200))
    with pytest.raises(ValueError, match="local_connectivity"):
        model.set_params(local_connectivity=-5).update(few[0])
    assert model.graph_.shape == (300, 300)


def test_local_connectivity_past_the_lists_means_all_neighbours(make, few):
    model = make(local_connectivity=1e30, transform_mode="graph").fit(few[0])
    assert_allclose(model.graph_.data, 1, atol=1e-6)
    assert_allclose(model._rhos, model._knn_dists[:, -1], rtol=1e-6)


def test_inverse_transform_gives_rows_like_the_originals(fitted, digits):
    new = digits[0][1500:]
    error = ((fitted.inverse_transform(fitted.transform(new)) - new) ** 2).mean()
    assert error < 0.45 * new.var(axis=0).mean()
    with pytest.raises(ValueError, match="3 columns"):
        fitted.inverse_transform(np.zeros((1, 3)))


def test_update_adds_rows_and_keeps_the_picture(make, digits):
    X, y = digits[0][:900], digits[1][:900]
    model = make().fit(X[:600])
    before = model.embedding_.copy()
    assert model.update(X[600:]).graph_.shape == (900, 900)
    assert label_score(model.embedding_, y) > label_score(make().fit_transform(X), y) - 0.02
    assert np.corrcoef(before.ravel(), model.embedding_[:600].ravel())[0, 1] > 0.95
    assert_array_equal(model.transform(X), model.embedding_)
    with pytest.raises(ValueError, match="without y"):
        make().fit(X[:50], y[:50]).update(X[50:60])


def test_targets_part_rows_that_the_data_does_not(make):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 5)).astype(np.float32), rng.integers(2, size=400)
    plain = make().fit_transform(X)
    assert label_score(plain, y) < 0.6
    assert_array_equal(make(target_metric=None).fit_transform(X, y), plain)
    supervised = make().fit_transform(X, y)
    assert label_score(supervised, y) > 0.95
    assert_array_equal(make().fit_transform(X, np.array(["a", "b"])[y]), supervised)
    assert label_score(make(target_weight=1).fit_transform(X, y), y) > 0.95
    numeric = y + rng.normal(0, 0.1, 400).astype(np.float32)
    assert (
        label_score(make(target_metric="l2", target_weight=0.9).fit_transform(X, numeric), y) > 0.9
    )


def test_minus_one_is_unknown_and_not_a_class(make, few):
    X, y = few
    partial = np.where(np.arange(300) % 2, y, -1)
    model = make().fit(X, partial)
    assert label_score(model.embedding_, y) > 0.95
    assert label_score(model.embedding_, partial == -1) < 0.6
    named = np.array([-1 if label < 0 else f"digit {label}" for label in partial], object)
    assert (make().fit(X, named).graph_ != model.graph_).nnz == 0


def test_densmap_keeps_relative_density(make):
    rng = np.random.default_rng(0)
    scales = np.repeat([0.1, 1, 10], 200)[:, None]
    X = (scales * (rng.normal(size=(600, 5)) + 10)).astype(np.float32)
    (_, *plain), (Y, *dense) = (
        make(densmap=densmap, output_dens=True, n_epochs=200).fit_transform(X)
        for densmap in (False, True)
    )
    assert np.diff(dense[0].reshape(3, 200).mean(axis=1)) == pytest.approx(np.log(100), abs=0.2)
    assert np.corrcoef(*plain)[0, 1] < 0.4
    assert np.corrcoef(*dense)[0, 1] > 0.8
    assert label_score(Y, scales[:, 0]) > 0.95


def test_every_form_of_input_gives_one_graph(make, few):
    X = few[0]
    wanted = make(transform_mode="graph").fit_transform(X)
    distances, indices = NearestNeighbors(n_neighbors=20).fit(X).kneighbors(X)
    routes = [
        (sparse.csc_array(X), {}),
        (pairwise_distances(X), {"metric": "precomputed"}),
        (kneighbors_graph(X, 20, mode="distance"), {"metric": "precomputed"}),
        (X, {"precomputed_knn": (indices, distances)}),
        (X, {"precomputed_knn": (indices[:, :0:-1], distances[:, :0:-1], None)}),
    ]
    for data, parameters in routes:
        model = make(**parameters).fit(data)
        assert abs(model.graph_ - wanted).max() < 1e-3
        assert trustworthiness(X, model.embedding_) > 0.97


@pytest.mark.parametrize("metric", ["cosine", "manhattan", "jaccard", "precomputed"])
def test_other_metrics_fit_and_transform(make, digits, metric):
    X, y = digits[0][:400], digits[1][:400]
    if metric == "jaccard":
        X = (X > 8).astype(np.float32)
    X = pairwise_distances(X, X[:300]) if metric == "precomputed" else X
    model = make(metric=metric).fit(X[:300])
    Y = model.transform(X)
    assert_array_equal(Y[:300], model.embedding_)
    assert label_score(Y, y) > 0.85


def test_graph_mode_links_new_rows_to_fitted_ones(make, digits):
    X = digits[0][:350]
    model = make(transform_mode="graph").fit(X[50:])
    links = model.transform(X)
    assert (links[50:] != model.graph_).nnz == 0
    nearest = NearestNeighbors(n_neighbors=15).fit(X[50:]).kneighbors(X[:50])[1]
    assert_array_equal(links[:50].indices.reshape(50, 15), np.sort(nearest))
    assert_array_equal(links[:50].toarray().argmax(axis=1), nearest[:, 0])
    assert not hasattr(model, "embedding_")


def test_unique_fits_one_copy_of_each_row(make, few):
    X, picks = few[0], np.r_[:300, 0:300:3, [5] * 40]
    model = make(unique=True).fit(X[picks])
    assert model.graph_.shape == (300, 300)
    assert_array_equal(model.embedding_, make().fit_transform(X)[picks])
    assert_array_equal(model.transform(X[picks]), model.embedding_)


def test_disconnected_rows_are_nan_and_harm_no_other(make, digits):
    X = digits[0][:350].copy()
    X[0] += 1000
    X[-1] -= 1000
    with pytest.warns(UserWarning, match="1 of 300 rows have no edge"):
        model = make(disconnection_distance=100, densmap=True, output_dens=True).fit(X[:300])
    assert_array_equal(np.flatnonzero(np.isnan(model.rad_emb_ + model.rad_orig_)), [0])
    assert_array_equal(np.flatnonzero(np.isnan(model.embedding_).any(axis=1)), [0])
    assert_array_equal(np.flatnonzero(np.isnan(model.transform(X)).any(axis=1)), [0, 349])
    assert np.isfinite(model.inverse_transform(model.embedding_[1:5])).all()


def test_a_graph_with_no_edge_still_answers(make, few):
    with pytest.warns(UserWarning, match="300 of 300 rows have no edge"):
        model = make(disconnection_distance=0, densmap=True, output_dens=True).fit(*few)
    assert np.isnan(model.embedding_).all()
    assert np.isnan(model.transform(few[0][:3])).all()
    with pytest.raises(ValueError, match="disconnected"):
        model.inverse_transform([[0, 0]])


def test_what_umap_plot_reads(fitted, digits):
    X = digits[0][:1500]
    distances, indices = NearestNeighbors(n_neighbors=15).fit(X).kneighbors(X)
    assert (fitted._knn_indices == indices).mean() > 0.999
    assert_allclose(fitted._knn_dists[:, 1:], distances[:, 1:], rtol=1e-4)
    assert_array_equal(fitted._knn_search_index.query(fitted._raw_data, k=2)[0], indices[:, :2])
    assert (fitted._small_data, fitted._sparse_data, fitted._metric_kwds) == (False, False, {})
    edges, lengths = fitted.graph_.tocoo(), fitted.graph_dists_
    assert lengths.nnz == edges.nnz
    wanted = np.linalg.norm(X[edges.row] - X[edges.col], axis=1)
    assert_allclose(lengths[edges.row, edges.col].A1, wanted, rtol=1e-4)


def test_the_lists_that_are_read_are_those_of_the_fit(make, few):
    model = make(n_epochs=0, precomputed_knn=(LISTS, LENGTHS), disconnection_distance=9)
    assert not hasattr(model, "graph_dists_")
    model = pickle.loads(pickle.dumps(model.fit(few[0])))
    assert_array_equal(model._knn_indices, LISTS)
    assert_array_equal(model.graph_dists_.indices, model.graph_.indices)
    assert model.graph_dists_.max() == 8
    assert model.update(few[0][:5] + 1)._knn_dists.shape == (305, 15)


def test_counts_may_be_narrow_numpy_integers(make, few):
    counts = {"n_neighbors": 12, "n_components": 2, "n_epochs": 9}
    plain, narrow = make(**counts), make(**{name: np.uint8(x) for name, x in counts.items()})
    assert_array_equal(narrow.fit_transform(few[0]), plain.fit_transform(few[0]))
    assert_array_equal(narrow.transform(few[0] + 1), plain.transform(few[0] + 1))


def test_verbose_logs_the_stages(few, caplog):
    with caplog.at_level(logging.INFO, "sklearn_gpu_manifold.umap"):
        UMAP(n_epochs=1, device="cpu").fit(few[0])
        assert not caplog.records
        UMAP(n_epochs=1, device="cpu", verbose=True).fit(few[0])
    assert "Optimising the layout" in caplog.text


HIERARCHY = {"target_metric": "hierarchical_categorical"}
LISTS = (np.arange(300)[:, None] + np.arange(15)) % 300
LENGTHS = np.tile(np.arange(15.0), (300, 1))


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"output_metric": "haversine"}, None, "output_metric"),
        ({"target_metric": "strings"}, None, "target_metric"),
        ({"target_metric": "string"}, ["a", None] * 150, "a string for each row"),
        ({"target_metric": "count"}, np.arange(300) / 2, "whole numbers"),
        ({"target_metric": "count"}, np.arange(300) * 1e9, "whole numbers"),
        (HIERARCHY, np.zeros(300), "needs target_metric_kwds"),
        (HIERARCHY | {"target_metric_kwds": {"cat_hierarchy": [{1: 1}]}}, [0] * 300, "lacks"),
        ({"n_neighbors": 1}, None, "n_neighbors"),
        ({"min_dist": 2}, None, "at most spread"),
        ({"spread": 1e20}, None, "spread"),
        ({"a": 2, "b": 1e-4}, None, "falls to one half"),
        ({"learning_rate": 1e300}, None, "learning_rate"),
        ({"n_epochs": [5, -1]}, None, "n_epochs"),
        ({"init": np.zeros((300, 3))}, None, "init must have the shape"),
        ({"init": np.full((300, 2), np.nan)}, None, "init contains NaN"),
        ({"precomputed_knn": (LISTS + 1, LENGTHS)}, None, "index outside"),
        ({"precomputed_knn": (LISTS // 2, LENGTHS)}, None, "twice"),
        ({"precomputed_knn": (LISTS, -LENGTHS)}, None, "negative"),
        ({"precomputed_knn": (LISTS[:9], LENGTHS[:9])}, None, "shape"),
        ({"precomputed_knn": (LISTS[:, :9], LENGTHS[:, :9])}, None, "9 columns"),
        ({"precomputed_knn": (LISTS, None)}, None, "distances"),
        ({"precomputed_knn": (LISTS, LENGTHS), "unique": True}, None, "unique"),
        ({}, np.zeros(299), "y must have a row"),
        ({}, np.zeros((300, 2)), "one column"),
        ({}, np.full(300, np.nan), "y contains NaN"),
        ({}, [None] * 300, "y contains NaN"),
    ],
)
def test_bad_parameters_are_named(few, parameters, y, message):
    model = UMAP(device="cpu", **parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(few[0], y)
    assert not hasattr(model, "device_")


def test_embed_graph_is_the_stage_that_fit_calls(make, device_name, few):
    model = make().fit(few[0])
    Y = embed_graph(model.graph_ * 8, X=few[0], n_epochs=100, random_state=0, device=device_name)
    assert_array_equal(Y, model.embedding_)


def test_embed_graph_takes_directed_graphs_and_lone_vertices(device_name, few):
    X, y = few
    graph = sparse.block_diag([kneighbors_graph(X, 10, include_self=True), np.zeros((2, 2))])
    Y = embed_graph(graph, n_epochs=100, random_state=0, device=device_name)
    assert label_score(Y[:300], y) > 0.95
    assert abs(Y).max() < 40
    assert np.isfinite(embed_graph(np.zeros((3, 3)), device=device_name)).all()


@pytest.mark.parametrize("scale", [1e-42, 1e-200])
def test_embed_graph_places_a_vertex_with_only_faint_edges(device_name, few, scale):
    X, y = few
    weights = kneighbors_graph(X, 10).toarray()
    plain = embed_graph(weights, n_epochs=100, random_state=0, device=device_name)
    weights[0] *= scale
    weights[:, 0] *= scale
    Y = embed_graph(weights, n_epochs=100, random_state=0, device=device_name)
    assert label_score(Y, y) > label_score(plain, y) - 0.02  # seeds spread by about 0.015
    assert (y[np.argsort(np.linalg.norm(Y - Y[0], axis=1))[:10]] == y[0]).all()


@pytest.mark.parametrize(
    ("graph", "parameters", "message"),
    [
        (np.ones((3, 4)), {}, "square"),
        (-np.ones((3, 3)), {}, "negative"),
        (np.full((3, 3), np.nan), {}, "NaN"),
        (np.ones((3, 3)), {"X": np.ones((4, 2))}, "4 rows"),
        (np.ones((3, 3)), {"init": "pca"}, "features"),
    ],
)
def test_embed_graph_names_bad_input(graph, parameters, message):
    with pytest.raises(ValueError, match=message):
        embed_graph(graph, device="cpu", **parameters)
