import numpy as np
import pytest
from sklearn.datasets import load_digits

from sklearn_gpu_manifold import UMAP


@pytest.fixture(scope="session")
def digits():
    """Jittered, so that no two distances tie."""
    X, y = load_digits(return_X_y=True)
    return (X + np.random.default_rng(0).normal(0, 0.1, X.shape)).astype(np.float32), y


@pytest.fixture(scope="session")
def few(digits):
    return digits[0][:300], digits[1][:300]


@pytest.fixture
def make(device_name):
    return lambda **parameters: UMAP(
        **{"n_epochs": 100, "random_state": 0, "device": device_name} | parameters
    )
