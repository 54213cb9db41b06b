"""Runs each device test on every usable device, or on those that `--device` names."""

import importlib

import pytest

from sklearn_gpu_manifold import available_devices
from sklearn_gpu_manifold.backend import select_device


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        help="run only device tests, on this device, and fail if it is missing (repeatable)",
    )
    parser.addoption(
        "--large", action="store_true", help="also run the tests that need 60 GB or minutes"
    )
    parser.addoption(
        "--require",
        default="",
        help="optional modules, apart by commas: fail, rather than skip, if one is missing",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "large: needs 60 GB or minutes, and runs only with --large")


def pytest_sessionstart(session):
    for module in filter(None, session.config.getoption("require").split(",")):
        importlib.import_module(module)


def pytest_generate_tests(metafunc):
    if "device_name" in metafunc.fixturenames:
        names = metafunc.config.getoption("device") or [
            status.name for status in available_devices() if status.usable
        ]
        metafunc.parametrize("device_name", names, scope="session")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("large"):
        items[:] = [item for item in items if not item.get_closest_marker("large")]
    if config.getoption("device") and "cpu" not in config.getoption("device"):
        items[:] = [item for item in items if "device_name" in getattr(item, "fixturenames", ())]


@pytest.fixture
def device(device_name):
    """The backend's device, for tests of stages. Estimators take `device_name`."""
    device = select_device(device_name)
    with device.activate():
        yield device
