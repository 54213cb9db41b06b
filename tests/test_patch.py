"""`patch_sklearn` swaps the three classes, and `unpatch_sklearn` gives them back."""

import pickle

import numpy as np
import pytest
from sklearn import cluster, manifold, mixture, preprocessing

import sklearn_gpu_manifold as ours


def installed():
    return cluster.KMeans, cluster.HDBSCAN, manifold.TSNE


@pytest.fixture
def originals():
    yield installed()
    ours.unpatch_sklearn()


def test_patching_twice_is_undone_at_once(originals):
    ours.patch_sklearn()
    ours.patch_sklearn()
    assert installed() == (ours.KMeans, ours.HDBSCAN, ours.TSNE)
    ours.unpatch_sklearn()
    assert installed() == originals
    assert all(kind.__module__.startswith("sklearn.") for kind in originals)


def test_unpatching_alone_changes_nothing(originals):
    ours.unpatch_sklearn()
    assert installed() == originals


def test_models_of_both_kinds_pickle_across_a_patch(originals):
    X = np.random.default_rng(0).normal(size=(30, 2))
    theirs = cluster.KMeans(2, random_state=0).fit(X)
    ours.patch_sklearn()
    saved = pickle.dumps([theirs, cluster.KMeans(2, random_state=0).fit(X)])
    ours.unpatch_sklearn()
    first, second = pickle.loads(saved)
    assert (type(first), type(second)) == (originals[0], ours.KMeans)
    assert np.array_equal(first.predict(X), second.predict(X))


@pytest.mark.parametrize(
    "client",
    [
        mixture.GaussianMixture(3, random_state=0).fit_predict,
        preprocessing.KBinsDiscretizer(3, encode="ordinal", strategy="kmeans").fit_transform,
    ],
    ids=["GaussianMixture", "KBinsDiscretizer"],
)
def test_scikit_learns_own_uses_of_kmeans_keep_their_results(originals, client, caplog):
    X = np.random.default_rng(0).normal(size=(200, 2))
    expected = client(X)
    ours.patch_sklearn()
    with caplog.at_level("INFO", "sklearn_gpu_manifold"):
        assert np.array_equal(client(X), expected)
    assert "Fitting KMeans" in caplog.text
