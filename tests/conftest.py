"""Runs each device test on every usable device, or on those that `--device` names."""

import pytest

from sklearn_gpu_manifold import available_devices
from sklearn_gpu_manifold.backend import select_device


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        help="run only device tests, on this device, and fail if it is missing (repeatable)",
    )


def pytest_generate_tests(metafunc):
    if "device_name" in metafunc.fixturenames:
        names = metafunc.config.getoption("device") or [
            status.name for status in available_devices() if status.usable
        ]
        metafunc.parametrize("device_name", names, scope="session")


def pytest_collection_modifyitems(config, items):
    if config.getoption("device") and "cpu" not in config.getoption("device"):
        items[:] = [item for item in items if "device_name" in getattr(item, "fixturenames", ())]


@pytest.fixture
def device(device_name):
    """The backend's device, for tests of stages. Estimators take `device_name`."""
    device = select_device(device_name)
    with device.activate():
        yield device
