"""HDBSCAN's score of held-out rows."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV

from sklearn_gpu_manifold import HDBSCAN
from sklearn_gpu_manifold.scores import dbcv

X = make_blobs(600, 3, centers=4, random_state=1)[0]
TRAIN, TEST = X[:400], X[400:]


def test_score_is_the_validity_of_the_predicted_labels(device_name):
    model = HDBSCAN(15, device=device_name).fit(TRAIN)
    rows = np.vstack([TEST, [[90, 90, 90]]])
    expected = dbcv(rows, model.predict(rows), device=device_name)
    assert 0.3 < model.score(rows) == pytest.approx(expected)
    missing = np.full_like(rows, np.nan)
    assert model.score(np.vstack([rows, missing])) == pytest.approx(expected / 2)


def test_score_is_zero_without_two_clusters():
    model = HDBSCAN(15, device="cpu").fit(TRAIN)
    for rows in (TEST + 1e3, TEST[:1], TRAIN[model.labels_ == 0]):
        assert model.score(rows) == 0
    assert HDBSCAN(400, device="cpu").fit(TRAIN).score(TEST) == 0


def test_score_of_precomputed_distances():
    distances = cdist(TRAIN, TRAIN)
    model = HDBSCAN(15, metric="precomputed", device="cpu").fit(distances)
    assert model.score(distances) == pytest.approx(dbcv(TRAIN, model.labels_, d=2))
    held_out = cdist(TEST, TRAIN)
    expected = dbcv(TEST, model.predict(held_out), d=2)
    assert model.score(held_out) == pytest.approx(expected, abs=0.1)
    with pytest.raises(ValueError, match="cannot be sparse"):
        model.score(sparse.csr_array(held_out))


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_a_search_finds_the_size_that_keeps_the_blobs_whole(metric):
    model = HDBSCAN(cluster_selection_method="leaf", metric=metric, device="cpu")
    search = GridSearchCV(model, {"min_cluster_size": [3, 30, 250]}, cv=2)
    search.fit(cdist(X, X) if metric == "precomputed" else X)
    assert search.best_params_ == {"min_cluster_size": 30}
