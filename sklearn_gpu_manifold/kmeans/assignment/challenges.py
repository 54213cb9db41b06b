"""The second step of an assignment: tiles renew the lower bounds, and find challengers."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...backend import (
    Array,
    Item,
    Local,
    Scalar,
    Static,
    Team,
    advance,
    atomic_min,
    device_function,
    fast_divide,
    group_barrier,
    group_id,
    group_share,
    kernel,
    local_id,
    local_range,
    resident_lanes,
    trailing_zeros,
)
from ...backend.ranking import Ranking
from ...backend.tile import TILE_COLUMNS, TileMemory
from ...distance.screen import tile_memory
from ..lists import end_list, list_if, start_list
from ..rows import Centers, DenseRows, Rows
from ..samples import Samples
from .bounds import (
    IS_HALTED,
    LARGEST_BOUND,
    N_QUEUED,
    Bounds,
    Queue,
    challenge_ceiling,
    lower_index,
    make_challenge,
)

_MOST_CHUNK_ROWS = 1024  # more fill the tiles better, but take local memory
_CHUNK_ROWS_PER_GROUP = 64  # a row needs one or two groups, so this many fill a tile or two
CACHED_VALUES = 2**17  # about half of a core's second-level cache
_WORD = 32


class _Rivals(NamedTuple):
    """For each tile row, what one group of centres has shown so far. In the tile's units."""

    least: Array
    second: Array  # tight only if `least` makes a challenge
    center: Array


def challenge_rows(samples: Samples, centers: Centers, bounds: Bounds, queue: Queue) -> None:
    """Pass each queued row over the groups that it needs."""
    device, tile_rows = samples.device, samples.device.tile.rows
    # A CPU keeps a chunk's rows in its cache for all groups. A GPU keeps a group for all chunks.
    n_passes = bounds.n_groups if device.is_wide else 1
    if device.is_wide:
        least = min(_CHUNK_ROWS_PER_GROUP * max(bounds.n_groups - 1, 1), _MOST_CHUNK_ROWS)
        most = max(samples.share(queue.rows.size, _MOST_CHUNK_ROWS), least)
    else:
        cached = min(CACHED_VALUES // max(samples.rows.panel.depth, 1), _MOST_CHUNK_ROWS)
        least = most = samples.share(queue.rows.size, max(cached, 2 * _WORD) // _WORD * _WORD)
    n_chunks = -(-queue.rows.size // most)
    # A CPU's lanes take turns, which pays only in the product tile. Sparse rows do without it.
    shares_rows = device.is_wide or isinstance(samples.rows, DenseRows)
    floats, integers = Local(np.float32, tile_rows), Local(np.int32, tile_rows)
    device.for_each_group(
        _challenge_chunk,
        n_chunks * n_passes,
        *(samples.team, samples.packed(), centers, bounds, queue, n_chunks, least),
        *(bounds.n_groups // n_passes, Static(tile_rows), tile_memory(device)),
        Ranking(bounds.nearest, floats, floats, floats, integers),
        _Rivals(floats, floats, integers),
        *(Local(np.int16, _MOST_CHUNK_ROWS), Local(np.int32, 1)),
        lanes=device.tile.lanes if shares_rows else 1,
    )


@resident_lanes(384)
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
    tile: TileMemory,
    ranking: Ranking,
    rivals: _Rivals,
    listed: Array,
    count: Array,
) -> None:
    """A work-group owns the lower bounds of a chunk of the queue for `n_groups` groups."""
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
                tile.positions[index], tile.limits[index] = row, np.inf
                ranking.cutoffs[index] = fast_divide(challenge_ceiling(to_beat), rows.unit)
                rivals.least[index] = rivals.second[index] = np.float32(np.inf)
            stop = min((group + 1) * bounds.group_size, centers.size)
            for first in range(group * bounds.group_size, stop, TILE_COLUMNS):
                n_columns = min(TILE_COLUMNS, stop - first)
                group_barrier(item)
                rows.rank_centers(item, team, n_rows, centers, first, n_columns, tile, ranking)
                group_barrier(item)
                for index in group_share(item, 0, n_rows):
                    _merge(rivals, ranking, index, first)
            for index in group_share(item, 0, n_rows):
                least, second = rivals.least[index] * rows.unit, rivals.second[index] * rows.unit
                bounds.lower[lower_index(bounds, tile.positions[index], group)] = math.sqrt(least)
                if rivals.least[index] <= min(ranking.cutoffs[index], np.float32(LARGEST_BOUND)):
                    challenge = make_challenge(least, second, rivals.center[index])
                    atomic_min(queue.challenges, start + listed[base + index], challenge)


@device_function
def _list_needy(
    item: Item, needs: Array, n_entries: int, group: int, listed: Array, count: Array
) -> Scalar:
    """List the entries that need a group. A lane reads a word's worth before it appends any."""
    start_list(item, count)
    lanes = local_range(item)
    for start in range(local_id(item), n_entries, _WORD * lanes):
        word: Scalar = 0
        for bit in range(min(_WORD, (n_entries - start + lanes - 1) // lanes)):
            word |= (np.int64(needs[start + bit * lanes]) >> group & 1) << bit
        while word != 0:
            list_if(item, True, listed, count, start + trailing_zeros(word) * lanes)
            word &= word - 1
    return end_list(item, count)


@device_function
def _merge(rivals: _Rivals, ranking: Ranking, index: int, first: int) -> None:
    """Take one row of a tile's ranking into its group's."""
    old, new = rivals.least[index], ranking.least[index]
    rivals.second[index] = min(rivals.second[index], ranking.second[index], max(old, new))
    if new < old:
        rivals.least[index], rivals.center[index] = new, first + ranking.columns[index]
        ranking.cutoffs[index] = min(ranking.cutoffs[index], new)
