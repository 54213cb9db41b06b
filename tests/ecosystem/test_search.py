"""Grid searches pick the setting that suits the data, also from worker processes."""

import os
import sys
import threading

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from sklearn_gpu_manifold import HDBSCAN, UMAP, KMeans
from sklearn_gpu_manifold.backend import thread_count

# The good setting is in the middle, so that neither a tie nor a trend can pick it.
CLUSTERERS = {
    "HDBSCAN": (HDBSCAN, "hdbscan__min_cluster_size", [2, 30, 200]),
    "KMeans": (lambda **where: KMeans(random_state=0, **where), "kmeans__n_clusters", [2, 4, 9]),
}
each_clusterer = pytest.mark.parametrize("name", CLUSTERERS)


def search_over(name, device, **options):
    kind, parameter, values = CLUSTERERS[name]
    umap = UMAP(target_metric=None, random_state=0, device=device)
    pipeline = make_pipeline(umap, kind(device=device))
    return GridSearchCV(pipeline, {parameter: values}, cv=KFold(2), error_score="raise", **options)


def silhouette(pipeline, X, y=None):
    """Inertia always falls with more clusters, so KMeans' own score cannot choose their number."""
    return silhouette_score(X, pipeline.predict(X))


@each_clusterer
def test_with_labels(name, device_name, blobs):
    search = search_over(name, device_name, scoring="adjusted_rand_score").fit(*blobs)
    assert search.best_index_ == 1
    assert search.best_score_ > 0.95


@each_clusterer
def test_without_labels(name, device_name, blobs):
    X, y = blobs
    search = search_over(name, device_name, scoring=silhouette if name == "KMeans" else None).fit(X)
    assert search.best_index_ == 1
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()  # one setting is all noise
    assert adjusted_rand_score(y, search.predict(X)) > 0.95


@pytest.fixture
def new_workers():
    """joblib keeps its workers, with all that they have imported."""
    get_reusable_executor().shutdown()
    yield
    get_reusable_executor().shutdown()


@pytest.mark.usefixtures("new_workers")
def test_workers_compile_nothing_and_share_the_cores(blobs, monkeypatch):
    def score_and_report(pipeline, X, y=None):
        score = pipeline.score(X) if y is None else adjusted_rand_score(y, pipeline.predict(X))
        pool = [t for t in threading.enumerate() if t.name.startswith("sklearn-gpu-manifold")]
        return {
            "score": score,
            "process": os.getpid(),
            "has_compiler": "numba" in sys.modules,
            "threads": max(thread_count(None), len(pool)),
        }

    def results(name, y, n_jobs):
        search = search_over(name, "cpu", scoring=score_and_report, refit=False, n_jobs=n_jobs)
        table = search.fit(blobs[0], y).cv_results_
        return {
            key: np.r_[table[f"split0_test_{key}"], table[f"split1_test_{key}"]]
            for key in ("score", "process", "has_compiler", "threads")
        }

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # joblib would pass it on as it is
    for name in CLUSTERERS:
        for y in (None, blobs[1]):
            here, there = results(name, y, n_jobs=1), results(name, y, n_jobs=2)
            assert np.array_equal(there["score"], here["score"])
            assert os.getpid() not in there["process"]
            assert not there["has_compiler"].any()
            assert there["threads"].max() <= max(joblib.cpu_count() // 2, 1)
