"""Connected components, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse import csgraph

from sklearn_gpu_manifold.graph import connected_components
from sklearn_gpu_manifold.matrices import upload_csr

SIZE = 50_000
rng = np.random.default_rng(0)
shuffled, vertices = rng.permutation(SIZE), np.arange(SIZE)
EDGES = {
    "none": np.empty((2, 0), int),
    "near the threshold": rng.integers(SIZE, size=(2, SIZE // 2)),
    "dense": rng.integers(SIZE, size=(2, SIZE * 3)),
    "ordered path": (vertices[:-1], vertices[1:]),
    "shuffled path": (shuffled[:-1], shuffled[1:]),
    "hubs": (vertices, SIZE - 1 - vertices % 2),
}


@pytest.mark.parametrize("kind", EDGES)
def test_components(device, kind):
    rows, columns = EDGES[kind]
    host = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (SIZE, SIZE))
    labels, n_components = connected_components(device, upload_csr(device, host))
    expected_count, expected = csgraph.connected_components(host, directed=False)
    assert n_components == expected_count
    assert_array_equal(device.download(labels), expected)
