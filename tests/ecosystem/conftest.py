import numpy as np
import pytest
from sklearn.datasets import make_blobs


@pytest.fixture(scope="session")
def blobs():
    """Four clusters of 150 rows in 12 features, far enough apart that their truth is plain."""
    X, y = make_blobs(600, 12, centers=4, random_state=0)
    return X.astype(np.float32), y
