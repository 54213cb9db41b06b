"""How seeding rates its candidates: by the potential that each would save."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backend import (
    ALONE,
    Array,
    Item,
    Local,
    Scalar,
    Static,
    Team,
    advance,
    as_element,
    atomic_add,
    device_function,
    group_barrier,
    group_id,
    group_share,
    kernel,
    team_lane,
)
from ...backend.tile import COLUMN_GRANULE, SCORE_STRIDE, TILE_COLUMNS, TileMemory
from ...distance.screen import tile_memory
from ..rows import Centers, DenseRows, Rows
from ..samples import Samples, Weights

_GAIN_UNITS = 2.0**50  # fixed point, in which the whole potential is this many units
# Exact distances take over where the tile's error may be this share of a judge's squared distance.
_MOST_ERROR = 0.25
_UNCLAMPED = 2.0**8  # a panel holds rows as they are up to this many `typical` from its origin


class Judges(NamedTuple):
    """The rows by which candidates are rated, in the order of their regions."""

    rows: Array
    masses: Weights  # the potential that each stands for
    total: Scalar


class Regions(NamedTuple):
    """A partition of the rows. A judge rates the candidates of its own region."""

    labels: Array
    step: int  # 0 if all rows are in one region
    n_regions: int


class _Sight(NamedTuple):
    """Where the tile tells candidates apart. Both go by a row's squared distance to the origin."""

    error: float  # about the share of it by which the row's bounds fall short
    reach: float

    @device_function
    def is_blurred(self, norm: Scalar, squared: Scalar) -> Scalar:
        """Whether the tile's bounds say too little about distances below `squared`."""
        return norm * self.error > squared * np.float32(_MOST_ERROR) or norm > self.reach


def gains(
    samples: Samples,
    listed: Array,
    candidates: Centers,
    judges: Judges,
    regions: Regions,
    distances: Array,
) -> NDArray[np.int64]:
    """About how much each candidate would take off the potential, in arbitrary units.

    The candidates are copies of the rows `listed`, which are in the order of their regions.
    """
    device, tile_rows = samples.device, samples.device.tile.rows
    starts = np.array([0, candidates.size])
    if regions.step:
        labels = device.download(regions.labels[listed])
        starts = labels.searchsorted(np.arange(regions.n_regions + 1))
    sums = device.zeros(candidates.size, np.int64)
    n_workers = min(samples.n_workers, -(-judges.rows.size // tile_rows))
    device.for_each_group(
        _sum_gains,
        n_workers,
        *(samples.team, n_workers, Static(tile_rows), samples.packed(), candidates, judges),
        *(judges.rows.size, regions, device.upload(starts), distances, _sight(samples), sums),
        tile_memory(device),
        *(Local(np.float32, size) for size in (tile_rows, tile_rows, tile_rows, TILE_COLUMNS)),
        lanes=device.tile.lanes,
    )
    return device.download(sums)


def shares_left(
    samples: Samples, listed: Array, candidates: Centers, picks: NDArray[Any], distances: Array
) -> NDArray[Any]:
    """The share of each picked candidate's potential that the picks before it would leave."""
    device = samples.device
    shares = device.empty(len(picks), samples.dtype)
    arguments = (samples.rows, listed, candidates, device.upload(picks), distances, shares)
    device.for_each_team(_share_left, len(picks), *arguments, width=samples.team)
    return device.download(shares)


def _sight(samples: Samples) -> _Sight:
    """The error is about what `pack_position` takes off the biases of two rows that lie close."""
    summing = 4 * (samples.slack - 1)
    if not isinstance(samples.rows, DenseRows):
        return _Sight(summing, np.inf)
    storing = samples.device.tile.rounding_share / 32
    return _Sight(summing + storing, (_UNCLAMPED * samples.typical) ** 2)


@kernel
def _sum_gains(
    item: Item,
    team: Team,
    n_workers: int,
    tile_rows: int,
    rows: Rows,
    candidates: Centers,
    judges: Judges,
    n_judges: int,
    regions: Regions,
    starts: Array,
    distances: Array,
    sight: _Sight,
    sums: Array,
    tile: TileMemory,
    rates: Array,
    squares: Array,
    biases: Array,
    partial: Array,
) -> None:
    """A group takes tiles of judges in turn, and adds what each candidate saves them to `sums`."""
    for base in range(group_id(item) * tile_rows, n_judges, n_workers * tile_rows):
        n_rows = min(tile_rows, n_judges - base)
        group_barrier(item)
        for index in group_share(item, 0, n_rows):
            row = judges.rows[base + index]
            distance = max(distances[row], np.float32(2.0**-60))
            tile.positions[index], tile.limits[index] = row, np.inf
            squares[index], biases[index] = distance * distance, rows.panel.bias[row]
            rates[index] = judges.masses.row_weight(base + index) / judges.total / squares[index]
        start = starts[regions.labels[judges.rows[base] * regions.step]]
        stop = starts[regions.labels[judges.rows[base + n_rows - 1] * regions.step] + 1]
        for first in range(start & -COLUMN_GRANULE, stop, TILE_COLUMNS):
            count = min(TILE_COLUMNS, stop - first)
            group_barrier(item)
            rows.score_tile(item, team, n_rows, candidates, first, count, tile)
            group_barrier(item)
            for column in group_share(item, 0, count):
                partial[column] = 0
            for index in range(n_rows):
                scores = advance(tile.scores, index * SCORE_STRIDE)
                bias, squared, rate = biases[index], squares[index], rates[index]
                if sight.is_blurred(bias * rows.unit, squared):
                    judge = np.int64(tile.positions[index])
                    for column in group_share(item, 0, count):
                        if (scores[column] + bias) * rows.unit < squared:
                            new = rows.center_distance(ALONE, judge, candidates, first + column)
                            partial[column] += max(squared - np.float32(new), np.float32(0)) * rate
                else:
                    for column in group_share(item, 0, count):
                        bound = max((scores[column] + bias) * rows.unit, np.float32(0))
                        partial[column] += max(squared - bound, np.float32(0)) * rate
            for column in group_share(item, 0, count):
                if partial[column] > 0:
                    gain = np.int64(partial[column] * np.float32(_GAIN_UNITS))
                    atomic_add(sums, first + column, gain)


@kernel
def _share_left(
    team: Team,
    index: int,
    rows: Rows,
    listed: Array,
    candidates: Centers,
    picks: Array,
    distances: Array,
    shares: Array,
) -> None:
    """A team owns one pick, and measures it against the earlier ones."""
    row = np.int64(listed[picks[index]])
    least = before = as_element(shares, distances[row] * distances[row])
    for earlier in range(index):
        least = min(least, rows.center_distance(team, row, candidates, picks[earlier]))
    if team_lane(team) == 0:
        shares[index] = least / before
