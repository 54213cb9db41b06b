"""What `device=` accepts, and what happens when the device is missing."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_gpu_manifold import DeviceUnavailableError, available_devices
from sklearn_gpu_manifold.backend import select_device, selection


def test_every_backend_is_listed_as_usable_or_with_its_reason():
    statuses = available_devices()
    assert statuses[0][:2] == ("cpu", True)
    assert len(statuses) >= 3
    for name, usable, detail in statuses:
        assert detail
        if usable:
            assert select_device(name).name == name
        else:
            assert name in ("cuda", "sycl")


@pytest.mark.parametrize(
    ("name", "extra"), [("cuda", "cuda13"), ("level_zero:gpu", "sycl"), ("gpu", "sycl")]
)
def test_a_missing_backend_says_how_to_install_it(monkeypatch, name, extra):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    selection._backend.cache_clear()
    with pytest.raises(DeviceUnavailableError, match=rf"pip install \S+\[{extra}\]"):
        select_device(name)
    assert select_device("auto", size=10**9).name == "cpu"


@pytest.mark.parametrize("name", ["cuda:99", "opencl:gpu:99"])
def test_a_missing_device_is_refused(name):
    with pytest.raises(DeviceUnavailableError):
        select_device(name)


@pytest.mark.parametrize("name", ["tpu", "", "cuda:first", 0, None])
def test_other_names_are_bad_parameters(name):
    with pytest.raises(ValueError, match="'device' parameter"):
        select_device(name)


def test_small_inputs_stay_on_the_cpu():
    assert select_device("auto", size=1000).name == "cpu"


def test_thread_limits():
    everything = select_device("cpu").concurrency
    assert select_device("cpu", n_jobs=1).concurrency == 1
    assert select_device("cpu", n_jobs=-1).concurrency == everything
    assert select_device("cpu", n_jobs=-2).concurrency == max(everything - 1, 1)
    with threadpool_limits(1):
        assert select_device("cpu").concurrency == 1


@pytest.mark.parametrize(("before", "n_jobs"), [(2, 1), (1, 2)])
def test_n_jobs_lowers_the_threads_of_blas_for_a_while_and_never_raises_them(before, n_jobs):
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(before, "blas"):
        outside = counts()
        with select_device("cpu", n_jobs).activate():
            assert min(counts()) == 1
        assert counts() == outside


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.5.0", reason="NumPy still has it")
def test_numba_cuda_still_needs_row_stack():
    """When this fails, the line that restores `np.row_stack` in the CUDA compiler can go."""
    pytest.importorskip("numba_cuda")
    code = "import numba.cuda.np.arrayobj"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "row_stack" in result.stderr
