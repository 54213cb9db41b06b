"""K-means on a cluster gives the answer of one machine."""

import itertools
import os
import pickle
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import kmeans_plusplus
from sklearn.datasets import make_blobs
from sklearn.metrics import pairwise_distances_argmin_min

import sklearn_gpu_manifold as local
from sklearn_gpu_manifold.distributed import KMeans, spread

da = pytest.importorskip("dask.array")
pytestmark = pytest.mark.usefixtures("client")

UNEVEN = ((700, 0, 1, 299, 500, 0), (6,))


def assert_same_fit(model, X, weights=None):
    parameters = model.get_params()
    del parameters["compute_labels"]
    alone = local.KMeans(**parameters).fit(X, sample_weight=weights)
    assert model.n_iter_ == alone.n_iter_
    assert_array_equal(model.labels_, alone.labels_, strict=True)
    assert_array_equal(model.cluster_centers_, alone.cluster_centers_, strict=True)
    assert model.inertia_ == pytest.approx(alone.inertia_, rel=1e-6)


def hide_sizes(X):
    return X[da.ones(X.shape[0], dtype=bool, chunks=X.chunks[:1])]


@pytest.mark.parametrize(
    "layout",
    [
        lambda X: da.from_array(X, UNEVEN),
        lambda X: da.from_array(X, (400, 4)),
        lambda X: hide_sizes(da.from_array(X, (400, 4))),
        lambda X: da.from_array(X, (400, 4)).map_blocks(sparse.csc_matrix),
    ],
    ids=["uneven", "columns", "unknown", "sparse"],
)
def test_any_layout(device_name, blobs, layout):
    X, lazy = blobs[0], layout(blobs[0])
    model = KMeans(20, max_iter=6, random_state=0, device=device_name).fit(lazy)
    assert_same_fit(model, sparse.csr_matrix(X) if sparse.issparse(lazy._meta) else X)
    assert_array_equal(model.predict(lazy).compute(), model.labels_, strict=True)
    assert model.score(lazy) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("as_given", [np.asarray, lambda w: hide_sizes(da.from_array(w, 123))])
def test_weights_cosine_and_restarts(device_name, blobs, as_given):
    X, weights = blobs[0].copy(), np.arange(1500) % 5.0
    X[5], weights[700:1000] = 0, 0
    options = {"init": "random", "n_init": 2, "max_iter": 3, "metric": "cosine", "random_state": 0}
    model, lazy = KMeans(9, **options, device=device_name), da.from_array(X, UNEVEN)
    assert_same_fit(model.fit(lazy, sample_weight=as_given(weights)), X, weights)
    assert model.score(lazy, sample_weight=as_given(weights)) == pytest.approx(-model.inertia_)


def test_a_restart_that_finds_the_same_clusters_does_not_rename_them(device_name):
    """Both runs stop after one update. The second has the better centres, by one row's pull."""
    X = np.random.default_rng(0).normal(size=(30_000, 1))
    X[:, 0] += np.repeat([0, 12, 24], 10_000)
    X[0] = 5.5
    starts = itertools.cycle([[[-1.5], [12], [24]], [[24], [12], [0]]])
    options = {"init": lambda *_, **__: next(starts), "n_init": 2, "max_iter": 1}
    first, second = (local.KMeans(3, init=next(starts), max_iter=1).fit(X) for _ in range(2))
    assert second.inertia_ < first.inertia_
    model = KMeans(3, **options, compute_labels=False, device=device_name)
    for fit in (model.fit(da.from_array(X, 7000)), local.KMeans(3, **options).fit(X)):
        assert_array_equal(fit.predict(X), first.labels_)


def test_a_deep_tree_refills_empty_clusters_under_a_budget(device_name, blobs, monkeypatch):
    monkeypatch.setattr(spread, "_FAN_IN", 2)
    X, start = blobs[0], blobs[0][:12].copy()
    start[[3, 7]] = start[2]
    with local.memory_budget(50_000):
        model = KMeans(12, init=start, max_iter=5, device=device_name).fit(da.from_array(X, 300))
    assert_same_fit(model, X)


def test_a_data_frame(blobs):
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(blobs[0], columns=list("abcdef")).astype({"c": int})
    lazy = dd.from_pandas(frame, npartitions=3)
    lazy, frame = lazy[lazy.a > -5], frame[frame.a > -5]
    model = KMeans(5, random_state=0, max_iter=4).fit(lazy, sample_weight=lazy.c)
    assert_same_fit(model, frame, frame.c)
    assert list(model.feature_names_in_) == list("abcdef")
    assert_array_equal(model.transform(lazy).compute(), model.transform(frame), strict=True)
    model.set_params(init=lambda X, k, random_state: X.head(k), n_init=1)
    assert_same_fit(model.fit(lazy).set_params(init=frame.head(5)), frame)
    with pytest.raises(ValueError, match=r"columns are not: \['f'\]"):
        model.fit(lazy.assign(f="text"))


def test_seeds_are_as_good_as_greedy_plus_plus(device_name):
    X = make_blobs(33_000, 6, centers=40, cluster_std=0.3, random_state=0)[0].astype(np.float32)
    X = X[X[:, 0].argsort()]  # so that no block is like another
    lazy, starts = da.from_array(X, 7000).persist(), []

    class Seeds(KMeans):
        def _start(self, problem, *arguments):
            start = super()._start(problem, *arguments)
            starts.append(problem.device.download(start))
            return start

    def potential(centers):
        return np.square(pairwise_distances_argmin_min(X, centers)[1]).sum()

    Seeds(40, n_init=4, max_iter=1, tol=0, random_state=0, device=device_name).fit(lazy)
    greedy = [potential(kmeans_plusplus(X, 40, random_state=seed)[0]) for seed in range(4)]
    assert np.mean([potential(start) for start in starts]) < 1.1 * np.mean(greedy)


def test_blocks_stay_on_their_workers_and_nothing_is_left(client, blobs):
    from distributed import wait

    lazy = da.from_array(blobs[0], 200).map_blocks(np.copy).persist()
    wait(lazy)

    def transfers():
        return client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total)

    before, keys = transfers(), client.who_has().keys()
    KMeans(8, random_state=0, max_iter=5).fit(lazy)
    assert transfers() == before
    for _ in range(600):  # Dask frees them soon after
        if not (left := client.who_has().keys() - keys):
            break
        time.sleep(0.05)
    assert not left


def test_results_are_lazy(blobs):
    def unreadable(block):
        raise OSError("read")

    X = blobs[0]
    model = KMeans(4, random_state=0, max_iter=2, compute_labels=False)
    labels = model.fit_predict(da.from_array(X, 500))
    assert model.labels_ is None
    assert_array_equal(labels.compute(), model.predict(X), strict=True)
    distances = model.transform(da.from_array(X, 500).map_blocks(unreadable, meta=X[:0]))
    assert (distances.chunks, distances.dtype) == (((500, 500, 500), (4,)), np.float32)
    with pytest.raises(ValueError, match="X has 5 features"):
        model.predict(da.from_array(X[:, 1:]))


def test_a_model_opens_without_dask(blobs, tmp_path):
    X = blobs[0]
    model = KMeans(4, random_state=0, max_iter=2).fit(da.from_array(X, 500))
    (tmp_path / "model").write_bytes(pickle.dumps((model, X)))
    program = (
        "import pickle, sys; model, X = pickle.load(open(sys.argv[1], 'rb'));"
        "assert (model.predict(X) == model.labels_).all();"
        "assert not {'dask', 'distributed'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "model"], check=True)
    assert_allclose(KMeans(4, random_state=0, max_iter=2).fit(X).inertia_, model.inertia_, 1e-6)


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        (np.array([[1.0], [2], [3], [np.nan]]), None, "NaN"),
        (np.ones(4), None, "2D"),
        (np.ones((0, 2)), None, "no rows"),
        (np.ones((1, 2)), None, "n_samples=1"),
        (np.ones((4, 2), complex), None, "Complex"),
        (np.eye(4), [1, 1, 1], "sample_weight.shape"),
        (np.eye(4), [1, 1, 1, -1], "Negative"),
        (np.eye(4), [0, 0, 0, 0], "sample_weight is all zero"),
    ],
)
def test_refusals(rows, weights, message):
    model = KMeans(2)
    with pytest.raises(ValueError, match=message):
        model.fit(da.from_array(rows, 2), sample_weight=weights)
    assert not hasattr(model, "n_features_in_")


def test_a_worker_dies_in_mid_fit(device_name, client, blobs, monkeypatch):
    X, processes = blobs[0], client.run(os.getpid)
    n_visits, submit, killed = itertools.count(), spread.submit, []

    def submit_then_kill(client, function, *arguments, worker=None):
        if function is spread._visit and next(n_visits) == 25:
            killed.append(worker)
            psutil.Process(processes[worker]).kill()
        return submit(client, function, *arguments, worker=worker)

    monkeypatch.setattr(spread, "submit", submit_then_kill)
    model = KMeans(20, init=X[:20], tol=0, device=device_name).fit(da.from_array(X, 200))
    assert killed[0] not in client.nthreads()
    assert next(n_visits) > 40
    assert_same_fit(model, X)
    client.wait_for_workers(2)
