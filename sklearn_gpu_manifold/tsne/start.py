"""The layout that descent starts from."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from ..backend import Device
from ..base import draw_seed
from ..embedding.starts import pca_start
from ..matrices import DeviceMatrix

_SPREAD = 1e-4  # so small that every point at first sees every other as a neighbour
_FARTHEST = 1e15  # keeps squared distances, and sums over all points, within float32
_NEAR_CONSTANT = 1e-12  # of a column's first value
_ROWS_TRIED_FIRST = 256
# An axis along which the data does not vary gets this share of the spread, or it would stay flat.
_FLAT_AXIS_SHARE = 0.01


def checked_points(points: Any, name: str, shape: tuple[int, int]) -> NDArray[np.float32]:
    """A float32 copy of places that the user gave as `name`, once they are known to be usable."""
    start = check_array(points, input_name=name, dtype=[np.float64, np.float32])
    if start.shape != shape:
        raise ValueError(
            f"{name} must have the shape (n_samples, n_components) = {shape}. Got {start.shape}."
        )
    if np.abs(start).max() > _FARTHEST:
        raise ValueError(f"{name} must lie within ±{_FARTHEST:g}. Scale it down.")
    return start.astype(np.float32)


def starting_points(
    device: Device, init: Any, data: DeviceMatrix, n_components: int, random: np.random.RandomState
) -> NDArray[np.float32]:
    """The start for `"pca"`, `"random"` or an array."""
    n_rows = data.shape[0]
    if not isinstance(init, str):
        return checked_points(init, "init", (n_rows, n_components))
    if init == "pca":
        start = device.download(pca_start(device, data, n_components, draw_seed(random)))
        flat = [axis for axis in range(n_components) if not start[:, axis].any()]
        if 0 not in flat and not _is_near_constant(data):
            start = start * np.float32(_SPREAD)
            start[:, flat] = _FLAT_AXIS_SHARE * _SPREAD * random.randn(n_rows, len(flat))
            return start
        warnings.warn(
            "The rows are constant, or nearly so. PCA initialization is not meaningful, so the "
            "start is random.",
            RuntimeWarning,
            stacklevel=2,
        )
    return _SPREAD * random.standard_normal((n_rows, n_components)).astype(np.float32)


def _is_near_constant(data: DeviceMatrix) -> bool:
    return not data.is_sparse and all(
        (np.ptp(rows, axis=0) <= _NEAR_CONSTANT * np.abs(rows[0])).all()
        for rows in (data.host[:_ROWS_TRIED_FIRST], data.host)
    )
