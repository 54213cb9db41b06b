"""`patch_sklearn` swaps the three classes, and `unpatch_sklearn` gives them back."""

import pickle

import numpy as np
import pytest
from sklearn import cluster, manifold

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
