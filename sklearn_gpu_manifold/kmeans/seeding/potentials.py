"""Rows' potentials, and draws in proportion to them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backend import Array, Device, Scalar, as_element, device_function, kernel
from ..measures import BLOCK_ROWS, block_sums
from ..samples import Samples, Weights, unit_weights

_RUN = 32  # a draw passes over this many rows at once, by their sum


class Potentials(NamedTuple):
    """Weight times squared distance, for some rows."""

    rows: Array
    values: Array
    offsets: NDArray[np.float64]  # on the host: running totals over blocks of values, from 0

    @property
    def total(self) -> float:
        """The sum of the values."""
        return float(self.offsets[-1])


def measure_potentials(
    samples: Samples, rows: Array, weights: Weights, distances: Array
) -> Potentials:
    """The potentials of the listed rows. `weights` go by place in the list, `distances` by row."""
    device = samples.device
    values = device.empty(rows.size, samples.dtype)
    device.for_each(_potential, rows.size, rows, weights, distances, values)
    sums = block_sums(samples, values, unit_weights(device, samples.dtype))
    return Potentials(rows, values, np.concatenate([[0], sums.cumsum()]))


def draw_targets(total: float, count: int, rng: np.random.RandomState) -> NDArray[np.float64]:
    """Random points along a `total` potential, spread evenly and in order."""
    return (rng.uniform(size=count) + np.arange(count)) / count * total


def draw(
    samples: Samples, potentials: Potentials, count: int, rng: np.random.RandomState
) -> tuple[Array, NDArray[np.int32]]:
    """Rows drawn by potential, with replacement and in order, on the device and on the host."""
    return find_targets(samples.device, potentials, draw_targets(potentials.total, count, rng))


def find_targets(
    device: Device, potentials: Potentials, targets: NDArray[np.float64]
) -> tuple[Array, NDArray[np.int32]]:
    """The rows at which the running potential passes `targets`, on the device and on the host."""
    offsets, count = potentials.offsets, len(targets)
    targets = np.minimum(targets, math.nextafter(potentials.total, 0))
    blocks = offsets.searchsorted(targets, "right") - 1
    rests = (targets - offsets[blocks]).astype(potentials.values.dtype)
    drawn = device.empty(count, np.int32)
    arguments = (potentials.rows, potentials.values, potentials.rows.size, drawn)
    device.for_each(_find_draw, count, device.upload(blocks), device.upload(rests), *arguments)
    return drawn, device.download(drawn)


@kernel
def _potential(index: int, rows: Array, weights: Weights, distances: Array, values: Array) -> None:
    """An item owns one listed row, and writes its potential."""
    distance = distances[rows[index]]
    values[index] = weights.row_weight(index) * (distance * distance)


@kernel
def _find_draw(
    index: int, blocks: Array, rests: Array, rows: Array, values: Array, size: int, drawn: Array
) -> None:
    """An item owns one draw, and walks its block. It never stops at a row without potential."""
    start = blocks[index] * BLOCK_ROWS
    stop, rest = min(start + BLOCK_ROWS, size), rests[index]
    start, rest = _find_run(values, start, stop, _RUN, rest)
    drawn[index] = rows[_find_run(values, start, min(start + _RUN, stop), 1, rest)[0]]


@device_function
def _find_run(
    values: Array, start: int, stop: int, length: int, rest: Scalar
) -> tuple[int, Scalar]:
    """The start of the run of values in which their sum passes `rest`, and what is left there."""
    found, left = start, rest
    for first in range(start, stop, length):
        total = as_element(values, 0)
        for place in range(first, min(first + length, stop)):
            total += values[place]
        if total > 0:
            found, left = first, rest
            rest -= total
            if rest < 0:
                break
    return found, left
