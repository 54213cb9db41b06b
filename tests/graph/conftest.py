import numpy as np
import pytest
from scipy import sparse

from sklearn_gpu_manifold.backend import Device


@pytest.fixture(params=["as a CPU", "as a GPU"])
def either_route(request, monkeypatch):
    """Makes any device take the routes that suit each kind of hardware."""
    monkeypatch.setattr(Device, "is_wide", request.param == "as a GPU")


@pytest.fixture
def ragged():
    """Makes CSR matrices with unsorted rows, empty rows, stored zeros and a hub column."""

    def make(n_rows, n_columns, longest, dtype=np.float32):
        rng = np.random.default_rng(0)
        share = np.r_[n_columns, np.ones(n_columns - 1)]
        lengths = np.r_[rng.integers(0, min(longest, 20) + 1, n_rows - 1), longest]
        rows = [rng.choice(n_columns, n, replace=False, p=share / share.sum()) for n in lengths]
        data = rng.random(lengths.sum()) * (rng.random(lengths.sum()) > 0.1)
        arrays = data.astype(dtype), np.concatenate(rows), np.r_[0, np.cumsum(lengths)]
        return sparse.csr_matrix(arrays, shape=(n_rows, n_columns))

    return make
