import pytest

from sklearn_gpu_manifold.neighbors import partition


@pytest.fixture(autouse=True)
def partition_small_inputs(monkeypatch):
    """A GPU would put these tests' few thousand rows in one cell, and prune nothing."""
    monkeypatch.setitem(partition._FEWEST_ROWS, True, partition._FEWEST_ROWS[False])
