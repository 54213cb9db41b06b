"""The changes to rows that turn angular metrics into the Euclidean one.

A row with no direction (all zero, or constant under correlation) becomes a unit vector along one
added feature. It is then at right angles to every other row, and at distance zero from its like.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..backend import (
    Array,
    Device,
    Team,
    advance,
    as_element,
    device_function,
    kernel,
    team_lane,
    team_max,
    team_share,
    team_sum,
)
from .metrics import Transform


def transform_dense(device: Device, values: Array, transform: Transform) -> Array:
    """Unit vectors with one more feature than `values`."""
    n_rows, n_features = values.shape
    units = device.empty((n_rows, n_features + 1), values.dtype)
    if transform == "sphere":
        device.for_each(_on_sphere, n_rows, values, units)
    else:
        flags = transform == "centred unit", transform == "root unit"
        device.for_each_team(_to_unit, n_rows, values, n_features, *flags, units)
    return units


def transform_sparse(matrix: Any, transform: Transform) -> tuple[Any, NDArray[Any]]:
    """Sparse unit vectors with one more feature, and the value of each one's unstored features."""
    n_rows, n_features = matrix.shape
    counts = np.diff(matrix.indptr)
    rows = np.repeat(np.arange(n_rows), counts)
    data = matrix.data[: rows.size].astype(np.float64)
    largest = np.zeros(n_rows)
    np.maximum.at(largest, rows, np.abs(data))
    data /= np.where(largest > 0, largest, 1)[rows]
    if transform == "root unit":
        data = np.sqrt(data)
    means = np.bincount(rows, data, n_rows) / n_features * (transform == "centred unit")
    data -= means[rows]
    norms = np.sqrt(np.bincount(rows, data**2, n_rows) + (n_features - counts) * means**2)
    inverses = np.divide(1, norms, out=np.zeros(n_rows), where=norms > 0)
    structure = matrix.indices[: rows.size], matrix.indptr
    units = sparse.csr_matrix((data * inverses[rows], *structure), matrix.shape)
    blank = sparse.csr_matrix((norms == 0)[:, None])
    units = sparse.hstack([units, blank], "csr", matrix.dtype)
    return units, (-means * inverses).astype(matrix.dtype)


@kernel
def _on_sphere(row: int, angles: Array, points: Array) -> None:
    """An item turns one latitude and longitude, in radians, into a point of the unit sphere."""
    latitude, longitude = angles[2 * row], angles[2 * row + 1]
    points[3 * row] = math.cos(latitude) * math.cos(longitude)
    points[3 * row + 1] = math.cos(latitude) * math.sin(longitude)
    points[3 * row + 2] = math.sin(latitude)


@kernel
def _to_unit(
    team: Team, row: int, values: Array, n_features: int, centre: int, root: int, units: Array
) -> None:
    """A team owns a row, and writes its unit vector and the added feature."""
    source, unit = advance(values, row * n_features), advance(units, row * (n_features + 1))
    has_direction = write_unit_vector(team, source, n_features, centre, root, unit)
    if team_lane(team) == 0:
        unit[n_features] = as_element(units, 0) if has_direction else as_element(units, 1)


@device_function
def write_unit_vector(
    team: Team, source: Array, n_features: int, centre: int, root: int, unit: Array
) -> bool:
    """Scale a vector to length 1, or write zeros and return False if it has no direction.

    It divides by the largest feature first, so that no square overflows.
    """
    zero, one = as_element(unit, 0), as_element(unit, 1)
    scale = as_element(unit, np.float32(0.5)) if centre else one  # no difference overflows
    shift = source[0] * scale if centre else zero  # exact, as subtracting the mean at once is not
    largest = total = norm = zero
    for feature in team_share(team, 0, n_features):
        largest = max(largest, abs(source[feature] * scale - shift))
    largest = team_max(team, largest)
    divisor = largest if largest > 0 else one
    for feature in team_share(team, 0, n_features):
        value = (source[feature] * scale - shift) / divisor
        unit[feature] = math.sqrt(value) if root else value
        total += value
    mean = team_sum(team, total) / as_element(unit, n_features) if centre else zero
    for feature in team_share(team, 0, n_features):
        unit[feature] -= mean
        norm += unit[feature] * unit[feature]
    norm = math.sqrt(team_sum(team, norm))
    inverse = one / norm if norm > 0 else zero
    for feature in team_share(team, 0, n_features):
        unit[feature] *= inverse
    return norm > 0
