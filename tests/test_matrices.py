import numpy as np
import pytest
from scipy import sparse

from sklearn_gpu_manifold.matrices import check_csr_structure, download_csr, upload_matrix


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [-7.5, np.inf, -np.inf, np.nan, -np.nan])
def test_magnitude_finds_the_last_value(device, dtype, value):
    X = np.random.default_rng(0).random((5000, 3)).astype(dtype)
    X[-1, -1] = value
    np.testing.assert_equal(upload_matrix(device, X).magnitude, abs(value))


def test_sparse_round_trip(device):
    X = sparse.random(50, 20, 0.1, "csr", random_state=0)
    uploaded = upload_matrix(device, X)
    assert uploaded.magnitude == X.max()
    assert (download_csr(device, uploaded.values) != X).nnz == 0


@pytest.mark.parametrize(
    ("part", "index", "value"),
    [("indices", 0, 9), ("indices", 1, -1), ("indptr", 1, 3), ("indptr", 3, 9)],
)
def test_malformed_structure_is_refused(part, index, value):
    X = sparse.identity(3, format="csr")
    getattr(X, part)[index] = value
    with pytest.raises(ValueError, match="malformed"):
        check_csr_structure(X)
