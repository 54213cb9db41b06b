"""The event-driven product: a CSR matrix times a vector that only says which inputs are active."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ..backend import Array, Device, Scalar, as_element, device_function, select_device
from ..matrices import MOST_ROWS, Csr, check_csr_structure, check_row_pointers, upload_csr
from .segments import segment_sum, sum_terms
from .structure import transposed


class _ActiveWeights(NamedTuple):
    matrix: Csr
    active: Array

    @device_function
    def segment_term(self, entry: int) -> Scalar:
        weight = self.matrix.data[entry]
        is_active = self.active[self.matrix.indices[entry]] != 0
        return weight if is_active else as_element(self.matrix.data, 0)


class _ActiveEdges(NamedTuple):
    indices: Array
    active: Array

    @device_function
    def segment_term(self, entry: int) -> Scalar:
        return np.int64(self.active[self.indices[entry]] != 0)


def event_product(device: Device, matrix: Csr, active: Array, *, count: bool = False) -> Array:
    """Each row's total weight in the columns where `active` is not zero, all on the device.

    With `count`, the int64 number of those entries instead, and `matrix.data` is not read.
    """
    if count:
        return sum_terms(
            device, matrix.indptr, _ActiveEdges(matrix.indices, active), np.dtype(np.int64)
        )
    return sum_terms(device, matrix.indptr, _ActiveWeights(matrix, active), matrix.data.dtype)


def event_matvec(
    A: Any,
    events: ArrayLike,
    *,
    weight: float | None = None,
    transpose: bool = False,
    device: Any = "auto",
) -> NDArray[Any]:
    """Add up the weights of a sparse matrix's active columns, or of its active rows.

    Parameters
    ----------
    A : sparse matrix or array of shape (n_rows, n_columns)
        The weights. Formats other than CSR are converted.
    events : array-like of shape (n_columns,), or (n_rows,) with `transpose`
        Booleans or numbers. Any value but zero means active; its size plays no part.
    weight : float, default=None
        One weight for every stored entry, in place of `A.data`.
    transpose : bool, default=False
        Whether to add up the active rows. The entries of the other rows are then never read.
    device : str, dpctl.SyclDevice or dpctl.SyclQueue, default="auto"
        Where to compute. The same call on the same device always gives the same bits.

    Returns
    -------
    ndarray of shape (n_rows,), or (n_columns,) with `transpose`
        `A @ (events != 0)` or `A.T @ (events != 0)`. It is float32 or float64 as `A` is. For an
        integer or boolean `A` it is int64, or float64 if `weight` is a float.

    Examples
    --------
    >>> from scipy.sparse import csr_array
    >>> from sklearn_gpu_manifold.graph import event_matvec
    >>> A = csr_array([[1.0, 0.0, 2.0], [0.0, 3.0, 4.0]])
    >>> event_matvec(A, [True, False, True])
    array([3., 4.])
    >>> event_matvec(A, [0.0, 0.7], weight=0.5, transpose=True)
    array([0. , 0.5, 0.5])
    """
    if weight is not None and not isinstance(weight, Real):
        raise TypeError(f"weight must be a real number or None. Got {weight!r}.")
    A = _as_csr(A)
    active = _as_flags(events, A.shape[0 if transpose else 1])
    if transpose:
        A = _active_rows(A, active)
    check_csr_structure(A)
    dtype = A.dtype.newbyteorder("=") if A.dtype.kind == "f" else np.dtype(np.int64)
    count = weight is not None
    chosen = select_device(device, size=A.nnz, needs_float64=dtype == np.float64 and not count)
    with chosen.activate():
        data = np.zeros(A.data.size, np.uint8) if count else A.data.astype(dtype, copy=False)
        matrix = upload_csr(chosen, _with_data(A, data))
        if transpose:
            totals = _column_totals(chosen, matrix, count)
        else:
            totals = event_product(chosen, matrix, chosen.upload(active), count=count)
        result = chosen.download(totals)
    if weight is None:
        return result
    result = np.multiply(
        result, weight, out=np.zeros(result.size, np.result_type(result, weight)), where=result != 0
    )
    return result.astype(dtype) if dtype.kind == "f" else result


def _column_totals(device: Device, matrix: Csr, count: bool) -> Array:
    columns = transposed(device, matrix)
    if count:
        return columns.indptr[1:] - columns.indptr[:-1]
    return segment_sum(device, columns.indptr, columns.data)


def _as_csr(A: Any) -> Any:
    if not sparse.issparse(A) or A.ndim != 2:
        raise TypeError(f"A must be a two-dimensional SciPy sparse matrix. Got {type(A).__name__}.")
    if A.dtype.kind not in "biuf" or A.dtype.itemsize > 8:
        raise TypeError(f"A must hold booleans, integers, float32 or float64. Got {A.dtype}.")
    if max(A.shape) > MOST_ROWS:
        raise ValueError(f"The shape {A.shape} is past the limit of {MOST_ROWS:,} a side.")
    if A.format == "csc":
        check_csr_structure(A.T)
    return A.tocsr()


def _as_flags(events: ArrayLike, size: int) -> NDArray[np.bool_]:
    values = np.asarray(events)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"events must be booleans or real numbers. Got {values.dtype}.")
    if values.shape != (size,):
        raise ValueError(f"events must have the shape ({size},). Got {values.shape}.")
    return values != 0


def _active_rows(A: Any, active: NDArray[np.bool_]) -> Any:
    check_row_pointers(A)
    return A[np.flatnonzero(active)]


def _with_data(A: Any, data: NDArray[Any]) -> Any:
    return A if data is A.data else type(A)((data, A.indices, A.indptr), shape=A.shape)
