import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_gpu_manifold.backend import copying, select_device


@pytest.mark.parametrize("size", [1, 2**17, 2**19 + 3])
def test_bytes_are_copied_and_no_more(size):
    source = np.random.default_rng(0).integers(1, 256, size, np.uint8)
    target = np.zeros(size + 1, np.uint8)
    copying.copy_bytes(select_device("cpu"), source, target)
    assert_array_equal(target, [*source, 0])


@pytest.mark.parametrize("shape", [(2**19 + 5, 2), (1031, 1021), (3, 2**19)])
@pytest.mark.parametrize(
    ("given", "wanted"), [("f4", "f4"), ("i8", "f8"), ("f2", "f4"), (">f4", "f4")]
)
def test_columns_become_rows(shape, given, wanted):
    columns = np.random.default_rng(0).integers(-2000, 2000, shape[::-1]).astype(given).T
    rows = copying.in_c_order(columns, wanted, None)
    assert rows.flags.c_contiguous
    assert_array_equal(rows, columns.astype(wanted), strict=True)


@pytest.mark.parametrize("size", [0, 5, 2**14 + 1, 2**20 + 1, 17 * 2**20 + 3])
def test_transfers_of_every_size_come_back_whole(device, size):
    first, second = np.arange(size, dtype=np.int32), np.arange(size, 0, -1, np.int32)
    uploaded = device.upload(first), device.upload(second)
    assert_array_equal(device.download(uploaded[0]), first)
    assert_array_equal(device.download(uploaded[1]), second)
