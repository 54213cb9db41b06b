"""Finds each row's nearest centre, measuring only what bounds cannot rule out.

The centres lie in groups of neighbours. Each row keeps an upper bound on the distance to its own
centre and, for each group, a lower bound on the distances to the others (Ding et al., "Yinyang
K-Means", 2015). Tiles give the lower bounds. A centre takes a row only by its exact distance.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backend import (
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
    bits_float,
    device_function,
    float_bits,
    group_barrier,
    group_id,
    group_share,
    kernel,
    local_id,
    local_range,
    prefetch,
    team_barrier,
    team_lane,
    team_min,
    team_share,
    team_sum,
)
from ..backend.tile import SCORE_STRIDE, TILE_COLUMNS, TileMemory
from ..distance.screen import tile_memory
from .rows import Centers, Rows, group_teams
from .samples import Samples, Weights, most_batch_rows
from .sums import Sums, move_row, no_sums

MOST_GROUPS = 64
"""The groups that a row needs are the bits of one integer."""

# The elements of `Queue.counters`.
N_QUEUED, N_TAKEN, N_MOVED, IS_HALTED = range(4)

_TINY = 2.0**-60  # a distance whose float32 square is about to underflow
_ROUND_UP, _ROUND_DOWN = 1 + 2.0**-22, 1 - 2.0**-22
_FILTER_ROWS = 2048
_PREFETCH_AHEAD = 6


class Bounds(NamedTuple):
    """What is known of each row. Distances are float32, and not squared."""

    nearest: Array  # a centre, or -1 if none has come under `upper` yet
    upper: Array
    lower: Array
    row_stride: int
    group_stride: int
    n_groups: int
    group_size: int  # a multiple of the tile's granule
    slack: float


class Queue(NamedTuple):
    """The rows that have to be measured."""

    rows: Array
    counters: Array


class Drift(NamedTuple):
    """Upper bounds on how far the centres moved in the last update."""

    centers: Array
    groups: Array  # the bits of the greatest float32 in each group


class _Batch(NamedTuple):
    """A work-group's local memory. A *slot* is a row's place in the batch."""

    rows: Array
    nearest: Array
    squared: Array  # the exact squared distance to `nearest`
    needs: Array  # a bit for each group of centres
    listed: Array  # slots
    least: Array  # for each tile row, the least bound so far in this group of centres
    contested: Array  # tile rows
    count: Array
    tile_rows: int
    tile: TileMemory


def make_bounds(samples: Samples, n_groups: int, group_size: int) -> Bounds:
    """Bounds that say nothing yet."""
    device, n_rows = samples.device, samples.n_rows
    strides = (n_groups, 1) if device.max_lanes == 1 else (1, n_rows)
    return Bounds(
        device.full(n_rows, -1, np.int32),
        device.full(n_rows, np.inf, np.float32),
        device.zeros(n_rows * n_groups, np.float32),
        *strides,
        n_groups,
        group_size,
        samples.slack,
    )


def make_queue(samples: Samples, rows: Array) -> Queue:
    """A queue that holds these int32 rows."""
    return Queue(rows, samples.device.upload(np.array([rows.size, 0, 0, 0])).copy())


def nearest_centers(samples: Samples, centers: Centers) -> Array:
    """The int32 position of each row's nearest centre."""
    bounds = make_bounds(samples, 1, centers.size)
    queue = make_queue(samples, samples.device.arange(samples.n_rows))
    assign_rows(samples, centers, bounds, queue, no_sums(samples))
    return bounds.nearest


def queue_rows(samples: Samples, bounds: Bounds, drift: Drift, queue: Queue) -> None:
    """Loosen the bounds by the drift, and queue the rows that may have a new nearest centre."""
    memory = Local(np.int32, _FILTER_ROWS), Local(np.int32, 1), Local(np.int64, 1)
    n_blocks = -(-samples.n_rows // _FILTER_ROWS)
    arguments = (samples.n_rows, bounds, drift, queue, *memory)
    samples.device.for_each_group(_queue_block, n_blocks, *arguments, lanes=256)


def assign_rows(
    samples: Samples, centers: Centers, bounds: Bounds, queue: Queue, sums: Sums
) -> None:
    """Give each queued row its nearest centre and new bounds, and move it in the sums."""
    device = samples.device
    n_slots, tile_rows = most_batch_rows(device), device.tile.rows
    batch = _Batch(
        rows=Local(np.int32, n_slots),
        nearest=Local(np.int32, n_slots),
        squared=Local(samples.dtype, n_slots),
        needs=Local(np.int64, n_slots),
        listed=Local(np.int16, n_slots),
        least=Local(np.float32, tile_rows),
        contested=Local(np.int16, tile_rows),
        count=Local(np.int32, 1),
        tile_rows=Static(tile_rows),
        tile=tile_memory(device),
    )
    device.for_each_group(
        _assign_batches,
        samples.n_workers,
        *(samples.team, samples.n_workers, samples.batch_rows, samples.rows, samples.weights),
        *(centers, bounds, queue, sums, batch),
        lanes=device.tile.lanes,
    )


@kernel
def _queue_block(
    item: Item,
    n_rows: int,
    bounds: Bounds,
    drift: Drift,
    queue: Queue,
    listed: Array,
    count: Array,
    place: Array,
) -> None:
    """A group owns a block of rows: it rewrites their bounds and appends some to the queue."""
    if queue.counters[IS_HALTED]:
        return
    start = group_id(item) * _FILTER_ROWS
    _start_list(item, count)
    for row in group_share(item, start, min(start + _FILTER_ROWS, n_rows)):
        upper = (bounds.upper[row] + drift.centers[bounds.nearest[row]]) * np.float32(_ROUND_UP)
        bounds.upper[row] = upper
        least = float_bits(np.float32(np.inf))
        for group in range(bounds.n_groups):
            index = row * bounds.row_stride + group * bounds.group_stride
            lower = (bounds.lower[index] - bits_float(drift.groups[group])) * np.float32(
                _ROUND_DOWN
            )
            bounds.lower[index] = lower
            least = min(least, float_bits(lower))
        _list_if(item, bits_float(least) <= upper + np.float32(_TINY), listed, count, row)
    n_listed = _end_list(item, count)
    if local_id(item) == 0:
        place[0] = atomic_add(queue.counters, N_QUEUED, n_listed)
    group_barrier(item)
    for index in group_share(item, 0, n_listed):
        queue.rows[place[0] + index] = listed[index]


@kernel
def _assign_batches(
    item: Item,
    team: Team,
    n_workers: int,
    room: int,
    rows: Rows,
    weights: Weights,
    centers: Centers,
    bounds: Bounds,
    queue: Queue,
    sums: Sums,
    batch: _Batch,
) -> None:
    """A group takes batches from the queue. It owns their rows' bounds, and `room` on the stage."""
    if queue.counters[IS_HALTED]:
        return
    n_queued, stage = queue.counters[N_QUEUED], group_id(item) * room
    size = min((n_queued // (n_workers * batch.tile_rows) + 1) * batch.tile_rows, room)
    while True:
        group_barrier(item)
        if local_id(item) == 0:
            batch.count[0] = min(atomic_add(queue.counters, N_TAKEN, size), n_queued)
        first = _end_list(item, batch.count)
        if first == n_queued:
            return
        n_slots = min(size, n_queued - first)
        for slot in group_share(item, 0, n_slots):
            batch.rows[slot] = queue.rows[first + slot]
            batch.nearest[slot] = bounds.nearest[batch.rows[slot]]
        group_barrier(item)
        for slot in group_teams(item, team, n_slots):
            ahead = batch.rows[min(slot + _PREFETCH_AHEAD, n_slots - 1)]
            prefetch(rows.values, rows.entry_span(ahead)[0])
            prefetch(bounds.lower, ahead * bounds.row_stride)
            _tighten(team, rows, centers, bounds, batch, slot, stage)
        for group in range(bounds.n_groups):
            _start_list(item, batch.count)
            for slot in group_share(item, 0, n_slots):
                _list_if(item, (batch.needs[slot] >> group) & 1, batch.listed, batch.count, slot)
            n_listed = _end_list(item, batch.count)
            for base in range(0, n_listed, batch.tile_rows):
                n_rows = min(batch.tile_rows, n_listed - base)
                for index in group_share(item, 0, n_rows):
                    batch.tile.positions[index] = stage + batch.listed[base + index]
                _scan_group(item, team, rows, centers, bounds, batch, group, n_rows, stage)
        _commit(item, team, rows, weights, bounds, queue, sums, batch, n_slots)


@device_function
def _tighten(
    team: Team, rows: Rows, centers: Centers, bounds: Bounds, batch: _Batch, slot: int, stage: int
) -> None:
    """Measure a row against its own centre, note the groups that may beat it, and stage it."""
    row: Scalar = np.int64(batch.rows[slot])
    own = np.int64(batch.nearest[slot])
    needs: Scalar = -1
    if own < 0:
        squared = as_element(rows.values, bounds.upper[row] * bounds.upper[row])
    else:
        squared = rows.center_distance(team, row, centers, own)
        upper, needs = _upper_bound(bounds, squared) + np.float32(_TINY), 0
        lower = advance(bounds.lower, row * bounds.row_stride)
        for group in team_share(team, 0, bounds.n_groups):
            needs |= np.int64(lower[group * bounds.group_stride] <= upper) << group
        needs = team_sum(team, needs)
    if team_lane(team) == 0:
        batch.squared[slot], batch.needs[slot] = squared, needs
    if needs != 0:
        rows.stage_row(team, row, stage + slot)


@device_function
def _scan_group(
    item: Item,
    team: Team,
    rows: Rows,
    centers: Centers,
    bounds: Bounds,
    batch: _Batch,
    group: int,
    n_rows: int,
    stage: int,
) -> None:
    """Pass the tile's rows over one group of centres, and renew their bounds for it."""
    tile = batch.tile
    for index in group_share(item, 0, n_rows):
        tile.limits[index] = batch.least[index] = np.float32(np.inf)
    stop = min((group + 1) * bounds.group_size, centers.size)
    for first in range(group * bounds.group_size, stop, TILE_COLUMNS):
        count = min(TILE_COLUMNS, stop - first)
        _start_list(item, batch.count)
        rows.score_tile(item, team, n_rows, centers, first, count, tile)
        group_barrier(item)
        for index in group_share(item, 0, n_rows):
            slot = tile.positions[index] - stage
            if first <= batch.nearest[slot] < first + count:
                tile.scores[index * SCORE_STRIDE + batch.nearest[slot] - first] = np.inf
            bound, tile.hits[index] = _least_bound(ALONE, rows, tile, index, count)
            is_contested = bound <= _limit(bounds, batch.squared[slot])
            _list_if(item, is_contested, batch.contested, batch.count, index)
            batch.least[index] = min(
                batch.least[index], np.float32(np.inf) if is_contested else bound
            )
        for place in group_teams(item, team, _end_list(item, batch.count)):
            index = batch.contested[place]
            _settle(team, rows, centers, bounds, batch, group, index, stage, first, count)
    group_barrier(item)
    for index in group_share(item, 0, n_rows):
        row = batch.rows[tile.positions[index] - stage]
        lower = math.sqrt(batch.least[index])
        bounds.lower[row * bounds.row_stride + group * bounds.group_stride] = lower


@device_function
def _settle(
    team: Team,
    rows: Rows,
    centers: Centers,
    bounds: Bounds,
    batch: _Batch,
    group: int,
    index: int,
    stage: int,
    first: int,
    count: int,
) -> None:
    """Measure a tile row's columns exactly, least bound first, until no bound is near enough."""
    slot = batch.tile.positions[index] - stage
    row, best, squared = (
        np.int64(batch.rows[slot]),
        np.int64(batch.nearest[slot]),
        batch.squared[slot],
    )
    least, column = batch.least[index], batch.tile.hits[index]
    for _ in range(count):
        other = first + column
        distance = rows.center_distance(team, row, centers, other)
        if distance < squared or (
            distance == squared and (best < 0 or centers.ranks[other] < centers.ranks[best])
        ):
            best, squared, other, distance = other, distance, best, squared
        if other >= 0:  # the loser now counts towards its group's bound
            if group * bounds.group_size <= other < (group + 1) * bounds.group_size:
                least = min(least, np.float32(distance))
            elif team_lane(team) == 0:
                place = row * bounds.row_stride + other // bounds.group_size * bounds.group_stride
                bounds.lower[place] = min(bounds.lower[place], math.sqrt(np.float32(distance)))
        batch.tile.scores[index * SCORE_STRIDE + column] = np.inf
        team_barrier(team)
        bound, column = _least_bound(team, rows, batch.tile, index, count)
        if bound > _limit(bounds, squared):
            least = min(least, bound)
            break
    if team_lane(team) == 0:
        batch.nearest[slot], batch.squared[slot], batch.least[index] = best, squared, least


@device_function
def _commit(
    item: Item,
    team: Team,
    rows: Rows,
    weights: Weights,
    bounds: Bounds,
    queue: Queue,
    sums: Sums,
    batch: _Batch,
    n_slots: int,
) -> None:
    """Write the batch's results, and move the rows that changed cluster."""
    _start_list(item, batch.count)
    for slot in group_share(item, 0, n_slots):
        row, nearest = batch.rows[slot], batch.nearest[slot]
        if nearest >= 0:
            batch.needs[slot] = bounds.nearest[row]  # no longer in use: keep the old centre there
            _list_if(item, nearest != batch.needs[slot], batch.listed, batch.count, slot)
            bounds.nearest[row] = nearest
            bounds.upper[row] = _upper_bound(bounds, batch.squared[slot])
    n_moved = _end_list(item, batch.count)
    if n_moved > 0 and sums.n_limbs > 0:
        if local_id(item) == 0:
            atomic_add(queue.counters, N_MOVED, n_moved)
        copy = group_id(item) % sums.n_copies
        for index in group_teams(item, team, n_moved):
            slot = batch.listed[index]
            source, target = batch.needs[slot], np.int64(batch.nearest[slot])
            move_row(team, sums, copy, rows, weights, np.int64(batch.rows[slot]), source, target)


@device_function
def _least_bound(
    team: Team, rows: Rows, tile: TileMemory, index: int, count: int
) -> tuple[Scalar, Scalar]:
    """A tile row's least bound and its column, which travels in the float's lowest bits."""
    scores, bias = (
        advance(tile.scores, index * SCORE_STRIDE),
        rows.stage.bias[tile.positions[index]],
    )
    key = np.int32(0x7FFFFFFF)
    for column in team_share(team, 0, count):
        key = min(key, np.int32((float_bits(scores[column] + bias) & -TILE_COLUMNS) | column))
    key = team_min(team, key)
    bound = bits_float(np.int32(max(key, 0) & -TILE_COLUMNS)) * rows.unit
    return bound, np.int64(key & (TILE_COLUMNS - 1))


@device_function
def _upper_bound(bounds: Bounds, squared: Scalar) -> Scalar:
    return math.sqrt(np.float32(squared)) * bounds.slack


@device_function
def _limit(bounds: Bounds, squared: Scalar) -> Scalar:
    """The bound above which a centre cannot even tie with one at this squared distance."""
    return np.float32(squared) * bounds.slack * bounds.slack + np.float32(_TINY * _TINY)


@device_function
def _start_list(item: Item, count: Array) -> None:
    group_barrier(item)
    if local_id(item) == 0:
        count[0] = 0
    group_barrier(item)


@device_function
def _list_if(item: Item, condition: Scalar, listed: Array, count: Array, value: Scalar) -> None:
    """Append to a list in local memory. A lone lane needs neither an atomic nor a branch."""
    if local_range(item) == 1:
        listed[count[0]] = value
        count[0] += np.int32(condition)
    elif condition:
        listed[atomic_add(count, 0, 1)] = value


@device_function
def _end_list(item: Item, count: Array) -> Scalar:
    group_barrier(item)
    return np.int64(count[0])
