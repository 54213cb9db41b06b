import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_gpu_manifold.embedding.placement import (
    pin_training_rows,
    start_among_neighbors,
    training_rows,
)

EMBEDDING = np.float32([[0, 0], [50, 50], [50, 51], [51, 50], [7, 7], [7, 7], [7, 7], [np.nan] * 2])


def test_a_start_is_in_the_heaviest_cluster_and_not_between(device):
    indices = device.upload(np.int32([[0, 1, 2, 3], [0, 1, 2, 7], [0, 1, 2, 3]]))
    weights = device.upload(np.float32([[1, 0.9, 0.9, 0.9], [1, 0.1, 0.1, 0], [0, 0, 0, 0]]))
    starts = start_among_neighbors(device, indices, weights, device.upload(EMBEDDING))
    assert_allclose(device.download(starts), [[50.25, 50.25], [0, 0], [np.nan] * 2], atol=0.05)


def test_rounded_training_rows_are_pinned(device):
    indices = device.upload(np.int32([[1, 2, 3], [2, 1, 3], [1, 2, 3], [4, 5, 6], [1, 2, 3]]))
    distances = np.float32([[0, 0, 0], [1e-5, 1, 2], [0.5, 1, 2], [1e-7] * 3, [1, 2, np.inf]])
    lists, embedding = (indices, device.upload(distances)), device.upload(EMBEDDING)
    assert_array_equal(device.download(training_rows(device, *lists)), [1, 2, -1, -1, -1])
    places = device.full((5, 2), -1, np.float32)
    pin_training_rows(device, *lists, embedding, places)
    assert_array_equal(device.download(places), [[50, 50], [50, 51], [-1, -1], [7, 7], [-1, -1]])
