"""Threads and processes get the answer of a lone fit, and share one kernel cache."""

import importlib
import logging
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import BufferingHandler

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_gpu_manifold import DeviceUnavailableError
from sklearn_gpu_manifold.backend import cache, select_device
from sklearn_gpu_manifold.backend import device as contract
from sklearn_gpu_manifold.backend.cache import CACHE_VARIABLE

from .answers import ESTIMATORS, blobs, build, dense, fitted_answer

X = blobs(300)
LONGEST_WAIT = 300  # seconds, after which a worker is taken to hang
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def all_answers(device):
    return [fitted_answer(build(name, device, quick=True), X) for name in ESTIMATORS]


def in_worker(method, function, *arguments):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(function, arguments).get(LONGEST_WAIT)


def test_fits_and_transforms_from_several_threads(quick):
    inputs = [blobs(100 + 30 * seed, seed=seed) for seed in range(4)]
    expected = [fitted_answer(quick(), rows) for rows in inputs]
    expected += [dense(quick().fit(X).transform(rows)) for rows in inputs]
    shared = quick().fit(X)
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(lambda rows: fitted_answer(quick(), rows), inputs)]
        found += pool.map(lambda rows: dense(shared.transform(rows)), inputs)
    np.testing.assert_equal(found, expected)


def test_overlapping_fits_give_blas_its_threads_back():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        first, second = (select_device("cpu", 1).activate() for _ in range(2))
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert 1 in blas_threads()
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_a_spawned_worker(device_name):
    if device_name.startswith("opencl:cpu"):
        pytest.skip("its runtime builds every kernel again in a new process, which takes too long")
    expected = all_answers(device_name)
    np.testing.assert_equal(in_worker("spawn", all_answers, device_name), expected)


@needs_fork
def test_a_worker_forked_after_a_fit():
    expected = all_answers("cpu")
    np.testing.assert_equal(in_worker("fork", all_answers, "cpu"), expected)


def load_a_kernel():
    select_device("cpu")._programs.clear()
    return fitted_answer(build("KMeans", "cpu"), X)


@needs_fork
def test_a_worker_forked_while_another_thread_compiles():
    expected, is_held = fitted_answer(build("KMeans", "cpu"), X), threading.Event()

    def compile_for_a_while():
        with contract._compile_lock:
            is_held.set()
            threading.Event().wait(0.2)

    threading.Thread(target=compile_for_a_while).start()
    is_held.wait()
    assert_array_equal(in_worker("fork", load_a_kernel), expected)


inherited = {}  # what a forked worker finds in its memory


def use_an_inherited_device(device_name):
    with pytest.raises(DeviceUnavailableError, match="forked"):
        build("KMeans", device_name).fit(X)
    assert select_device("auto", size=10**9).name == "cpu"
    with pytest.warns(UserWarning, match="using the CPU"):
        return inherited["model"].kneighbors(X + 1)[0]


@needs_fork
def test_a_device_started_before_a_fork_gives_way_to_the_cpu(device_name, monkeypatch):
    if device_name == "cpu":
        pytest.skip("the CPU works after a fork")
    model = build("KNeighborsTransformer", device_name).fit(X)
    monkeypatch.setitem(inherited, "model", model)
    found = in_worker("fork", use_an_inherited_device, device_name)
    np.testing.assert_allclose(found, model.kneighbors(X + 1)[0], 1e-6)


def fit_with_cache(folder):
    """Fit as a new process does, and count the kernels that it compiles."""
    os.environ[CACHE_VARIABLE] = str(folder)
    select_device("cpu")._programs.clear()
    log = BufferingHandler(capacity=1000)
    logging.getLogger(cache.__name__).addHandler(log)
    logging.getLogger(cache.__name__).setLevel(logging.INFO)
    inherited["start"].wait()
    model = build("KNeighborsTransformer", "cpu", n_neighbors=1, metric="precomputed")
    assert_array_equal(model.fit([[0, 2, 1], [2, 0, 3], [1, 3, 0]]).kneighbors()[1].T, [[2, 0, 0]])
    return len(log.buffer)


@needs_fork
def test_processes_fill_a_cold_cache_once_and_it_then_serves_read_only(tmp_path, monkeypatch):
    def n_compiles():
        with context.Pool(2) as pool:
            return sum(pool.map_async(fit_with_cache, [tmp_path] * 2, 1).get(LONGEST_WAIT))

    def times():
        return {path: path.stat().st_mtime_ns for path in (tmp_path, *tmp_path.iterdir())}

    importlib.import_module("sklearn_gpu_manifold.backend.cpu.compiler")  # once, for both workers
    context = multiprocessing.get_context("fork")
    monkeypatch.setitem(inherited, "start", context.Barrier(2))
    tmp_path.chmod(0o755)
    assert n_compiles() == len(list(tmp_path.glob("*.bin"))) > 0
    assert all(path.stat().st_mode & 0o777 == 0o644 for path in tmp_path.glob("*.bin"))
    tmp_path.chmod(0o555)
    before = times()
    assert n_compiles() == 0
    assert times() == before
