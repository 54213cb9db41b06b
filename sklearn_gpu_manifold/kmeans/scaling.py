"""Scales a matrix: as a whole, by a power of two, or each row to length 1."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, Team, advance, kernel, team_lane
from ..distance.transforms import write_unit_vector
from ..matrices import Csr


def scaled(values: Any, factor: float) -> Any:
    """A host or device matrix times a power of two."""
    if isinstance(values, Csr):
        return values._replace(data=scaled(values.data, factor))
    root = math.sqrt(factor if math.log2(factor) % 2 == 0 else factor / 2)  # each fits the type
    kind = values.dtype.type
    return values if factor == 1 else values * kind(root) * kind(factor / root)


def unit_rows(device: Device, values: Array | Csr) -> tuple[Array | Csr, NDArray[np.intp]]:
    """A matrix with each row scaled to length 1, and the all-zero rows, which stay so."""
    if isinstance(values, Csr):
        starts, data = values.indptr, values.data
    else:
        starts, data = device.arange(values.shape[0] + 1, np.int64) * values.shape[1], values
    units, is_zero = device.empty(data.shape, data.dtype), device.empty(starts.size - 1, np.uint8)
    device.for_each_team(_unit_row, is_zero.size, starts, data, units, is_zero)
    zero_rows = np.flatnonzero(device.download(is_zero))
    return values._replace(data=units) if isinstance(values, Csr) else units, zero_rows


@kernel
def _unit_row(
    team: Team, row: int, starts: Array, values: Array, units: Array, is_zero: Array
) -> None:
    """A team owns one row, and writes its unit vector and its flag."""
    source, unit = advance(values, starts[row]), advance(units, starts[row])
    has_direction = write_unit_vector(team, source, starts[row + 1] - starts[row], 0, 0, unit)
    if team_lane(team) == 0:
        is_zero[row] = not has_direction
