"""A user's matrix on a device, dense or sparse, with the one pass that checks its values."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .backend import (
    Array,
    Device,
    Team,
    as_element,
    atomic_max,
    float_bits,
    kernel,
    team_lane,
    team_max,
    team_share,
)
from .mirror import Mirror

HostMatrix: TypeAlias = Any
"""A two-dimensional NumPy array, a `Mirror` of one, or a SciPy CSR matrix or array."""

MOST_ROWS = 2**31 - 2**10
"""Row and column numbers are int32, with room for padding. Offsets into a matrix are int64."""

_VALUES_PER_TEAM = 4096


class Csr(NamedTuple):
    """A compressed sparse row matrix on a device. Kernels take it whole."""

    indptr: Array  # int64
    indices: Array  # int32
    data: Array
    n_rows: int
    n_columns: int


class DeviceMatrix(NamedTuple):
    """A checked input."""

    host: HostMatrix
    values: Array | Csr
    magnitude: float  # the largest absolute value: infinity or NaN if there is one

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.host.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 or float64."""
        return self.host.dtype

    @property
    def is_sparse(self) -> bool:
        """Whether `values` is a `Csr`."""
        return isinstance(self.values, Csr)

    def take(self, device: Device, rows: slice | NDArray[Any]) -> DeviceMatrix:
        """Some of the rows. Those that came on a device stay there."""
        host = self.host
        return upload_matrix(device, host.take(rows) if isinstance(host, Mirror) else host[rows])


def upload_matrix(device: Device, matrix: HostMatrix) -> DeviceMatrix:
    """Put a float32 or float64 matrix on the device. A sparse one must have a valid structure."""
    if max(matrix.shape) > MOST_ROWS:
        raise ValueError(f"The shape {matrix.shape} is past the limit of {MOST_ROWS:,} a side.")
    if sparse.issparse(matrix):
        values = upload_csr(device, matrix)
        return DeviceMatrix(matrix, values, largest_magnitude(device, values.data))
    if isinstance(matrix, Mirror) and matrix.device.name == device.name:
        values = matrix.values
    else:
        values = device.upload(np.asarray(matrix))
    return DeviceMatrix(matrix, values, largest_magnitude(device, values))


def check_row_pointers(matrix: Any) -> None:
    """Raise `ValueError` unless every row pointer is in range."""
    indptr, indices = matrix.indptr, matrix.indices
    if len(indptr) != matrix.shape[0] + 1 or indptr[0] != 0 or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("The sparse matrix is malformed: indptr must rise from 0, one step a row.")
    if indptr[-1] > min(len(indices), len(matrix.data)):
        raise ValueError("The sparse matrix is malformed: indptr points past indices or data.")


def check_csr_structure(matrix: Any) -> None:
    """Raise `ValueError` unless every row pointer and column index is in range."""
    check_row_pointers(matrix)
    used = matrix.indices[: matrix.indptr[-1]]
    if used.size and not 0 <= used.min() <= used.max() < matrix.shape[1]:
        raise ValueError("The sparse matrix is malformed: a column index is out of range.")


def check_sparse_structure(matrix: Any) -> None:
    """Refuse indices out of range in any input, before SciPy converts it and trusts them."""
    if not sparse.issparse(matrix) or matrix.ndim != 2:
        return
    try:
        if matrix.format == "csc":
            matrix = matrix.T
        elif matrix.format == "coo":
            sparse.coo_array((matrix.data, matrix.coords), matrix.shape)  # this checks them
        elif matrix.format == "bsr":
            blocks = np.empty(len(matrix.data), bool), matrix.indices, matrix.indptr
            matrix = sparse.csr_array(blocks, np.floor_divide(matrix.shape, matrix.blocksize))
        elif matrix.format == "lil":
            if list(map(len, matrix.rows)) != list(map(len, matrix.data)):
                raise ValueError("rows and data differ in length")
            matrix = matrix.tocsr()
    except ValueError as error:
        raise ValueError(f"The sparse matrix is malformed: {error}.") from error
    if matrix.format == "csr":
        check_csr_structure(matrix)


def canonical_csr(matrix: HostMatrix) -> HostMatrix:
    """A CSR matrix with sorted indices and no repeats, copied if need be. Dense rows pass."""
    if not sparse.issparse(matrix):
        return matrix
    # A matrix remembers that it was canonical, even once its indices have been changed in place.
    afresh = sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    if not afresh.has_canonical_format:
        matrix = type(matrix)(afresh, copy=True)
        matrix.sum_duplicates()
    return matrix


def upload_csr(device: Device, matrix: Any) -> Csr:
    """Put a SciPy CSR matrix on the device, with its entries as they are stored."""
    n_stored = matrix.indptr[-1]
    return Csr(
        device.upload(matrix.indptr.astype(np.int64, copy=False)),
        device.upload(matrix.indices[:n_stored].astype(np.int32, copy=False)),
        device.upload(matrix.data[:n_stored]),
        *map(int, matrix.shape),
    )


def download_csr(device: Device, matrix: Csr) -> sparse.csr_matrix:
    """Bring a CSR matrix to the host, with its entries as they are stored."""
    arrays = (matrix.data, matrix.indices, matrix.indptr)
    return sparse.csr_matrix(
        tuple(map(device.download, arrays)), shape=(matrix.n_rows, matrix.n_columns)
    )


def largest_magnitude(device: Device, values: Array) -> float:
    """The largest absolute value in a float array, or NaN if it holds one."""
    bits = device.zeros(1, f"int{8 * values.dtype.itemsize}")
    n_teams = -(-values.size // _VALUES_PER_TEAM)
    unsigned = np.iinfo(bits.dtype).max
    device.for_each_team(_largest_bits, n_teams, values, values.size, unsigned, bits, width=32)
    found: NDArray[Any] = device.download(bits).view(values.dtype)
    return float(found[0])


@kernel
def _largest_bits(
    team: Team, block: int, values: Array, size: int, unsigned: int, largest: Array
) -> None:
    """A team owns a block of values. As integers, NaN's bits are above infinity's."""
    start = block * _VALUES_PER_TEAM
    bits = as_element(largest, 0)
    for index in team_share(team, start, min(start + _VALUES_PER_TEAM, size)):
        bits = max(bits, as_element(largest, float_bits(values[index]) & unsigned))
    bits = team_max(team, bits)
    if team_lane(team) == 0:
        atomic_max(largest, 0, bits)
