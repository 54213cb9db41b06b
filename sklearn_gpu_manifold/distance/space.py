"""A metric fitted to one data set: how its rows are prepared, and how distances come back."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from ..backend import Array, Device, Scalar, device_function, kernel
from ..matrices import DeviceMatrix
from .euclidean import LARGEST_SAFE, SAMPLED_ROWS, median_row, safe_scale
from .metrics import Metric
from .screen import Frame, choose_frame, frame_about
from .transforms import transform_dense, transform_sparse

# New rows may be this large, once scaled, before a float32 sum of squares could overflow.
_LARGEST_NEW_VALUE = 2.0**54
# Typical rows must differ by this much, once scaled, for their squares to keep every digit.
_LEAST_SPREAD = {"float32": 2.0**-36, "float64": 2.0**-450}
_LARGEST_ROOT_BITS = 80  # of features ** (1 / p), which multiplies a Minkowski distance


class Conversion(NamedTuple):
    """Between reduced distances and the user's. Its floats have the distances' type."""

    factor: Any
    root: bool
    arc: bool
    unscale: Any
    degree: int
    farthest: Any  # the largest finite number, which stands for infinity during a search

    @device_function
    def to_distance(self, reduced: Scalar) -> Scalar:
        distance = math.sqrt(reduced * self.factor) if self.root else reduced * self.factor
        if self.arc:
            distance = np.float32(2) * math.asin(min(distance, np.float32(1)))
        for _ in range(self.degree):
            distance *= self.unscale
        return distance if reduced < self.farthest else np.float32(np.inf)

    @device_function
    def to_reduced(self, distance: Scalar) -> Scalar:
        for _ in range(self.degree):
            distance /= self.unscale
        if self.arc:
            distance = math.sin(min(distance, np.float32(math.pi)) * np.float32(0.5))
        return min((distance * distance if self.root else distance) / self.factor, self.farthest)


def plain_conversion(dtype: np.dtype[Any]) -> Conversion:
    """The conversion for distances that are not reduced."""
    return Conversion(dtype.type(1), False, False, dtype.type(1), 0, np.finfo(dtype).max)


def convert(device: Device, conversion: Conversion, values: Array, *, reduce: bool) -> Array:
    """A new array of distances from reduced ones, or the other way round."""
    converted = device.empty(values.shape, values.dtype)
    device.for_each(_convert, values.size, conversion, reduce, values, converted)
    return converted


class Space:
    """Prepares a fitted data set's rows, and new rows, in the same way."""

    def __init__(self, device: Device, metric: Metric, fitted: DeviceMatrix) -> None:
        if metric.transform == "sphere" and fitted.shape[1] != 2:
            raise ValueError(
                "The haversine metric needs 2 features, latitude and longitude in radians. "
                f"Got {fitted.shape[1]}."
            )
        if math.log2(fitted.shape[1]) / metric.power > _LARGEST_ROOT_BITS:
            raise ValueError(
                f"p={metric.power} is too small for {fitted.shape[1]} features: Minkowski "
                "distances would overflow."
            )
        self.device = device
        self.metric = metric
        self.dtype = fitted.dtype
        self.n_features = fitted.shape[1]
        self.measure = metric.measure(self.dtype.type(metric.power))
        self._scale = safe_scale(fitted.magnitude) if metric.degree else 1.0
        self.is_screenable = metric.is_euclidean
        self._median = _sampled_median(fitted) if metric.degree == 2 else None
        if self._median:
            self._fit_range(fitted, self._median[1])
        self._scale = min(self._scale, 2.0 ** (np.finfo(self.dtype).maxexp - 2))
        self.conversion = plain_conversion(self.dtype)._replace(
            factor=self.dtype.type(metric.factor),
            root=metric.root,
            arc=metric.arc,
            unscale=self.dtype.type(1 / self._scale),
            degree=metric.degree // (1 + metric.root),
        )

    def dense(self, data: DeviceMatrix) -> Array:
        """The rows, between which `measure` gives reduced distances, as a device array."""
        values = self.device.upload(data.host.toarray()) if data.is_sparse else data.values
        values = self._checked_and_scaled(values, data.magnitude)
        transform = self.metric.transform
        return transform_dense(self.device, values, transform) if transform else values

    def sparse(self, data: DeviceMatrix) -> tuple[Any, NDArray[Any]]:
        """The same as a host CSR matrix, with the value of each row's unstored features."""
        from_user = data.host if data.is_sparse else csr_matrix(data.host)
        matrix = self._checked_and_scaled(from_user, data.magnitude)
        if self.metric.transform:
            return transform_sparse(matrix, self.metric.transform)
        return matrix, np.zeros(data.shape[0], self.dtype)

    def frame(self, values: Array) -> Frame:
        """The frame in which to screen the fitted rows, which `dense` has made `values`."""
        if self._median is None:
            return choose_frame(self.device, values)
        origin, spread = self._median  # which saves a download
        origin = origin.astype(self.dtype) * self.dtype.type(self._scale)
        return frame_about(self.device, origin, spread * self._scale)

    def _fit_range(self, fitted: DeviceMatrix, spread: float) -> None:
        """Keep the squares of typical differences from vanishing beside a few huge values."""
        if spread == 0 or spread * self._scale >= _LEAST_SPREAD["float32"]:
            return
        self._scale = LARGEST_SAFE * 2.0 ** -max(math.frexp(fitted.magnitude)[1], -900)
        self.is_screenable = spread * self._scale >= _LEAST_SPREAD["float32"]  # bounds are float32
        if spread * self._scale < _LEAST_SPREAD[self.dtype.name]:
            raise ValueError(
                f"X holds a value of {fitted.magnitude:.3g}, while typical rows differ by "
                f"{spread:.3g}. {self.dtype} cannot hold both squared distances: remove such "
                f"values{', or convert X to float64' if self.dtype == np.float32 else ''}."
            )

    def _checked_and_scaled(self, values: Any, magnitude: float) -> Any:
        if self.metric.transform == "root unit" and float(values.min()) < 0:
            raise ValueError("Negative values in data: the hellinger metric needs none.")
        if math.isnan(magnitude):  # no index can order it
            raise ValueError("Rows that hold NaN have no distances.")
        largest = _LARGEST_NEW_VALUE if self.metric.degree else float(np.finfo(self.dtype).max)
        if magnitude * self._scale > largest:
            raise ValueError(
                f"X holds values up to {magnitude:.3g}, too far beyond the fitted data to measure."
            )
        if self._scale != 1:
            values = values * self.dtype.type(self._scale)
        return values if values.dtype == self.dtype else values.astype(self.dtype)


def _sampled_median(fitted: DeviceMatrix) -> tuple[NDArray[Any], float]:
    """`median_row` of a few rows. Of sparse rows it takes only the features that they store."""
    sample = fitted.host[:: -(-fitted.shape[0] // SAMPLED_ROWS)]
    if fitted.is_sparse:
        sample = sample[:, np.unique(sample.indices)].toarray()
    return median_row(sample)


@kernel
def _convert(index: int, conversion: Conversion, reduce: int, values: Array, out: Array) -> None:
    """An item converts one value."""
    value = values[index]
    out[index] = conversion.to_reduced(value) if reduce else conversion.to_distance(value)
