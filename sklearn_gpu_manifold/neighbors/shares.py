"""Few queries on a GPU: many groups take the same queries, each through a share of the cells.

A group walks its columns in turn, so one group for a query would leave the device idle for as long
as that walk takes. Each share gets a list of its own, and the lists are merged.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import Device, Item, Scalar, Team, advance, device_function, group_id, kernel
from ..backend.tile import TILE_COLUMNS, Panel
from ..distance.screen import Screen, against
from .heap import LONGEST_RANKED, Heaps
from .partition import Cells
from .sweep import Block, Sweep, mark_near_cells, visit_marked

# By `is_wide`. A CPU has too few threads to gain, and its result must not depend on their number.
_MOST_SHARES = {False: 1, True: 64}
_FEWEST_SHARES = 4  # fewer do not pay for their launches and their lists
# Nor does a walk shorter than this for each place in a list, since every share fills a list anew.
# Its length is columns x depth, where a tile costs as much as this depth at least.
_WALK_PER_PLACE, _LEAST_DEPTH = 2**19, 128
_MEMORY_SHARE = 1 / 8  # of what is free, for the lists


def count_shares(device: Device, shortlists: Heaps, n_columns: int, depth: int) -> int:
    """How many shares keep the device busy with these queries. 1 where sharing does not pay."""
    n_blocks = -(-len(shortlists.columns) // device.tile.block_rows)
    n_shares = min(device.concurrency // n_blocks, _MOST_SHARES[device.is_wide])
    is_short = n_columns * max(depth, _LEAST_DEPTH) < _WALK_PER_PLACE * shortlists.k
    # Only ranked lists come out in an order that does not show how they were filled.
    if n_shares < _FEWEST_SHARES or is_short or shortlists.k > LONGEST_RANKED:
        return 1
    n_bytes = 8 * n_shares * shortlists.columns.size
    return max(int(n_shares * device.share_that_fits(n_bytes / _MEMORY_SHARE)), 1)


def even_slices(device: Device, n_columns: int) -> Cells:
    """A lone cell cut into a tile of cells, with no bound from the first to any other.

    The margins of -infinity outweigh whatever is read of a lone cell's homes and centres.
    """
    starts = device.upload(np.arange(TILE_COLUMNS + 1) * n_columns // TILE_COLUMNS)
    margins = device.full(TILE_COLUMNS, -np.inf, np.float32)
    return Cells(starts, margins, device.zeros(TILE_COLUMNS, np.float32), TILE_COLUMNS)


def empty_share_lists(device: Device, shortlists: Heaps, n_shares: int) -> Heaps:
    """For each query, a heap for each share, that takes only what its shortlist would take."""
    shape = len(shortlists.columns), n_shares * shortlists.k
    lists = Heaps(device.zeros(shape, np.int32), device.empty(shape, np.float32), shortlists.k)
    lists.distances[:] = shortlists.distances[:, :1]
    return lists


def merge_share_lists(device: Device, lists: Heaps, shortlists: Heaps) -> None:
    """Offer all that the shares have found to the shortlists."""
    n_rows, width = lists.columns.shape
    device.for_each_team(_merge_row, n_rows, lists, width, shortlists, width=1)


class _Share(NamedTuple):
    """The consumer of one share's columns."""

    lists: Heaps
    n_shares: int
    share: int
    first_column: int
    stop_column: int

    @device_function
    def limit(self, row: int) -> Scalar:
        return self.lists.limit(row * self.n_shares + self.share)

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        return self.first_column <= start < self.stop_column

    @device_function
    def offer(self, row: int, column: int, bound: Scalar) -> None:
        self.lists.offer(row * self.n_shares + self.share, column, bound)


@kernel
def sweep_share(
    item: Item,
    n_blocks: int,
    n_shares: int,
    sweep: Sweep,
    cells: Cells,
    screen: Screen,
    block: Block,
    centres: Panel,
    lists: Heaps,
) -> None:
    """A group takes a block of queries through a share of the cells, their own cells apart."""
    share, first_row = group_id(item) // n_blocks, group_id(item) % n_blocks * sweep.block_rows
    rows = advance(sweep.positions, first_row)
    n_rows = min(sweep.block_rows, sweep.n_positions - first_row)
    start, stop = share * cells.n_cells // n_shares, (share + 1) * cells.n_cells // n_shares
    consumer = _Share(lists, n_shares, share, cells.starts[start], cells.starts[stop])
    to_centres = against(screen, centres)
    for first in range(start & -TILE_COLUMNS, stop, TILE_COLUMNS):
        mark_near_cells(item, rows, n_rows, sweep, cells, to_centres, first, block, consumer)
        visit_marked(item, rows, n_rows, cells, first, screen, block, consumer)


@kernel
def _merge_row(_: Team, row: int, lists: Heaps, width: int, shortlists: Heaps) -> None:
    """An item owns a query. A place that no share has filled is never under its limit."""
    limit = shortlists.limit(row)
    for place in range(row * width, (row + 1) * width):
        if lists.distances[place] < limit:
            shortlists.offer(row, lists.columns[place], lists.distances[place])
            limit = shortlists.limit(row)
    if limit <= 0:  # which of a row's copies the shares kept depends on their number
        shortlists.distances[row * shortlists.k] = np.float32(-1)  # so that it is searched again
