"""A user's rows, checked but still where the user holds them, to upload whole or in batches."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from .backend import Device, Origin, in_c_order, origin_of, select_device, to_host
from .matrices import DeviceMatrix, canonical_csr, check_sparse_structure, upload_matrix
from .mirror import Mirror
from .progress import count_steps

FLOATS = (np.float64, np.float32)
"""The types that are kept. Any other becomes the first."""

# A batch, a scaled copy, a sorted copy and a packed one.
_COPIES_OF_A_BATCH = 4
# The share of the free memory that a batch may take. The rest is for the fitted model's index.
_BATCH_SHARE = 0.5


class Source(NamedTuple):
    """A matrix of a known shape, whose values have not been read yet."""

    rows: Any  # a NumPy array of any layout and type, a canonical CSR matrix, or a device array
    dtype: np.dtype[Any]  # the type to compute in
    origin: Origin
    must_be_finite: bool
    estimator_name: str | None

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return int(self.rows.shape[0]), int(self.rows.shape[1])

    @property
    def is_sparse(self) -> bool:
        """Whether the rows are a CSR matrix."""
        return bool(sparse.issparse(self.rows))

    @property
    def size(self) -> int:
        """The number of stored values."""
        return int(self.rows.nnz) if self.is_sparse else self.shape[0] * self.shape[1]

    @property
    def n_bytes(self) -> int:
        """The size of all the rows on a device."""
        return self.size * (self.dtype.itemsize + 4 * self.is_sparse)

    def bytes_to_upload(self, device: Device) -> int:
        """What `upload` allocates: nothing if the device can read the rows where they are."""
        is_there = (self.origin.device_name or "cpu") == device.name
        is_ready = self.is_sparse or _type_name(self.rows.dtype) == _type_name(self.dtype)
        if isinstance(self.rows, np.ndarray):
            is_ready = self.rows.dtype == self.dtype and self.rows.flags.c_contiguous
        return 0 if is_there and is_ready else self.n_bytes

    def choose_device(self, request: Any, n_jobs: int | None, effort: int = 1) -> Device:
        """The device for `request`. `"auto"` follows rows that are on a device already.

        `effort` is about the work for each value, against that of k-means.
        """
        home, is_double = self.origin.device_name, self.dtype == np.float64
        size = self.size * effort
        return select_device(request, n_jobs, size=size, needs_float64=is_double, home=home)

    def upload(self, device: Device, part: slice | None = None) -> DeviceMatrix:
        """The rows, or a run of them, on the device."""
        rows = self.rows if part is None else self.rows[part]
        if self.origin.device_name == device.name:
            rows = Mirror(device, device.contiguous(self.origin.view(rows, device), self.dtype))
        elif not self.is_sparse:
            rows = in_c_order(np.asarray(to_host(rows)), self.dtype, device.n_jobs)
        matrix = upload_matrix(device, rows)
        if self.must_be_finite:
            check_finite(matrix, self.estimator_name)
        return matrix

    def parts(self, device: Device, row_bytes: int = 0) -> list[slice]:
        """Runs of rows that each fit the device, with `row_bytes` of results and work a row."""
        n_rows = self.shape[0]
        needed = (_COPIES_OF_A_BATCH * self.n_bytes + n_rows * row_bytes) / _BATCH_SHARE
        size = max(int(n_rows * device.share_that_fits(needed)), 1)
        return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]

    def batches(self, device: Device, row_bytes: int = 0) -> Iterator[tuple[slice, DeviceMatrix]]:
        """Each of `parts`, with its rows on the device."""
        parts = self.parts(device, row_bytes)
        for number, part in enumerate(parts):
            yield part, self.upload(device, part if len(parts) > 1 else None)
            count_steps(number + 1, len(parts))

    def map(
        self, device: Device, compute: Callable[[DeviceMatrix], Any], row_bytes: int = 0
    ) -> Any:
        """`compute` over all the batches, as the kind of array that the rows came in.

        It gives a row for each row: an array of the host or the device, a tuple of them, or a
        SciPy matrix, which stays one.
        """
        collected: list[Any] = []
        for part, batch in self.batches(device, row_bytes):
            result = compute(batch)
            is_tuple = isinstance(result, tuple)
            if sparse.issparse(result):
                collected.append(result)
            else:
                collected = [
                    self._collect(device, array, part, collected[number] if collected else None)
                    for number, array in enumerate(result if is_tuple else (result,))
                ]
            del batch, result  # or two batches would be on the device at once
        if sparse.issparse(collected[0]):
            return collected[0] if len(collected) == 1 else sparse.vstack(collected, "csr")
        delivered = tuple(self.origin.deliver(array, device) for array in collected)
        return delivered if is_tuple else delivered[0]

    def _collect(self, device: Device, array: Any, part: slice, whole: Any) -> Any:
        """Write a batch's result into `whole`, which is on the device only if the rows are."""
        if len(array) == self.shape[0]:
            return array
        if self.origin.device_name != device.name and not isinstance(array, np.ndarray):
            array = device.download(array)
        if whole is None:
            empty = np.empty if isinstance(array, np.ndarray) else device.empty
            whole = empty((self.shape[0], *array.shape[1:]), array.dtype)
        whole[part] = array
        return whole


def checked_source(
    X: Any,
    estimator: Any = None,
    *,
    reset: bool = True,
    finite: bool = True,
    dtype: Any = FLOATS,
    **checks: Any,
) -> Source:
    """Check the form of `X`, and its features against `estimator`'s, or record them if `reset`.

    A sparse `X` keeps its stored zeros. `dtype` and `checks` mean what they do to `check_array`.
    """
    origin, types = origin_of(X), list(dtype) if isinstance(dtype, list | tuple) else [dtype]
    if origin.device_name is None:
        X = origin.to_host(X)
    rows = X if origin.device_name or type(X) in (np.ndarray, np.memmap) else _frame_values(X)
    if rows is None or not _is_plain(rows, checks.get("ensure_min_samples", 1)):
        rows = _converted(to_host(X), estimator, reset, types, checks)
    elif estimator is not None:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    kept = [kind for kind in types if _type_name(rows.dtype) == _type_name(np.dtype(kind))]
    name = None if estimator is None else type(estimator).__name__
    return Source(rows, np.dtype((kept or types)[0]), origin, finite, name)


def check_finite(matrix: DeviceMatrix, estimator_name: str | None, input_name: str = "X") -> None:
    """Refuse NaN and infinity, in scikit-learn's words."""
    if not np.isfinite(matrix.magnitude):
        found = np.array([matrix.magnitude], matrix.dtype)
        assert_all_finite(found, estimator_name=estimator_name, input_name=input_name)
        raise ValueError(f"Input {input_name} contains NaN or infinity.")


@functools.lru_cache  # NumPy works a name out each time that it is asked
def _type_name(dtype: Any) -> str:
    """Such as "float32". PyTorch's types are not NumPy's, and bfloat16 is read as float32."""
    name = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    return "float32" if name == "bfloat16" else name


def _frame_values(X: Any) -> Any:
    """The values of a pandas frame of plain numbers, or None. `check_array` is slow to see it."""
    if type(X) is not getattr(sys.modules.get("pandas"), "DataFrame", None):
        return None
    kinds = set(X.dtypes.tolist())
    is_plain = all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in kinds)
    return X.to_numpy() if is_plain else None


def _is_plain(array: Any, least_rows: int) -> bool:
    """Whether an array needs nothing but a conversion, which can wait for its upload."""
    is_real = _type_name(array.dtype).startswith(("bool", "int", "uint", "float"))
    return is_real and array.ndim == 2 and array.shape[0] >= least_rows and array.shape[1] > 0


def _converted(X: Any, estimator: Any, reset: bool, types: Any, checks: dict[str, Any]) -> Any:
    if isinstance(X, np.ndarray) and not X.dtype.isnative:
        X = X.astype(X.dtype.newbyteorder("="))
    if isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "biuf":  # or the mask would be dropped
        X = np.ma.filled(X if X.dtype.kind == "f" else X.astype(np.float64), np.nan)
    kinds = getattr(X, "dtypes", None)  # a list for a polars frame, which check_array would widen
    if isinstance(kinds, list) and set(map(str, kinds)) == {"Float32"} and np.float32 in types:
        types = [np.float32]
    check_sparse_structure(X)
    checks = {"dtype": types, "accept_sparse": "csr", "ensure_all_finite": False} | checks
    try:
        if estimator is None:
            return canonical_csr(check_array(X, **checks))
        return canonical_csr(validate_data(estimator, X, reset=reset, **checks))
    except (TypeError, ValueError) as error:
        if text := _text_columns(X):
            raise ValueError(f"X must be numeric, but these columns are not: {text}.") from error
        raise


def _text_columns(X: Any) -> list[Any]:
    """The names of a data frame's columns that do not convert to numbers."""
    names = []
    for name in getattr(X, "columns", ()):
        try:
            np.asarray(X[name], dtype=np.float64)
        except (TypeError, ValueError):
            names.append(name)
    return names
