"""The metrics that are a plain norm after a linear map of the rows, which the host applies."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, serial_blas
from ..matrices import DeviceMatrix, HostMatrix, upload_matrix
from .metrics import METRICS, Metric, device_metric
from .space import Space

_CHUNK_VALUES = 2**18  # that are converted at a time


def fitted_parameters(metric: Any, given: dict[str, Any], rows: HostMatrix) -> dict[str, Any]:
    """The parameters, with those that the fitted rows set: or each chunk would have its own."""
    parameters = dict(given)
    if metric == "seuclidean" and "V" not in parameters:
        is_single = rows.dtype.name == "float32"  # streamed rows still have the user's type
        variances: Any = np.var(rows[:], 0, np.float32 if is_single else np.float64, ddof=1)
        parameters["V"] = np.where(variances > 0, variances, 1)  # 0 would give NaN
    if metric == "mahalanobis" and "VI" not in parameters:
        covariance = parameters.pop("V", None)
        covariance = np.cov(rows.T) if covariance is None else covariance
        parameters["VI"] = np.linalg.inv(np.atleast_2d(covariance))
    return parameters


def is_mapped(metric: Any, parameters: dict[str, Any]) -> bool:
    """Whether a metric is one of those here. Its parameters may still leave it to the host."""
    has_weights = metric in ("minkowski", "p") and parameters.get("w") is not None
    return has_weights or metric in ("seuclidean", "mahalanobis")


def fitted_space(
    device: Device, data: DeviceMatrix, name: Any, parameters: dict[str, Any]
) -> Space | None:
    """A metric's space for these rows, or None if only the host's functions can measure them."""
    if metric := device_metric(name, parameters):
        return Space(device, metric, data)
    if data.is_sparse or not is_mapped(name, parameters) or not device.has_float64:
        return None
    with serial_blas():
        metric, factors = _as_map(name, fitted_parameters(name, parameters, data.host))
    n_features = data.shape[1]
    shape = (n_features, n_features) if name == "mahalanobis" else (n_features,)
    if metric is None or factors.shape != shape or not np.isfinite(factors).all():
        return None
    mapped = _mapped(device, data, factors)
    is_finite = np.isfinite(mapped.magnitude)
    return _MappedSpace(device, metric, factors, data, mapped) if is_finite else None


class _MappedSpace(Space):
    """Mapped rows are float64, so that the map's rounding does not show in float32 distances."""

    def __init__(
        self,
        device: Device,
        metric: Metric,
        factors: NDArray[Any],
        fitted: DeviceMatrix,
        mapped: DeviceMatrix,
    ) -> None:
        super().__init__(device, metric, mapped)
        self._factors, self._fitted, self._mapped = factors, fitted, mapped

    def dense(self, data: DeviceMatrix) -> Array:
        is_fitted = data is self._fitted
        return super().dense(
            self._mapped if is_fitted else _mapped(self.device, data, self._factors)
        )


def _as_map(name: str, parameters: dict[str, Any]) -> tuple[Metric | None, NDArray[Any]]:
    """The norm, and a factor for each feature or a matrix with a row for each new feature."""
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        match name, sorted(parameters):
            case "seuclidean", ["V"]:
                return METRICS["l2"], np.asarray(parameters["V"], np.float64) ** -0.5
            case "mahalanobis", ["VI"]:
                form = np.asarray(parameters["VI"], np.float64)
                if form.ndim == 2 and len(form) == len(form.T):
                    return METRICS["l2"], np.linalg.cholesky(form / 2 + form.T / 2).T.copy()
            case "minkowski" | "p", ["p", "w"] | ["w"]:
                power, weights = parameters.get("p", 2), np.asarray(parameters["w"], np.float64)
                if 1 <= power < np.inf:
                    return device_metric(name, {"p": power}), np.sqrt(weights) ** (2 / power)
    return None, np.empty(0)


def _mapped(device: Device, data: DeviceMatrix, factors: NDArray[Any]) -> DeviceMatrix:
    """`einsum` gives a row the same bits in any batch, which BLAS does not."""
    mapped, step = np.empty(data.shape), max(_CHUNK_VALUES // data.shape[1], 1)
    subscripts = "ij,j->ij" if factors.ndim == 1 else "ij,kj->ik"
    for start in range(0, len(mapped), step):
        rows = data.host[start : start + step]
        rows = np.ascontiguousarray(rows.toarray() if data.is_sparse else rows, np.float64)
        np.einsum(subscripts, rows, factors, out=mapped[start : start + step])
    return upload_matrix(device, mapped)
