"""The input as the stages see it: always Euclidean, and safe to square."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device
from ..backend.tile import COLUMN_GRANULE
from ..distance.euclidean import safe_scale
from ..inputs import Source
from ..matrices import DeviceMatrix
from .assignment.bounds import MOST_GROUPS
from .assignment.routes import nearest_centers
from .centers import copy_rows
from .iterations.loop import Clustering, Series, lloyd
from .measures import mean_variance
from .rows import Centers
from .samples import Samples, Whole, prepare, round_up
from .scaling import scaled, unit_rows
from .seeding.picks import plus_plus_series, random_series

_ROW_BYTES = 48  # a row's weight, label, upper bound, place in the queue and distance
_CENTER_VALUE_BYTES = 48  # the start, the centre, its packed copy and its sum


class Problem(NamedTuple):
    """Rows that are all on one device. `ChunkedProblem` does the same for rows that are not."""

    samples: Samples
    spherical: bool
    scale: float  # what the values were multiplied by
    zero_rows: NDArray[np.intp]  # if spherical, the rows without a direction
    zero_weight: float  # their weight, which `samples` leaves out

    @property
    def device(self) -> Device:
        """Where the centres are."""
        return self.samples.device

    @property
    def has_weight(self) -> bool:
        """Whether any row can move a centre."""
        return self.samples.least_weight > 0

    def mean_variance(self) -> float:
        """The mean of the features' variances, without weights."""
        return mean_variance(self.samples)

    def seeds(
        self, init: str, n_clusters: int, n_runs: int, rng: np.random.RandomState
    ) -> Iterator[Array]:
        """The first centres of each run, by the method's name. It does nothing until asked."""
        pick = plus_plus_series if init == "k-means++" else random_series
        for rows in pick(self.samples, n_clusters, n_runs, rng):
            yield copy_rows(self.samples, rows)

    def run(
        self, start: Array, max_iter: int, tolerance: float, verbose: bool, series: Series
    ) -> Clustering:
        """Lloyd's iterations from `start`."""
        options = {"spherical": self.spherical, "verbose": verbose}
        run = lloyd(self.samples, start, max_iter, tolerance, **options, series=series)
        self.fill_zero_rows(run.labels, 0)
        return run

    def nearest(self, centers: Centers) -> Array:
        """Each row's label among these centres."""
        return self.fill_zero_rows(nearest_centers(self.samples, centers), 0)

    def labels(self, run: Clustering) -> Any:
        """A run's labels, on the host."""
        return self.device.download(run.labels)

    def paired_labels(self, run: Clustering, other: Clustering) -> tuple[Any, Any]:
        """Two host vectors that hold each pair of labels that a row has in the two runs."""
        return self.labels(run), self.labels(other)

    def in_user_terms(self, inertia: float) -> float:
        """The input's inertia, from that of `samples`."""
        if self.spherical:  # between unit vectors, 1 - cosine is half the square
            return inertia / 2 + self.zero_weight
        return inertia / self.scale / self.scale

    def fill_zero_rows(self, by_row: Array, value: int) -> Array:
        """Write the results of the rows that have no direction into `by_row`, and return it."""
        if self.zero_rows.size:
            by_row[self.device.upload(self.zero_rows)] = value
        return by_row


def pose(
    device: Device,
    data: DeviceMatrix,
    weights: NDArray[np.float64] | None,
    spherical: bool,
    centers: NDArray[Any] | None = None,
    whole: Whole | None = None,
) -> Problem:
    """Prepare rows, so that they can be measured against host values like those of `centers`."""
    if not spherical:
        reach = 0.0 if centers is None else float(max(centers.max(), -centers.min()))
        scale = safe_scale(max(data.magnitude, reach))
        values, magnitude = scaled(data.values, scale), data.magnitude * scale
        samples = prepare(device, values, magnitude, weights, whole)
        return Problem(samples, False, scale, np.empty(0, np.intp), 0.0)
    values, zero_rows = unit_rows(device, data.values)
    weights, zero_weight = without_rows(weights, data.shape[0], zero_rows)
    return Problem(prepare(device, values, 1.0, weights, whole), True, 1.0, zero_rows, zero_weight)


def without_rows(
    weights: NDArray[np.float64] | None, n_rows: int, listed: NDArray[np.intp]
) -> tuple[NDArray[np.float64] | None, float]:
    """The weights with those of the listed rows set to zero, and how much that took off."""
    if not listed.size:
        return weights, 0.0
    weights = np.ones(n_rows) if weights is None else weights.copy()
    removed, weights[listed] = float(weights[listed].sum()), 0
    return weights, removed


def bytes_for_rows(device: Device, source: Source, n_clusters: int, spherical: bool) -> int:
    """About the most memory that a fit takes for these rows, if they are all on the device."""
    n_rows, n_features = source.shape
    depth = round_up(n_features, device.tile.depth_granule)
    packed = 0 if source.is_sparse else depth * device.tile.value_bits // 8
    bounds = 4 * min(-(-n_clusters // COLUMN_GRANULE), MOST_GROUPS)
    values = source.bytes_to_upload(device) + spherical * source.n_bytes
    return values + n_rows * (_ROW_BYTES + packed + bounds)


def bytes_for_centers(n_clusters: int, n_features: int) -> int:
    """About the memory that a fit takes whatever the number of rows."""
    return n_clusters * n_features * _CENTER_VALUE_BYTES
