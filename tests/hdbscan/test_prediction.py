"""Labels for new rows, soft clustering and scores, against the `hdbscan` package on one tree."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold import HDBSCAN
from sklearn_gpu_manifold.hdbscan import (
    all_points_membership_vectors,
    approximate_predict,
    membership_vector,
    prediction,
)

MIN_SAMPLES = 5
ROWS = make_blobs(900, centers=9, cluster_std=np.linspace(0.3, 1.5, 9), random_state=3)[0]
FITTED, NEW = ROWS[:700], ROWS[700:]
SELECTIONS = [
    {},
    {"cluster_selection_method": "leaf"},
    {"cluster_selection_epsilon": 0.9},
    {"max_cluster_size": 30},
]


def fit(device_name, X=FITTED, **parameters):
    parameters = {"min_cluster_size": 8, "min_samples": MIN_SAMPLES} | parameters
    return HDBSCAN(**parameters, device=device_name).fit(X)


def peer_on_the_same_tree(model):
    hdbscan = pytest.importorskip("hdbscan")
    tree = hdbscan.plots.CondensedTree(model.condensed_tree_.to_numpy(), model.labels_)
    # The package infers the chosen clusters from the labels, which fails if one has no own rows.
    tree._select_clusters = lambda: list(len(FITTED) + model._selection().clusters.astype(int))
    data = hdbscan.prediction.PredictionData(FITTED, tree, MIN_SAMPLES)
    peer = SimpleNamespace(condensed_tree_=tree, prediction_data_=data, min_samples=MIN_SAMPLES - 1)
    return hdbscan, peer


@pytest.mark.parametrize("parameters", SELECTIONS)
def test_fitted_memberships_are_the_packages(device_name, parameters):
    model = fit(device_name, **parameters)
    hdbscan, peer = peer_on_the_same_tree(model)
    expected = hdbscan.all_points_membership_vectors(peer)
    assert_allclose(all_points_membership_vectors(model), expected, atol=1e-7)
    for found, rows in zip(model.exemplars_, peer.prediction_data_.exemplars, strict=True):
        assert sorted(map(tuple, found)) == sorted(map(tuple, rows))


@pytest.mark.parametrize("parameters", SELECTIONS)
def test_new_rows_are_placed_as_in_the_package(device_name, parameters):
    model = fit(device_name, **parameters)
    hdbscan, peer = peer_on_the_same_tree(model)
    X = NEW[cdist(NEW, FITTED).min(axis=1) > 0.03]  # nearer rows count as copies
    labels, strengths, anchors = approximate_predict(model, X, return_connecting_points=True)
    expected = hdbscan.approximate_predict(peer, X, return_connecting_points=True)
    assert_array_equal(labels, expected[0])
    assert_allclose(strengths, np.minimum(expected[1], model.probabilities_[anchors]))
    assert_array_equal(anchors, expected[2])

    # The package leaves a row in its neighbour's cluster even if it is too far to be in it.
    tree, core = model._hierarchy(), np.sort(cdist(X, FITTED))[:, MIN_SAMPLES - 1]
    X = X[core < tree.births[tree.homes[anchors]]]
    assert len(X) > 100
    assert_allclose(membership_vector(model, X), hdbscan.membership_vector(peer, X), atol=1e-5)


def test_scores_are_the_packages(device_name):
    model = fit(device_name)
    hdbscan, _ = peer_on_the_same_tree(model)
    routines, edges = hdbscan._hdbscan_tree, model.condensed_tree_.to_numpy()
    assert_allclose(model.outlier_scores_, routines.outlier_scores(edges), atol=1e-12)
    labels, strengths, persistence = routines.get_clusters(edges, routines.compute_stability(edges))
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_persistence_, persistence)
    assert (model.probabilities_[strengths > 0] > 0).all()

    for fitted in (model, model.recluster(min_cluster_size=400, allow_single_cluster=True)):
        peer = hdbscan.HDBSCAN(gen_min_span_tree=True)
        peer.labels_, peer._min_spanning_tree = (
            fitted.labels_,
            fitted.minimum_spanning_tree_.to_numpy(),
        )
        assert fitted.relative_validity_ == pytest.approx(peer.relative_validity_)


@pytest.mark.parametrize(
    "parameters",
    [
        *SELECTIONS,
        {"min_samples": 1},
        {"alpha": 1.5},
        {"min_cluster_size": 300, "allow_single_cluster": True},
        {"cluster_selection_epsilon": 30, "allow_single_cluster": True},
        {"min_cluster_size": 300, "cluster_selection_epsilon": 2.0, "allow_single_cluster": True},
    ],
)
def test_a_fitted_row_keeps_its_label_through_rounding(device_name, parameters):
    model = fit(device_name, **parameters)
    labels, strengths = approximate_predict(model, FITTED.astype(np.float32))
    assert model.labels_.max() >= 0
    assert_array_equal(labels, model.labels_)
    assert_array_equal(strengths, model.probabilities_)


@pytest.mark.parametrize("n_features", [2, 12])
def test_a_row_gets_one_answer_in_any_batch(device_name, n_features, monkeypatch):
    X = make_blobs(500, n_features, centers=5, random_state=0)[0].astype(np.float32)
    model, new = fit(device_name, X[:400]), X[400:]
    labels, shares, fitted = model.predict(new), model.transform(new), model._fitted_shares()
    assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)
    assert (shares[:, :-1].argmax(axis=1) == labels)[labels >= 0].all()
    assert_array_equal(model.transform(new[::-1]), shares[::-1])
    assert_array_equal(model.transform(new[7:8]), shares[7:8])
    monkeypatch.setattr(prediction, "_BATCH_VALUES", 600)
    assert_array_equal(model.predict(new), labels)
    assert_array_equal(model.transform(new), shares)
    assert_array_equal(model._fitted_shares(), fitted)


@pytest.mark.parametrize(
    ("metric", "dtype"), [("cosine", "float32"), ("canberra", "float64"), ("seuclidean", "float32")]
)
def test_memberships_follow_the_metric(device_name, metric, dtype):
    X = make_blobs(300, 12, centers=4, cluster_std=2, random_state=0)[0].astype(dtype)
    model = fit(device_name, X[:250], metric=metric)
    scales = {"V": X[:250].var(axis=0, ddof=1)} if metric == "seuclidean" else {}
    distances = cdist(X, X[:250], metric, **scales).astype(dtype)
    given = fit(device_name, distances[:250], metric="precomputed")
    assert model.labels_.max() == 3
    assert_allclose(model.transform(X[250:]), given.transform(distances[250:]), atol=1e-3)


def test_a_rounded_duplicate_keeps_its_probability(device_name):
    model = fit(device_name, np.repeat(FITTED, [30] + [1] * 699, axis=0))
    labels, strengths = approximate_predict(model, FITTED[:1].astype(np.float32))
    assert labels[0] == model.labels_[0] >= 0
    assert strengths[0] == model.probabilities_[0] == 1


def test_duplicates_count_as_one_exemplar_in_memberships(device_name):
    X = np.repeat(FITTED, [300, 40] + [1] * 698, axis=0)
    model, given = fit(device_name, X), fit(device_name, cdist(X, X), metric="precomputed")
    assert_allclose(model.transform(NEW), given.transform(cdist(NEW, X)), atol=1e-9)
    n_compared = model._predictor(None)._exemplars._exemplars.values.shape[0]
    assert n_compared == sum(map(len, model.exemplars_)) - 299 - 39


def test_persistence_of_a_chosen_root_is_a_share(device_name):
    X = np.random.default_rng(0).normal(size=(500, 2))
    model = fit(device_name, X, min_cluster_size=260, allow_single_cluster=True)
    lambdas = model.condensed_tree_.to_numpy()["lambda_val"]
    assert_allclose(model.cluster_persistence_, [lambdas.mean() / lambdas.max()])


def test_a_far_row_is_noise(device_name):
    model = fit(device_name)
    assert_array_equal(model.predict([[1e4, 0]]), -1)
    assert model.transform([[1e4, 0]])[0, -1] > 0.999


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_precomputed_distances_give_the_answers_of_rows(device_name, container):
    X, new = FITTED.astype(np.float32), NEW.astype(np.float32)
    model, given = (
        fit(device_name, X),
        fit(device_name, np.float32(cdist(X, X)), metric="precomputed"),
    )
    distances = container(np.float32(cdist(new, X)))
    assert_array_equal(given.predict(distances), model.predict(new))
    assert_allclose(given.transform(distances), model.transform(new), atol=1e-3)
    with pytest.raises(ValueError, match="not kept"):
        all_points_membership_vectors(given)


@pytest.mark.parametrize(
    "root", [{}, {"allow_single_cluster": True, "cluster_selection_epsilon": 0.01}]
)
def test_every_method_answers_when_all_is_noise(device_name, root):
    model = fit(device_name, min_cluster_size=2000, store_centers="both", **root)
    assert_array_equal(model.labels_, -1)
    assert_array_equal(approximate_predict(model, NEW), [[-1] * len(NEW), [0] * len(NEW)])
    assert_array_equal(model.transform(NEW), np.ones((len(NEW), 1)))
    assert membership_vector(model, NEW).shape == (len(NEW), 0)
    assert all_points_membership_vectors(model).shape == (len(FITTED), 0)
    assert model.centroids_.shape == model.medoids_.shape == (0, 2)
    assert (model.exemplars_, model.cluster_persistence_.size, model.relative_validity_) == (
        [],
        0,
        0,
    )
    assert np.isfinite(model.outlier_scores_).all()
    assert list(model.get_feature_names_out()) == ["hdbscan_noise"]


@pytest.mark.parametrize("n_copies", [20, 350, 700])
def test_duplicates_leave_every_score_finite(device_name, n_copies):
    X = FITTED.copy()
    X[:n_copies] = X[0]
    model = fit(device_name, X, allow_single_cluster=True, store_centers="both")
    scores = [model.probabilities_, model.outlier_scores_, model.cluster_persistence_]
    for values in (*scores, model.transform(ROWS), all_points_membership_vectors(model)):
        assert ((values >= 0) & (values <= 1)).all()
    assert np.isfinite(model.relative_validity_)
    assert np.isfinite([model.centroids_, model.medoids_]).all()
    assert_array_equal(model.predict(X), model.labels_)
    assert model.outlier_scores_[0] == 0
    assert model.outlier_scores_.max() < 1  # an infinite peak would make outliers of all the rest
