"""The sorts and running totals that a GPU does in one launch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_gpu_manifold.backend import Device


@pytest.fixture
def wide(device, monkeypatch):
    """The device with no array library to fall back on, and taken for a GPU."""
    monkeypatch.setattr(Device, "is_wide", True)
    for name in ("_argsort", "_offsets"):
        monkeypatch.setattr(type(device), name, None)
    return device


@pytest.mark.parametrize("size", [1, 2, 255, 256, 257, 3000])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_running_totals(wide, size, dtype):
    top = min(np.iinfo(dtype).max, 2**40)
    counts = np.random.default_rng(0).integers(top, size=2 * size, dtype=dtype)
    totals = wide.download(wide.offsets(wide.upload(counts)[::2]))
    assert_array_equal(totals, np.append(0, counts[::2].cumsum(dtype=np.int64)), strict=True)


@pytest.mark.parametrize("size", [0, 1, 31, 33, 2000])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_sort_keeps_the_order_of_equal_keys(wide, size, dtype):
    limits = np.iinfo(dtype)
    choices = np.array([limits.min, -1, 0, 1, 2, limits.max - 1, limits.max], dtype)
    keys = np.random.default_rng(0).choice(choices, size)
    order = wide.download(wide.argsort(wide.upload(keys)))
    assert_array_equal(order, np.argsort(keys, kind="stable").astype(np.int32), strict=True)


@pytest.mark.parametrize("run", [1, 2, 50])
def test_keys_that_are_out_of_order_only_within_runs(wide, run):
    places = np.arange(100_000, dtype=np.int32)
    keys = places // run * 64 + (run - 1 - places % run) // 2
    order = wide.download(wide.argsort(wide.upload(keys), reach=run - 1))
    assert_array_equal(order, np.argsort(keys, kind="stable"))
