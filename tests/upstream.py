"""Runs a test file of the installed scikit-learn on one of this package's estimators.

A test module needs only this::

    from sklearn_gpu_manifold import KMeans
    from tests.upstream import upstream_tests

    LEFT_OUT = {
        "test_minibatch* *MiniBatchKMeans*": "tests another class",
        "test_kmeans_verbose": "tests printed text",
    }
    globals().update(upstream_tests("sklearn.cluster.tests.test_k_means", KMeans, LEFT_OUT))

The file is imported afresh while the estimator stands in for scikit-learn's class of that name.
Every test then runs on each device of the `device_name` fixture, which `device="auto"` stands for.

A key of the table is one or more shell patterns, apart by spaces. A pattern is matched against a
test's name, and against its name with its parameters' id, as `pytest -v` prints it. Brackets are
literal: `test_x[*sparse*]`. Cases that match are skipped with the reason, which `pytest -rs` lists.
"""

import importlib
import importlib.util
from fnmatch import fnmatchcase
from unittest import mock

import numpy as np
import pytest

from sklearn_gpu_manifold import base


def upstream_tests(module_name, estimator, left_out):
    """The tests and fixtures of `module_name`, as names for a test module's globals."""
    module = _import_with(module_name, estimator)

    @pytest.fixture(autouse=True)
    def on_device(request, device_name, monkeypatch):
        if reason := _reason_to_leave_out(request.node, left_out):
            pytest.skip(reason)
        select_device = base.select_device

        def select(asked, *args, **kwargs):
            return select_device(device_name if asked == "auto" else asked, *args, **kwargs)

        monkeypatch.setattr(base, "select_device", select)

    names = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    return names | {
        "on_device": on_device,
        "global_dtype": global_dtype,
        "global_random_seed": global_random_seed,
    }


@pytest.fixture(params=[np.float32, np.float64])
def global_dtype(request):
    return request.param


@pytest.fixture
def global_random_seed():
    """The seed that scikit-learn's own runs use by default."""
    return 42


def _import_with(module_name, estimator):
    package = importlib.import_module(module_name.partition(".tests.")[0])
    spec = importlib.util.find_spec(module_name)
    module = importlib.util.module_from_spec(spec)
    with (
        mock.patch.object(package, estimator.__name__, estimator),
        mock.patch.object(pytest.mark, "_config", None),  # lets scikit-learn's own marks through
    ):
        spec.loader.exec_module(module)
    assert getattr(module, estimator.__name__) is estimator, "the class was not swapped in"
    return module


def _reason_to_leave_out(node, left_out):
    for patterns, reason in left_out.items():
        for pattern in patterns.replace("[", "[[]").split():
            if fnmatchcase(node.originalname, pattern) or fnmatchcase(node.name, pattern):
                return reason
    return None
