"""Sums and bounds over all points, in an order that no thread count changes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Scalar,
    Static,
    Team,
    advance,
    device_function,
    kernel,
    team_lane,
    team_max,
    team_min,
    team_share,
    team_sum,
)
from .pairs import ZERO


class Totals(NamedTuple):
    """A matrix and a vector with the same rows, or their sums over blocks of rows."""

    matrix: Array
    vector: Array


class Summation:
    """Sums the rows of arrays of one shape. It allocates only once, so it can be recorded."""

    def __init__(self, device: Device, n_rows: int, n_columns: int) -> None:
        self._levels = list[Totals]()
        while n_rows > 1 or not self._levels:
            n_rows = -(-n_rows // _block_rows(device))
            matrix = device.empty((n_rows, n_columns), np.float32)
            self._levels.append(Totals(matrix, device.empty(n_rows, np.float32)))

    def __call__(self, device: Device, matrix: Array, vector: Array) -> Totals:
        """One row of totals, valid until the next call."""
        terms, block_rows = Totals(matrix, vector), _block_rows(device)
        for sums in self._levels:
            n_rows, width = terms.matrix.shape
            arguments = terms, n_rows, Static(width), block_rows, sums
            device.for_each_team(_sum_block, len(sums.vector) * (width + 1), *arguments, width=32)
            terms = sums
        return terms


def bounding_box(device: Device, points: Array) -> NDArray[np.float64]:
    """The least and the greatest coordinate on each axis, as two rows on the host."""
    block_rows = _block_rows(device)
    corners = device.empty((-(-len(points) // block_rows), points.shape[1], 2), np.float32)
    arguments = points, *points.shape, block_rows, corners
    device.for_each_team(_bound_block, corners.size // 2, *arguments, width=32)
    found = device.download(corners)
    return np.array([found[..., 0].min(axis=0), found[..., 1].max(axis=0)], np.float64)


def _block_rows(device: Device) -> int:
    """Short blocks fill a GPU; long ones spare a CPU a second launch."""
    return 1024 if device.is_wide else 16384


@kernel
def _sum_block(
    team: Team, index: int, terms: Totals, n_rows: int, width: int, block_rows: int, sums: Totals
) -> None:
    """A team owns one column of a block of rows. The column after the last is the vector."""
    block, column = index // (width + 1), index % (width + 1)
    start, stop = block * block_rows, min((block + 1) * block_rows, n_rows)
    if column < width:  # two calls, so that each has a fixed stride and vectorises
        total = _strided_sum(team, advance(terms.matrix, column), width, start, stop)
        out = advance(sums.matrix, block * width + column)
    else:
        total, out = _strided_sum(team, terms.vector, 1, start, stop), advance(sums.vector, block)
    if team_lane(team) == 0:
        out[0] = total


@device_function
def _strided_sum(team: Team, values: Array, stride: int, start: int, stop: int) -> Scalar:
    total = ZERO
    for row in team_share(team, start, stop):
        total += values[row * stride]
    return team_sum(team, total)


@kernel
def _bound_block(
    team: Team, index: int, points: Array, n_rows: int, width: int, block_rows: int, corners: Array
) -> None:
    """A team owns one axis of a block of rows, and writes its least and greatest value."""
    start, values = index // width * block_rows, advance(points, index % width)
    low = high = values[start * width]
    for row in team_share(team, start, min(start + block_rows, n_rows)):
        low, high = min(low, values[row * width]), max(high, values[row * width])
    low, high = team_min(team, low), team_max(team, high)
    if team_lane(team) == 0:
        corners[2 * index], corners[2 * index + 1] = low, high
