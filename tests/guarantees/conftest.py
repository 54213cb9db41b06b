import functools

import pytest

from .answers import ESTIMATORS, build


@pytest.fixture(params=ESTIMATORS)
def name(request):
    """Each estimator in turn."""
    return request.param


@pytest.fixture
def quick(name, device_name):
    """Builds the estimator with few iterations, for tests that do not judge its quality."""
    return functools.partial(build, name, device_name, True)


@pytest.fixture
def default(name, device_name, request):
    """Builds the estimator with its defaults, but fewer iterations where launches are slow."""
    shorter = {"UMAP": {"n_epochs": 30}, "TSNE": {"max_iter": 250, "min_grad_norm": 1e9}}
    is_checked = request.config.pluginmanager.has_plugin("tests.bounds_check")
    parameters = shorter.get(name, {}) if is_checked or device_name.startswith("opencl:cpu") else {}
    return functools.partial(build, name, device_name, **parameters)
