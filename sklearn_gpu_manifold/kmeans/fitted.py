"""Measures new rows against fitted centres."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device
from ..matrices import DeviceMatrix
from .assignment.routes import nearest_squares
from .centers import make_centers
from .distances import all_distances
from .measures import inertia
from .problem import Problem, pose
from .rows import Centers
from .scaling import scaled


class Fitted(NamedTuple):
    """Centres on the host. Each method takes a batch of rows that is on the device."""

    device: Device
    centers: NDArray[Any]
    spherical: bool

    def labels(self, data: DeviceMatrix) -> Array:
        """Each row's nearest centre."""
        problem, centers = self._pose(data)
        return problem.nearest(centers)

    def distances(self, data: DeviceMatrix) -> Array:
        """Each row's distance to each centre."""
        problem, centers = self._pose(data)
        distances = all_distances(problem.samples, centers, not self.spherical)
        factor = 0.5 if self.spherical else 1 / problem.scale
        return problem.fill_zero_rows(scaled(distances, factor), 1)

    def inertia(self, data: DeviceMatrix, weights: NDArray[np.float64] | None) -> float:
        """The rows' inertia, in the user's terms."""
        problem, centers = self._pose(data, weights)
        squared = nearest_squares(problem.samples, centers)
        return problem.in_user_terms(inertia(problem.samples, squared))

    def _pose(self, data: DeviceMatrix, weights: Any = None) -> tuple[Problem, Centers]:
        fitted = self.centers
        extremes = np.array([fitted.min(), fitted.max()] if fitted.size else [np.nan])
        if fitted.shape[1:] != data.shape[1:] or not np.isfinite(extremes).all():
            raise ValueError(f"cluster_centers_ must be finite rows of {data.shape[1]} values.")
        problem = pose(self.device, data, weights, self.spherical, extremes)
        values = self.device.upload(scaled(fitted.astype(data.dtype, copy=False), problem.scale))
        return problem, make_centers(problem.samples, values)
