"""Principal coordinates, along the leading axes of a seeded sample of rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    advance,
    as_element,
    kernel,
    serial_blas,
    team_lane,
    team_share,
    team_sum,
)
from ..graph import product
from ..graph.products import QUAD, padded_to_quads
from ..matrices import DeviceMatrix, largest_magnitude

# The sample holds about this many stored values, within the limits on its rows.
_SAMPLE_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**20, 2048, 2**14
# Axes beyond the wanted ones. They speed convergence where the variances fall slowly.
_GUARD_AXES = 10
_USUAL_ROUNDS, _MOST_ROUNDS = 3, 8
# Iteration stops once a round raises no wanted variance by this share.
_TOLERANCE = 0.01
# Up to this share of the sample is set aside, if it lies this many times farther than the rest.
_OUTLIER_SHARE, _OUTLIER_RATIO, _OUTLIER_PASSES = 0.01, 30, 3
_FARTHEST = 30.0  # in standard deviations


class _Rows(NamedTuple):
    """A dense matrix, read as `values * unit - center`."""

    values: Array
    n_features: int
    unit: Scalar
    center: Array


class _DenseSample:
    """Sampled rows on the device, centred, and scaled so that no product overflows."""

    def __init__(self, device: Device, data: DeviceMatrix, rows: NDArray[Any]) -> None:
        self._device, self._dtype = device, data.dtype
        n_rows, n_features = len(rows), data.shape[1]
        self._all = _Rows(
            data.values, n_features, _unit(data), device.empty(n_features, data.dtype)
        )
        self._rows = self._all._replace(values=self._all.values[device.upload(rows)])
        columns = device.empty((n_features, n_rows), data.dtype)
        device.for_each_team(_center_column, n_features, self._rows, n_rows, columns, width=32)
        self._columns = _Rows(columns, n_rows, data.dtype.type(1), device.zeros(n_rows, data.dtype))
        self.n_features, self.spread = n_features, largest_magnitude(device, columns)

    def scatter_times(self, axes: NDArray[Any]) -> NDArray[Any]:
        """The sample's scatter matrix, in units of `spread`, times (n_features, m) axes."""
        scores = self._project(self._rows, self._upload(axes / self.spread), by_axis=True)
        totals = self._device.download(self._project(self._columns, scores, by_axis=True))
        return totals[: axes.shape[1]].T.astype(np.float64) / self.spread

    def coordinates(self, axes: NDArray[Any]) -> Array:
        """Every row along the axes, in units of `spread`."""
        scores = self._project(self._all, self._upload(axes / self.spread), by_axis=False)
        return scores[:, : axes.shape[1]]

    def _upload(self, axes: NDArray[Any]) -> Array:
        padded = np.zeros((padded_to_quads(axes.shape[1]), len(axes)), self._dtype)
        padded[: axes.shape[1]] = axes.T
        return self._device.upload(padded)

    def _project(self, rows: _Rows, axes: Array, by_axis: bool) -> Array:
        n_rows, n_axes = len(rows.values), len(axes)
        out = self._device.empty((n_axes, n_rows) if by_axis else (n_rows, n_axes), self._dtype)
        strides = (1, n_rows) if by_axis else (n_axes, 1)
        arguments = rows, axes, n_axes // QUAD, *strides, out
        self._device.for_each_team(_project_row, out.size // QUAD, *arguments, width=32)
        return out


class _SparseSample:
    """Sampled rows on the host, over the columns that they use. Centring stays implicit."""

    def __init__(self, device: Device, data: DeviceMatrix, rows: NDArray[Any]) -> None:
        self._device, self._data, self._unit = device, data, _unit(data)
        sample = data.host[rows]
        self._used, columns = np.unique(sample.indices, return_inverse=True)
        self.n_features = len(self._used)
        values = sample.data.astype(np.float64) * self._unit
        # A column with no gaps may lie far from zero. Moving it first avoids cancellation.
        self._shift = np.zeros(self.n_features)
        is_full = np.bincount(data.host.indices[: data.host.nnz])[self._used] == data.shape[0]
        self._shift[columns] = values * is_full[columns]
        values -= self._shift[columns]
        self.spread = float(abs(values).max(initial=0))
        entries = values / (self.spread or 1), columns, sample.indptr
        self._rows = sparse.csr_array(entries, shape=(len(rows), self.n_features))
        self._mean = self._rows.sum(axis=0) / len(rows)

    def scatter_times(self, axes: NDArray[Any]) -> NDArray[Any]:
        """The sample's scatter matrix, in units of `spread`, times (n_features, m) axes."""
        scores = self._rows @ axes
        return self._rows.T @ (scores - scores.mean(axis=0))

    def coordinates(self, axes: NDArray[Any]) -> Array:
        """Every row along the axes, in units of `spread`."""
        device, dtype, matrix = self._device, self._data.dtype, self._data.values
        all_axes = np.zeros((matrix.n_columns, axes.shape[1]), dtype)
        shift = np.zeros(matrix.n_columns, dtype)
        all_axes[self._used], shift[self._used] = axes / self.spread, self._shift
        moved = matrix.data * self._unit - device.upload(shift)[matrix.indices]
        scores = product(device, matrix._replace(data=moved), device.upload(all_axes))
        return scores - device.upload((self._mean[:, None] * axes).sum(axis=0).astype(dtype))


def principal_coordinates(device: Device, data: DeviceMatrix, n_axes: int, seed: int) -> Array:
    """(n, n_axes) float32 coordinates, centred, with a standard deviation of about 1 in the first.

    Axes that the data lacks are zero. A few far outliers do not set the axes or the scale, and
    no coordinate is past ±30.
    """
    generator = np.random.default_rng(seed)
    rows = _sample_rows(data, n_axes, generator)
    result = device.zeros((data.shape[0], n_axes), np.float32)
    for _ in range(_OUTLIER_PASSES):
        sample = (_SparseSample if data.is_sparse else _DenseSample)(device, data, rows)
        if sample.spread < np.finfo(data.dtype).tiny * 2**20:
            break
        with serial_blas():
            axes, scatter = _leading_axes(sample, n_axes, generator)
        if scatter <= 0:
            break
        scores = sample.coordinates(axes * np.sqrt(len(rows) / scatter))
        result[:, : axes.shape[1]] = scores.astype(np.float32, copy=False)
        device.for_each(_clip, result.size, _FARTHEST, result)
        is_far = _far_outliers(device.download(scores[:, 0][device.upload(rows)]))
        if not is_far.any():
            break
        rows = rows[~is_far]
    return result


def _sample_rows(data: DeviceMatrix, n_axes: int, generator: np.random.Generator) -> NDArray[Any]:
    """One row from each of many equal runs."""
    n_rows = data.shape[0]
    size = min(_SAMPLE_VALUES * n_rows // max(data.host.size, 1), _MOST_ROWS)
    size = min(max(size, _FEWEST_ROWS, 4 * n_axes), n_rows)
    cuts = np.arange(size + 1) * n_rows // size
    return cuts[:-1] + (generator.random(size) * (cuts[1:] - cuts[:-1])).astype(np.int64)


def _unit(data: DeviceMatrix) -> Any:
    """The power of two that brings the largest value to about 1."""
    limit = np.finfo(data.dtype).maxexp - 2
    return data.dtype.type(2.0 ** -int(np.clip(np.frexp(data.magnitude)[1], -limit, limit)))


def _leading_axes(
    sample: _DenseSample | _SparseSample, n_axes: int, generator: np.random.Generator
) -> tuple[NDArray[Any], float]:
    """Up to `n_axes` unit axes, each with its largest element positive, and the first's scatter."""
    width = padded_to_quads(n_axes + _GUARD_AXES)
    is_direct = sample.n_features <= _USUAL_ROUNDS * width  # one round over all axes is exact
    image = None if is_direct else generator.random((sample.n_features, width)) - 0.5
    before = np.zeros(n_axes)
    for _ in range(_MOST_ROUNDS):
        basis = np.eye(sample.n_features) if image is None else np.linalg.qr(image)[0]
        image = sample.scatter_times(basis)
        scatters, rotation = np.linalg.eigh(basis.T @ image)
        scatters, rotation = scatters[::-1][:n_axes], rotation[:, ::-1]
        if is_direct or (scatters - before <= _TOLERANCE * abs(scatters)).all():
            break
        image, before = image @ rotation, scatters
    axes = basis @ rotation[:, :n_axes]
    signs = np.sign(axes[abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return axes * signs, float(scatters[0])


def _far_outliers(scores: NDArray[Any]) -> NDArray[np.bool_]:
    """The few scores that dwarf all others. Among a handful of rows, none is an outlier."""
    middle, n_spared = len(scores) // 2, int(np.ceil(_OUTLIER_SHARE * len(scores)))
    if len(scores) < 16:
        return np.zeros(len(scores), bool)
    distances = abs(scores - np.partition(scores, middle)[middle])
    return distances > _OUTLIER_RATIO * np.partition(distances, -1 - n_spared)[-1 - n_spared]


@kernel
def _center_column(team: Team, feature: int, rows: _Rows, n_rows: int, columns: Array) -> None:
    """A team owns a feature. It writes its mean, and its centred values as a row of `columns`."""
    own, pivot = advance(columns, feature * n_rows), rows.values[feature] * rows.unit
    total = as_element(columns, 0)
    for row in team_share(team, 0, n_rows):
        own[row] = rows.values[row * rows.n_features + feature] * rows.unit
        total += own[row] - pivot
    mean = pivot + team_sum(team, total) / as_element(columns, n_rows)
    for row in team_share(team, 0, n_rows):
        own[row] -= mean
    if team_lane(team) == 0:
        rows.center[feature] = mean


@kernel
def _project_row(
    team: Team,
    task: int,
    rows: _Rows,
    axes: Array,
    n_quads: int,
    row_stride: int,
    axis_stride: int,
    out: Array,
) -> None:
    """A team writes one row's dot products with four rows of `axes`."""
    row, first, size = task // n_quads, task % n_quads * QUAD, rows.n_features
    values, quad = advance(rows.values, row * size), advance(axes, first * size)
    a = b = c = d = as_element(out, 0)
    for feature in team_share(team, 0, size):
        value = values[feature] * rows.unit - rows.center[feature]
        a += value * quad[feature]
        b += value * quad[size + feature]
        c += value * quad[2 * size + feature]
        d += value * quad[3 * size + feature]
    a, b, c, d = team_sum(team, a), team_sum(team, b), team_sum(team, c), team_sum(team, d)
    if team_lane(team) == 0:
        own = advance(out, row * row_stride + first * axis_stride)
        own[0], own[axis_stride], own[2 * axis_stride], own[3 * axis_stride] = a, b, c, d


@kernel
def _clip(index: int, limit: float, values: Array) -> None:
    """An item owns a value. NaN, which comes only from an overflow, goes to the limit too."""
    value = values[index]
    values[index] = max(value, -limit) if value < limit else limit
