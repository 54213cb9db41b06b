"""An interrupt or an error costs only the call that it ends, and fits leave no memory behind."""

import contextlib
import gc
import itertools
import pickle
import signal
import threading
import tracemalloc
import warnings

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from sklearn_gpu_manifold.backend import Device, kernel, scramble, select_device

from .answers import blobs, build, dense, fitted_answer, traced_memory

X, OTHER = blobs(), blobs(150, 14, seed=1)


@contextlib.contextmanager
def at_launch(number, action):
    """Call `action` just before this launch. Yield a list that gets every launch's kernel."""
    run, kernels = Device._run, []

    def counted(device, kernel, *arguments):
        if len(kernels) == number:
            action()
        kernels.append(kernel)
        run(device, kernel, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Device, "_run", counted)
        yield kernels


def fail_at_each_kernel(call):
    """Make `call` fail at the first launch of each of its kernels in turn, and yield after each."""
    with at_launch(None, None) as kernels:
        call()
    yield
    errors = itertools.cycle([KeyboardInterrupt, MemoryError])
    for number, error in zip(map(kernels.index, dict.fromkeys(kernels)), errors, strict=False):

        def fail(error=error):
            raise error

        with at_launch(number, fail), pytest.raises(error):
            call()
        yield


def test_a_failed_fit_leaves_the_last_one_and_the_next_one_works(quick):
    model = quick()
    failures = fail_at_each_kernel(lambda: model.fit(OTHER))
    next(failures)
    answer = fitted_answer(quick(), OTHER)
    expected, saved = dense(model.fit(X).transform(X + 1)), pickle.dumps(model)
    for _ in failures:
        assert pickle.dumps(model) == saved
    assert_array_equal(dense(model.transform(X + 1)), expected)
    assert_array_equal(fitted_answer(model, OTHER), answer)


def test_a_failed_first_transform_spoils_no_later_one(quick):
    saved, models = pickle.dumps(quick().fit(X)), []

    def load_and_transform():
        models.append(pickle.loads(saved))
        return dense(models[-1].transform(X[:9] + 1))

    expected = load_and_transform()
    for _ in fail_at_each_kernel(load_and_transform):
        assert_array_equal(dense(models[-1].transform(X[:9] + 1)), expected)


def press_ctrl_c_soon():
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()


@pytest.fixture
def ctrl_c_is_heard():
    """A shell starts background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_is_heard")
@pytest.mark.parametrize(
    ("name", "endless"),
    [
        ("KMeans", {"n_init": 10**9}),
        ("UMAP", {"n_epochs": 10**6}),
        ("TSNE", {"max_iter": 10**9, "n_iter_without_progress": 10**9, "min_grad_norm": 0}),
    ],
)
def test_ctrl_c_ends_an_endless_fit(name, endless, device_name):
    expected = fitted_answer(build(name, device_name, quick=True), X)
    model = build(name, device_name, **endless)
    press_ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert not hasattr(model, "device_")
    assert_array_equal(fitted_answer(build(name, device_name, quick=True), X), expected)


@kernel
def churn(index, out):
    out[index & 1] = scramble(out[index & 1] + index)


@pytest.mark.usefixtures("ctrl_c_is_heard")
def test_ctrl_c_ends_an_endless_launch_on_every_thread():
    cpu, out = select_device("cpu"), np.zeros(2, np.uint32)
    cpu.for_each(churn, 1, out)
    press_ctrl_c_soon()
    with pytest.raises(KeyboardInterrupt):
        cpu.for_each(churn, 2**60, out)
    stopped = out.copy()
    cpu.for_each(churn, 10**6, np.zeros(2, np.uint32))
    assert_array_equal(out, stopped)


@pytest.mark.usefixtures("ctrl_c_is_heard")
def test_ctrl_c_waits_for_the_compiler(monkeypatch):
    cpu, out = select_device("cpu"), np.zeros(2, np.uint32)
    load = cpu._load

    def interrupted_load(signature):
        signal.raise_signal(signal.SIGINT)
        return load(signature)

    monkeypatch.setattr(cpu, "_programs", {})
    monkeypatch.setattr(cpu, "_load", interrupted_load)
    with pytest.raises(KeyboardInterrupt):
        cpu.for_each(churn, 2, out)
    assert len(cpu._programs) == 1
    assert not out.any()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.fixture
def older_objects_ignored():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("older_objects_ignored")
def test_fits_leave_no_memory_behind(quick, device):
    """No object or NumPy buffer outlives its model, and no array waits for the cycle collector.

    On one thread, since the pool may hold its last task for a moment.
    """

    def memory_after_fits(count):
        for _ in range(count):
            quick(n_jobs=1).fit(X).transform(X + 1)
        gc.collect()
        buffers = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        sizes = [
            trace.size for trace in tracemalloc.take_snapshot().filter_traces([buffers]).traces
        ]
        return sum(sizes), len(gc.get_objects())

    quick(n_jobs=1).fit(X).transform(X + 1)
    with traced_memory(), warnings.catch_warnings(action="ignore"):  # pytest keeps warnings
        memory_after_fits(0)
        n_bytes, n_objects = zip(*map(memory_after_fits, [1, 5, 5]), strict=True)
    assert len(set(n_bytes)) == 1
    assert min(np.diff(n_objects)) < 5  # a leak shows in both runs, and a library's cache in one
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        quick(n_jobs=1).fit(X).transform(X + 1)
        gc.collect()
        assert not any(isinstance(x, device._array_type) for x in gc.get_referents(*gc.garbage))
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.large
def test_a_thousand_fits_leave_the_process_no_larger(quick, device):
    def memory_after_fits(count):
        for _ in range(count):
            quick().fit(X).transform(X + 1)
        gc.collect()
        pool = device.name.startswith("cuda") and device._library.get_default_memory_pool()
        return psutil.Process().memory_info().rss, pool and pool.used_bytes()

    with warnings.catch_warnings(action="ignore"):  # pytest keeps warnings
        before, after = memory_after_fits(50), memory_after_fits(1000)
    assert after[0] - before[0] < 2**22
    assert after[1] == before[1]
