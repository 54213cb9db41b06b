"""The estimator's contract, its centres, rows that are not finite, and reclustering."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster.hierarchy import is_valid_linkage
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.utils.estimator_checks import check_estimator

from sklearn_gpu_manifold import HDBSCAN
from sklearn_gpu_manifold.hdbscan import (
    all_points_membership_vectors,
    approximate_predict,
    dendrogram,
    lists,
    spanning,
)
from tests.peaks import host_peak

X = make_blobs(600, centers=7, cluster_std=np.linspace(0.3, 1.2, 7), random_state=3)[0]


def test_estimator_checks(device_name):
    check_estimator(HDBSCAN(device=device_name), on_skip=None)


def test_takes_scikit_learns_parameters_and_the_packages():
    ours = HDBSCAN().get_params()
    assert cluster.HDBSCAN(copy=True).get_params().items() <= ours.items()
    assert {"prediction_data", "gen_min_span_tree", "approx_min_span_tree"} < ours.keys()


def test_digits_agree_with_scikit_learn(device_name):
    digits = load_digits().data.astype(np.float32)
    expected = cluster.HDBSCAN(20, copy=True).fit(digits)
    model = HDBSCAN(20, device=device_name).fit(digits)
    heights = model.single_linkage_tree_.to_numpy()[:, 2]
    assert_allclose(heights, expected._single_linkage_tree_["value"], rtol=1e-6)
    assert adjusted_rand_score(model.labels_, expected.labels_) > 0.97


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_centers_are_weighted_by_probability(device_name, container):
    model = HDBSCAN(15, store_centers="both", device=device_name).fit(container(X))
    assert len(model.centroids_) == len(model.medoids_) == model.labels_.max() + 1 > 2
    for label, (centroid, medoid) in enumerate(zip(model.centroids_, model.medoids_, strict=True)):
        rows, weights = X[model.labels_ == label], model.probabilities_[model.labels_ == label]
        assert_allclose(centroid, np.average(rows, axis=0, weights=weights))
        assert_array_equal(medoid, rows[(cdist(rows, rows) @ weights).argmin()])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rows_that_are_not_finite_change_nothing_else(device_name, container):
    spoiled = np.insert(X, [0, 0, 9], [[np.inf, -np.inf], [np.nan, np.inf], [0, np.nan]], axis=0)
    bad, good = [0, 1, 11], np.isfinite(spoiled).all(axis=1)
    clean = HDBSCAN(15, store_centers="both", device=device_name).fit(X)
    model = clone(clean).fit(container(spoiled))

    assert_array_equal(model.labels_[bad], [-2, -3, -3])
    assert_array_equal(model.probabilities_[bad], [0, np.nan, np.nan])
    assert_array_equal(model.outlier_scores_[bad], [1, np.nan, np.nan])
    for name in ("labels_", "probabilities_", "outlier_scores_"):
        assert_array_equal(getattr(model, name)[good], getattr(clean, name))
    for name in ("centroids_", "medoids_", "cluster_persistence_", "relative_validity_"):
        assert_allclose(getattr(model, name), getattr(clean, name))
    assert_array_equal(model.dbscan_clustering(0.3, 1)[good], clean.dbscan_clustering(0.3, 1))
    assert is_valid_linkage(model.single_linkage_tree_.to_numpy())

    labels, _, anchors = approximate_predict(model, container(spoiled), True)
    assert_array_equal(labels, model.labels_)
    assert_array_equal(anchors, np.where(good, np.arange(len(good)), -1))
    assert_array_equal(model.transform(spoiled)[bad, -1], 1)
    assert_allclose(
        all_points_membership_vectors(model)[good], all_points_membership_vectors(clean)
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"min_cluster_size": 120},
        {"cluster_selection_method": "leaf", "cluster_selection_epsilon": 0.4},
        {"max_cluster_size": 50, "store_centers": None},
    ],
)
def test_recluster_equals_a_fit_and_does_not_search(device_name, changes, monkeypatch):
    model = HDBSCAN(6, store_centers="centroid", device=device_name).fit(X)
    before = model.labels_.copy(), model.outlier_scores_, model.predict(X)
    expected = clone(model).set_params(min_samples=6, **changes).fit(X)
    with monkeypatch.context() as patched:
        patched.delattr(spanning, "NeighborSearch")
        patched.delattr(dendrogram, "by_sweep")
        other = model.recluster(**changes)
    assert other.get_params() == expected.get_params()
    assert vars(other).keys() == vars(expected).keys()
    assert not np.array_equal(other.labels_, model.labels_)
    for name in ("labels_", "probabilities_", "outlier_scores_"):
        assert_array_equal(getattr(other, name), getattr(expected, name))
    assert_array_equal(other.transform(X), expected.transform(X))
    assert_array_equal((model.labels_, model.outlier_scores_, model.predict(X)), before)


def test_a_loaded_model_builds_its_dendrogram_once(monkeypatch):
    model = pickle.loads(pickle.dumps(HDBSCAN(6, device="cpu").fit(X)))
    expected = model.recluster(min_cluster_size=40).labels_
    monkeypatch.delattr(dendrogram, "by_sweep")
    leaves = model.recluster(cluster_selection_method="leaf")
    again = leaves.recluster(min_cluster_size=40, cluster_selection_method="eom")
    assert_array_equal(again.labels_, expected)


def test_counts_may_be_narrow_numpy_integers():
    found = HDBSCAN(np.uint8(40), device="cpu").fit_predict(X)
    assert_array_equal(found, HDBSCAN(40, device="cpu").fit_predict(X))


def test_a_pickle_holds_only_the_estimator_and_arrays(device_name):
    model = HDBSCAN(15, device=device_name).fit(X)
    shares, tree = model.transform(X), model.condensed_tree_.to_numpy()
    saved = pickle.dumps(model.set_params(min_cluster_size=99, metric="cosine"))
    assert saved.count(b"sklearn_gpu_manifold") == 1
    assert_array_equal(pickle.loads(saved).transform(X), shares)
    assert_array_equal(pickle.loads(saved).condensed_tree_.to_numpy(), tree)


@pytest.mark.parametrize(
    ("parameters", "rows", "message"),
    [
        ({"min_samples": 1}, X[:1], "n_samples=1"),
        ({}, X[:3], r"min_samples \(5\)"),
        ({}, np.full((9, 2), np.nan), "n_samples=0"),
        ({"metric": "precomputed"}, -cdist(X[:9], X[:9]), "Negative"),
        ({"metric": "precomputed"}, sparse.csr_array(-cdist(X[:9], X[:9])), "Negative"),
        ({"metric": "precomputed"}, sparse.csr_array(np.tri(9) + 1), "across the diagonal"),
        ({"metric": "precomputed"}, sparse.csr_array(np.ones((9, 7))), "shape"),
        (
            {"metric": "precomputed", "metric_params": {"max_distance": np.nan}},
            sparse.eye(9),
            "max_d",
        ),
    ],
)
def test_bad_input_is_named(device_name, parameters, rows, message):
    model = HDBSCAN(**parameters, device=device_name)
    with pytest.raises(ValueError, match=message):
        model.fit(rows)
    with pytest.raises(NotFittedError):
        _ = model.outlier_scores_


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_permission_to_overwrite_is_not_used(container):
    distances = pairwise_distances(np.random.default_rng(0).random((60, 2)))
    given, model = container(distances), HDBSCAN(metric="precomputed", copy=False)
    labels = model.fit_predict(given)
    assert_array_equal(sparse.csr_array(given).toarray(), distances)
    assert_array_equal(model.fit_predict(given), labels)


def test_bad_calls_are_named():
    model = HDBSCAN(device="cpu").fit(X)
    with pytest.raises(ValueError, match=r"\['min_samples'\] need a new fit"):
        model.recluster(min_samples=3)
    with pytest.raises(ValueError, match="min_cluster_size"):
        model.recluster(min_cluster_size=1)
    with pytest.raises(ValueError, match="cut_distance"):
        model.dbscan_clustering(np.nan)
    with pytest.raises(TypeError, match=r"got a sklearn\.cluster"):
        approximate_predict(cluster.HDBSCAN(), X)


def test_min_samples_is_one_more_than_the_packages(device_name):
    peer = pytest.importorskip("hdbscan").HDBSCAN(min_samples=6, algorithm="generic").fit(X)
    model = HDBSCAN(min_samples=7, device=device_name).fit(X)
    assert_allclose(*(fitted.single_linkage_tree_.to_numpy()[:, 2] for fitted in (model, peer)))


@pytest.mark.parametrize(
    ("n_rows", "parameters", "bytes_per_row"),
    [(200_000, {"metric": "haversine"}, 400), (6000, {"min_samples": 1000}, 2000)],
)
def test_memory_is_linear_in_the_rows(n_rows, parameters, bytes_per_row, monkeypatch):
    monkeypatch.setattr(lists, "_MOST_LISTED", 2**18)  # in proportion to so few rows
    rows = np.random.default_rng(0).random((n_rows, 2), np.float32)
    model = HDBSCAN(device="cpu", **parameters).fit(rows[:2000])  # compiles
    assert host_peak(lambda: model.fit(rows)) < bytes_per_row * n_rows


def test_a_data_frame_keeps_its_names_and_its_values(device_name):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["x", "y"], copy=True)
    model = HDBSCAN(15, device=device_name).set_output(transform="pandas")
    shares = model.fit_transform(frame)
    assert list(model.feature_names_in_) == ["x", "y"]
    assert list(shares.columns[[0, -1]]) == ["hdbscan0", "hdbscan_noise"]
    assert_array_equal(shares, HDBSCAN(15, device=device_name).fit(X).transform(X))
    assert model.recluster(min_cluster_size=30).transform(frame).columns[-1] == "hdbscan_noise"
    assert_array_equal(frame, X)
