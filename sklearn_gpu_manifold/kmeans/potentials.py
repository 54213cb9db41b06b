"""The kernels of seeding: rows' potentials, draws in proportion to them, and candidates' gains."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Item,
    Local,
    Static,
    Team,
    advance,
    as_element,
    atomic_add,
    group_barrier,
    group_id,
    group_share,
    kernel,
)
from ..backend.tile import SCORE_STRIDE, TILE_COLUMNS, TileMemory
from ..distance.screen import tile_memory
from .measures import BLOCK_ROWS, block_sums
from .rows import Centers, Rows
from .samples import Samples, Weights, unit_weights

_GAIN_UNITS = 2.0**50  # fixed point, in which the whole potential is this many units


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


def draw_targets(
    total: float, count: int, rng: np.random.RandomState, ascending: bool = False
) -> NDArray[np.float64]:
    """Random points along a `total` potential. With `ascending`, spread evenly and in order."""
    shares = rng.uniform(size=count)
    if ascending:
        shares = (shares + np.arange(count)) / count
    return shares * total


def draw(
    samples: Samples,
    potentials: Potentials,
    count: int,
    rng: np.random.RandomState,
    ascending: bool = False,
) -> tuple[Array, NDArray[np.int32]]:
    """Rows drawn by potential, with replacement, on the device and on the host."""
    targets = draw_targets(potentials.total, count, rng, ascending)
    return find_targets(samples.device, potentials, targets)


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


def gains(
    samples: Samples,
    candidates: Centers,
    judges: Array,
    masses: Weights,
    total: float,
    distances: Array,
) -> NDArray[Any]:
    """About how much each candidate would take off the potential, in arbitrary units.

    The rows `judges` stand for these `masses` of the potential, which add up to `total`.
    """
    device, tile_rows = samples.device, samples.device.tile.rows
    sums = device.zeros(candidates.size, np.int64)
    n_workers = min(samples.n_workers, -(-judges.size // tile_rows))
    device.for_each_group(
        _sum_gains,
        n_workers,
        *(samples.team, n_workers, Static(tile_rows), samples.rows),
        *(candidates, judges, judges.size, masses, samples.dtype.type(total), distances, sums),
        tile_memory(device),
        *(Local(np.float32, size) for size in (tile_rows, tile_rows, TILE_COLUMNS)),
        lanes=device.tile.lanes,
    )
    return (device.download(sums) / _GAIN_UNITS).astype(samples.dtype)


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
    found = start = blocks[index] * BLOCK_ROWS
    passed = as_element(values, 0)
    for place in range(start, min(start + BLOCK_ROWS, size)):
        if values[place] > 0:
            found = place
            passed += values[place]
            if passed > rests[index]:
                break
    drawn[index] = rows[found]


@kernel
def _sum_gains(
    item: Item,
    team: Team,
    n_workers: int,
    tile_rows: int,
    rows: Rows,
    candidates: Centers,
    judges: Array,
    n_judges: int,
    masses: Weights,
    total: float,
    distances: Array,
    sums: Array,
    tile: TileMemory,
    rates: Array,
    squares: Array,
    partial: Array,
) -> None:
    """A group takes tiles of judges in turn, and adds what each candidate saves them to `sums`."""
    for base in range(group_id(item) * tile_rows, n_judges, n_workers * tile_rows):
        n_rows = min(tile_rows, n_judges - base)
        group_barrier(item)
        for index in group_share(item, 0, n_rows):
            distance = max(distances[judges[base + index]], np.float32(2.0**-60))
            tile.positions[index], tile.limits[index] = judges[base + index], np.inf
            squares[index] = distance * distance
            rates[index] = masses.row_weight(base + index) / total / squares[index]
        for first in range(0, candidates.size, TILE_COLUMNS):
            count = min(TILE_COLUMNS, candidates.size - first)
            group_barrier(item)
            rows.score_tile(item, team, n_rows, candidates, first, count, tile)
            group_barrier(item)
            for column in group_share(item, 0, count):
                partial[column] = 0
            for index in range(n_rows):
                scores = advance(tile.scores, index * SCORE_STRIDE)
                bias, squared, rate = (
                    rows.panel.bias[tile.positions[index]],
                    squares[index],
                    rates[index],
                )
                for column in group_share(item, 0, count):
                    bound = max((scores[column] + bias) * rows.unit, np.float32(0))
                    partial[column] += max(squared - bound, np.float32(0)) * rate
            for column in group_share(item, 0, count):
                atomic_add(
                    sums, first + column, np.int64(partial[column] * np.float32(_GAIN_UNITS))
                )
