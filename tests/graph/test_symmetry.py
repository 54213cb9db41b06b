"""Transposes, row sorts and symmetrisation, against SciPy and dense arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_gpu_manifold.graph import (
    FuzzyUnion,
    ScaledSum,
    from_neighbors,
    sort_rows,
    symmetrize,
    transposed,
)
from sklearn_gpu_manifold.matrices import download_csr, upload_csr

RULES = [
    (FuzzyUnion(1.0), lambda a, b: a + b - a * b),
    (FuzzyUnion(0.25), lambda a, b: 0.25 * (a + b - a * b) + 0.75 * a * b),
    (FuzzyUnion(0.0), lambda a, b: a * b),
    (ScaledSum(0.1), lambda a, b: 0.1 * (a + b)),
]


def assert_same_entries(actual, expected):
    assert actual.shape == expected.shape
    for name in ("indptr", "indices", "data"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize(
    "shape", [(1, 1, 0), (1, 1, 1), (3, 40, 9), (500, 33, 33), (400, 700, 300)]
)
def test_rearrangements(device, either_route, ragged, shape):
    host = ragged(*shape)
    matrix = upload_csr(device, host)
    assert_same_entries(download_csr(device, transposed(device, matrix)), host.T.tocsr())
    assert_same_entries(download_csr(device, sort_rows(device, matrix)), host.sorted_indices())


def test_repeated_columns_keep_their_order(device):
    host = sparse.csr_matrix((np.arange(5, dtype="f4"), [2, 0, 2, 0, 2], [0, 5]), shape=(1, 3))
    result = download_csr(device, sort_rows(device, upload_csr(device, host)))
    assert_array_equal(result.data, [1, 3, 0, 2, 4])


@pytest.mark.parametrize(("rule", "formula"), RULES)
@pytest.mark.parametrize(("size", "longest"), [(1, 0), (2, 2), (129, 20), (600, 300)])
def test_symmetrize(device, either_route, ragged, rule, formula, size, longest):
    host = ragged(size, size, longest)
    result = download_csr(device, symmetrize(device, upload_csr(device, host), rule))
    dense = host.toarray().astype(float)
    expected = sparse.csr_matrix(formula(dense, dense.T))
    assert_array_equal(result.indptr, expected.indptr)
    assert_array_equal(result.indices, expected.indices)
    assert_allclose(result.data, expected.data, rtol=1e-6)
    assert (result != result.T).nnz == 0


def test_neighbor_lists_in_float64(device):
    indices = device.upload(np.array([[0, 2], [1, 0], [2, 0]], np.int32))
    weights = device.upload(np.array([[0, 0.5], [0, 0.3], [0, 0.2]]))
    graph = symmetrize(device, from_neighbors(device, indices, weights), ScaledSum(0.1))
    result = download_csr(device, graph)
    assert result.nnz == 4
    assert_allclose(result.toarray(), [[0, 0.03, 0.07], [0.03, 0, 0], [0.07, 0, 0]], rtol=1e-15)
