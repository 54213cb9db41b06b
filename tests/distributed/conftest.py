import numpy as np
import pytest
from sklearn.datasets import make_blobs


@pytest.fixture(scope="package")
def cluster():
    """Two worker processes of two threads, on loopback."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "tcp://127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(scope="session")
def blobs():
    """Rows of six features, some of them zero, and the blob that each came from."""
    X, y = make_blobs(1500, 6, centers=8, cluster_std=1.5, random_state=0)
    X[:, 2:] *= X[:, 2:] > 0
    return X.astype(np.float32), y
