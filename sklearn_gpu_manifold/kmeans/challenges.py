"""The second step of an assignment: tiles renew the lower bounds, and find challengers."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Item,
    Local,
    Scalar,
    Static,
    Team,
    advance,
    atomic_min,
    bits_float,
    device_function,
    float_bits,
    group_barrier,
    group_id,
    group_share,
    kernel,
    local_id,
    local_range,
    trailing_zeros,
)
from ..backend.tile import SCORE_STRIDE, TILE_COLUMNS, TileMemory
from ..distance.screen import tile_memory
from .bounds import IS_HALTED, N_QUEUED, Bounds, Queue, lower_index, make_challenge
from .lists import end_list, list_if, start_list
from .rows import PADDING_BIAS, Centers, Rows
from .samples import Samples

_MOST_CHUNK_ROWS = 1024  # more fill the tiles better, but take local memory
_CHUNK_ROWS_PER_GROUP = 64  # a row needs one or two groups, so this many fill a tile or two
_WORD = 32


class _Rivals(NamedTuple):
    """For each tile row, what one group of centres has shown so far. Bounds are squared."""

    own: Array
    bias: Array
    to_beat: Array  # the row's challenge
    least: Array
    second: Array  # valid only if `least` makes a challenge
    center: Array


def challenge_rows(samples: Samples, centers: Centers, bounds: Bounds, queue: Queue) -> None:
    """Pass each queued row over the groups that it needs."""
    device, tile_rows = samples.device, samples.device.tile.rows
    # A CPU keeps a chunk's rows in its cache for all groups. A GPU keeps a group for all chunks.
    n_passes = bounds.n_groups if device.is_wide else 1
    least = min(_CHUNK_ROWS_PER_GROUP * bounds.n_groups, _MOST_CHUNK_ROWS)
    n_chunks = -(-queue.rows.size // max(samples.share(queue.rows.size, _MOST_CHUNK_ROWS), least))
    kinds = (np.int32, np.float32, np.int64, np.float32, np.float32, np.int32)
    device.for_each_group(
        _challenge_chunk,
        n_chunks * n_passes,
        *(samples.team, samples.rows, centers, bounds, queue),
        *(
            n_chunks,
            least if device.is_wide else _MOST_CHUNK_ROWS // 2,
            bounds.n_groups // n_passes,
        ),
        *(Static(tile_rows), Static(device.is_wide), tile_memory(device)),
        _Rivals._make(Local(dtype, tile_rows) for dtype in kinds),
        *(Local(np.int16, _MOST_CHUNK_ROWS), Local(np.int32, 1)),
        lanes=device.tile.lanes,
    )


@kernel
def _challenge_chunk(
    item: Item,
    team: Team,
    rows: Rows,
    centers: Centers,
    bounds: Bounds,
    queue: Queue,
    n_chunks: int,
    least_size: int,
    n_groups: int,
    tile_rows: int,
    whole_tiles: int,
    tile: TileMemory,
    rivals: _Rivals,
    listed: Array,
    count: Array,
) -> None:
    """A work-group owns the lower bounds of a chunk of the queue for `n_groups` groups.

    With `whole_tiles`, loops over columns unroll. The panel's padding is further than any centre.
    """
    n_queued = queue.counters[N_QUEUED]
    size = max((n_queued + n_chunks * _WORD - 1) // (n_chunks * _WORD) * _WORD, least_size)
    start, first_group = group_id(item) % n_chunks * size, group_id(item) // n_chunks * n_groups
    n_entries = min(size, n_queued - start)
    if n_entries <= 0 or queue.counters[IS_HALTED]:
        return
    for group in range(first_group, first_group + n_groups):
        n_listed = _list_needy(item, advance(queue.needs, start), n_entries, group, listed, count)
        for base in range(0, n_listed, tile_rows):
            n_rows = min(tile_rows, n_listed - base)
            for index in group_share(item, 0, n_rows):
                entry = start + listed[base + index]
                row, to_beat = queue.rows[entry], queue.challenges[entry]
                own, bias = bounds.nearest[row], rows.panel.bias[row]
                tile.positions[index], rivals.to_beat[index] = row, to_beat
                rivals.own[index], rivals.bias[index] = own, bias
                tile.limits[index] = rivals.least[index] = np.float32(np.inf)
            stop = min((group + 1) * bounds.group_size, centers.size)
            for first in range(group * bounds.group_size, stop, TILE_COLUMNS):
                n_columns = TILE_COLUMNS if whole_tiles else min(TILE_COLUMNS, stop - first)
                group_barrier(item)
                rows.score_tile(item, team, n_rows, centers, first, n_columns, tile)
                group_barrier(item)
                for index in group_share(item, 0, n_rows):
                    _note_rivals(rows, tile, rivals, index, first, n_columns)
            for index in group_share(item, 0, n_rows):
                least = rivals.least[index]
                bounds.lower[lower_index(bounds, tile.positions[index], group)] = math.sqrt(least)
                if _is_challenge(rivals, index, least):
                    challenge = make_challenge(least, rivals.second[index], rivals.center[index])
                    atomic_min(queue.challenges, start + listed[base + index], challenge)


@device_function
def _list_needy(
    item: Item, needs: Array, n_entries: int, group: int, listed: Array, count: Array
) -> Scalar:
    """List the entries that need a group. A lane reads a word's worth before it appends any."""
    start_list(item, count)
    lanes = local_range(item)
    for start in range(local_id(item), n_entries, _WORD * lanes):
        word = 0
        for bit in range(min(_WORD, (n_entries - start + lanes - 1) // lanes)):
            word |= (np.int64(needs[start + bit * lanes]) >> group & 1) << bit
        while word != 0:
            list_if(item, True, listed, count, start + trailing_zeros(word) * lanes)
            word &= word - 1
    return end_list(item, count)


@device_function
def _note_rivals(
    rows: Rows, tile: TileMemory, rivals: _Rivals, index: int, first: int, count: int
) -> None:
    """Take one row of a tile's scores, less its own centre, into `rivals`."""
    scores, bias = advance(tile.scores, index * SCORE_STRIDE), rivals.bias[index]
    if first <= rivals.own[index] < first + count:
        scores[rivals.own[index] - first] = np.inf
    bound, column = _least_bound(scores, count, bias, rows.unit)
    least = rivals.least[index]
    if bound >= least:
        rivals.second[index] = min(rivals.second[index], bound)
        return
    rivals.least[index], rivals.center[index] = bound, first + column
    if _is_challenge(rivals, index, bound):
        scores[column] = np.inf
        rivals.second[index] = min(least, _least_bound(scores, count, bias, rows.unit)[0])


@device_function
def _is_challenge(rivals: _Rivals, index: int, bound: Scalar) -> bool:
    is_real = bound < np.float32(np.inf)
    return is_real and make_challenge(bound, np.float32(0), 0) <= rivals.to_beat[index]


@device_function
def _least_bound(scores: Array, count: int, bias: Scalar, unit: float) -> tuple[Scalar, Scalar]:
    """The least bound and its column, which travels in the float's lowest bits."""
    key = np.int32(0x7FFFFFFF)
    for column in range(count):
        key = min(key, np.int32((float_bits(scores[column] + bias) & -TILE_COLUMNS) | column))
    least = bits_float(np.int32(max(key, 0) & -TILE_COLUMNS))
    bound = least * unit if least < np.float32(PADDING_BIAS / 2) else np.float32(np.inf)
    return bound, key & (TILE_COLUMNS - 1)
