import pytest

from sklearn_gpu_manifold import TSNE


@pytest.fixture
def tsne(device_name):
    """Builds seeded estimators that make few iterations, on the device under test."""

    def build(**parameters):
        return TSNE(**{"random_state": 0, "max_iter": 300, "device": device_name} | parameters)

    return build


@pytest.fixture
def quick_launches(device_name):
    """For tests of many iterations whose kernels other tests also run."""
    if device_name.startswith("opencl:cpu"):
        pytest.skip("thousands of iterations take too long at this device's cost of a launch")
