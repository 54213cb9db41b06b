import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sklearn_gpu_manifold.embedding.duplicates import first_copies, representatives
from sklearn_gpu_manifold.matrices import upload_matrix


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_first_copies_are_numpys(device, form):
    X = np.random.default_rng(0).integers(-1, 2, (3000, 7)).astype(np.float32)
    _, first, inverse = np.unique(X, axis=0, return_index=True, return_inverse=True)
    X[::2] = np.where(X[::2] == 0, np.float32(-0.0), X[::2])
    matrix = form(X)
    assert_array_equal(first_copies(device, upload_matrix(device, matrix)), first[inverse.ravel()])


def test_groups_that_the_lists_leave_apart_are_joined(device):
    X = np.float32([[1], [5], [5], [5], [5], [2], [3]])
    indices = device.upload(np.int32([[0, 5], [1, 2], [2, 1], [3, 4], [4, 3], [5, 6], [6, 5]]))
    distances = np.float32([[0, 1]] + [[0, 0]] * 6)  # the metric makes rows 5 and 6 one point
    data, zeros = upload_matrix(device, X), device.upload(distances)
    assert_array_equal(representatives(device, data, indices, zeros), [0, 1, 1, 1, 1, 5, 5])
    assert_array_equal(representatives(device, None, indices, zeros), [0, 1, 1, 3, 3, 5, 5])
    assert representatives(device, data, indices, device.upload(distances + 1)) is None


def test_chains_of_zero_distances_are_one_group(device):
    others = np.random.default_rng(0).permutation(2000)
    indices = np.column_stack([np.arange(2000), others]).astype(np.int32)
    links = sparse.coo_array((np.ones(2000), tuple(indices.T)))
    labels = sparse.csgraph.connected_components(links, directed=False)[1]
    found = representatives(device, None, device.upload(indices), device.zeros((2000, 2), "f"))
    assert_array_equal(found, np.unique(labels, return_index=True)[1][labels])
