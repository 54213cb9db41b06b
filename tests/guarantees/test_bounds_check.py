"""The bounds check catches planted faults. These tests run only under `-p tests.bounds_check`."""

import numpy as np
import pytest

from sklearn_gpu_manifold.backend import (
    Local,
    advance,
    atomic_add,
    kernel,
    private_array,
    select_device,
)
from sklearn_gpu_manifold.neighbors import KNeighborsTransformer

ROUTES = ["read", "write", "advance", "atomic", "private", "local"]


@pytest.fixture
def cpu(request):
    if not request.config.pluginmanager.has_plugin("tests.bounds_check"):
        pytest.skip("needs -p tests.bounds_check")
    return select_device("cpu")


@kernel
def touch(item, route, index, values, local):
    """Reach element `index` of four, by one of `ROUTES`."""
    if route == 0:
        local[0] = values[index]
    elif route == 1:
        values[index] = 1
    elif route == 2:
        advance(values, 3)[index - 3] = 1
    elif route == 3:
        atomic_add(values, index, 1)
    elif route == 4:
        values[0] = private_array(4, np.int32)[index]
    else:
        local[index] = 1


def launch(cpu, route, index, values):
    cpu.for_each_group(touch, 1, ROUTES.index(route), index, values, Local(np.int32, 4))


@pytest.mark.parametrize("route", ROUTES)
def test_one_element_past_either_end_is_caught(cpu, route):
    values = np.zeros(12, np.int32)[4:8]
    for index in (0, 3):
        launch(cpu, route, index, values)
    for index in (-1, 4):
        with pytest.raises(IndexError, match=f"touch .* at byte {4 * index} .* has 16"):
            launch(cpu, route, index, values)


def test_a_write_to_a_read_only_array_is_caught(cpu):
    values = np.broadcast_to(np.zeros(4, np.int32), 4)
    launch(cpu, "read", 0, values)
    with pytest.raises(IndexError, match="read-only"):
        launch(cpu, "write", 0, values)


def test_uninitialised_memory_is_poisoned(cpu):
    values = np.zeros(4, np.int32)
    launch(cpu, "private", 2, values)
    assert values[0] == cpu.empty(1, np.int32)[0] > 2**30
    assert np.isnan(cpu.empty(1, np.float32)[0])


def test_the_product_tile_is_checked(cpu, monkeypatch):
    """With a tile of 5 rows, its blocks of 6 or 12 run past the local memory."""
    monkeypatch.setattr(type(cpu), "tile", cpu.tile._replace(rows=5))
    X = np.random.default_rng(0).random((3000, 40), np.float32)
    with pytest.raises(IndexError, match="product_tile"):
        KNeighborsTransformer(device="cpu").fit_transform(X)
