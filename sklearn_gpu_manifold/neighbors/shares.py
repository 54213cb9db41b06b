"""Few queries on a GPU: many groups take the same queries, each through a share of the columns.

A group walks its columns in turn, so one group for a query would leave the device idle for as long
as that walk takes. Each share gets a list of its own, and the lists are merged.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Item,
    Scalar,
    Team,
    advance,
    device_function,
    group_id,
    kernel,
    team_barrier,
    team_lane,
    team_min,
)
from ..backend.tile import TILE_COLUMNS, Panel
from ..distance.screen import Screen, against
from ..distance.windows import RowWindows
from ..graph.bisection import first_not_below
from .heap import Heaps, is_order_free
from .index import Settled
from .launches import OWN_CELLS, Launcher
from .partition import Cells, is_partitioned
from .sweep import Block, Sweep, block_of, mark_near_cells, sweep_block, visit_marked

_MOST_SHARES, _LEAST_COLUMNS = 256, 2 * TILE_COLUMNS
# Fewer do not pay for their launches and their lists. By whether there are cells: those give each
# list a tight limit to start from, and leave some queries far more to do than others.
_FEWEST_SHARES = {True: 4, False: 32}
# Nor does a walk shorter than this for each place in a list, since every share fills a list anew.
# Its length is columns x depth, where a tile costs as much as this depth at least.
_WALK_PER_PLACE, _LEAST_DEPTH = 2**17, 128
_MEMORY_SHARE = 1 / 8  # of what is free, for the lists
_MERGING_LANES = 32


def count_shares(device: Device, shortlists: Heaps, n_columns: int, depth: int) -> int:
    """How many shares keep the device busy with these queries. 1 where sharing does not pay."""
    n_blocks = -(-len(shortlists.columns) // device.tile.block_rows)
    n_shares = min(device.concurrency // n_blocks, n_columns // _LEAST_COLUMNS, _MOST_SHARES)
    is_short = n_columns * max(depth, _LEAST_DEPTH) < _WALK_PER_PLACE * shortlists.k
    are_few = n_shares < _FEWEST_SHARES[is_partitioned(device, n_columns)]
    if are_few or is_short or not is_order_free(device, shortlists):
        return 1
    n_bytes = 8 * n_shares * shortlists.columns.size
    return max(int(n_shares * device.share_that_fits(n_bytes / _MEMORY_SHARE)), 1)


def sweep_in_shares(
    launcher: Launcher,
    sweep: Sweep,
    rows: RowWindows,
    centres: Panel,
    bounds: Settled,
    n_shares: int,
) -> None:
    """Fill the shortlists behind `bounds`: from the queries' own cells, then from the shares."""
    device, columns, shortlists = rows.device, launcher.columns, bounds.consumer
    cells = launcher.cells if launcher.cells.n_cells > 1 else _slices(device, columns.n_columns)
    for blocks, screen in launcher.blocks(sweep, rows, columns.whole, device.concurrency):
        given = blocks, cells, screen, launcher.block, centres
        launcher.run(sweep_block, blocks.n_blocks, OWN_CELLS, *given, bounds)

    # A share's heap takes only what the query's shortlist would take.
    shape = len(shortlists.columns), n_shares * shortlists.k
    lists = Heaps(device.empty(shape, np.int32), device.empty(shape, np.float32), shortlists.k)
    lists.distances[:] = shortlists.distances[:, :1]
    for blocks, screen in launcher.blocks(sweep, rows, columns.whole, n_groups=1):
        given = blocks, cells, screen, launcher.block, centres
        n_groups = blocks.n_blocks * n_shares
        launcher.run(_sweep_share, n_groups, blocks.n_blocks, n_shares, *given, lists)
    device.for_each_team(_merge_row, shape[0], lists, shape[1], shortlists, width=_MERGING_LANES)


def _slices(device: Device, n_columns: int) -> Cells:
    """A lone cell cut into a tile of cells, with no bound from the first to any other.

    The margins of -infinity outweigh whatever is read of a lone cell's homes and centres.
    """
    starts = device.upload(np.arange(TILE_COLUMNS + 1) * n_columns // TILE_COLUMNS)
    margins = device.full(TILE_COLUMNS, -np.inf, np.float32)
    return Cells(starts, margins, device.zeros(TILE_COLUMNS, np.float32), TILE_COLUMNS)


class _Share(NamedTuple):
    """One share's columns, and their consumer."""

    lists: Heaps
    n_shares: int
    share: int
    first_column: int
    stop_column: int
    starts: Array

    @device_function
    def columns_of(self, cell: int) -> tuple[int, int]:
        start, stop = self.starts[cell], self.starts[cell + 1]
        return max(start, self.first_column), min(stop, self.stop_column)

    @device_function
    def limit(self, row: int) -> Scalar:
        return self.lists.limit(row * self.n_shares + self.share)

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        return True

    @device_function
    def offer(self, row: int, column: int, bound: Scalar) -> None:
        self.lists.offer(row * self.n_shares + self.share, column, bound)


@kernel
def _sweep_share(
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
    """A group takes a block of queries through a share of the columns, their own cells apart.

    Shares cut across cells, since a few cells may hold many of the columns.
    """
    number, (rows, n_rows) = group_id(item) // n_blocks, block_of(group_id(item) % n_blocks, sweep)
    n_columns, ends = cells.starts[cells.n_cells], advance(cells.starts, 1)
    start, stop = number * n_columns // n_shares, (number + 1) * n_columns // n_shares
    share, to_centres = (
        _Share(lists, n_shares, number, start, stop, cells.starts),
        against(screen, centres),
    )
    first_cell = first_not_below(ends, 0, cells.n_cells, start + 1)
    last_cell = first_not_below(ends, 0, cells.n_cells, stop)
    for first in range(first_cell & -TILE_COLUMNS, last_cell + 1, TILE_COLUMNS):
        mark_near_cells(item, rows, n_rows, sweep, cells, to_centres, first, block, share)
        visit_marked(item, rows, n_rows, share, first, screen, block, share)


@kernel
def _merge_row(team: Team, row: int, lists: Heaps, width: int, shortlists: Heaps) -> None:
    """A team owns a query. Its lanes read a bound each, and offer them in turn, the least first.

    A place that no share has filled is never under the limit.
    """
    limit, lane, stop = shortlists.limit(row), team_lane(team), (row + 1) * width
    for first in range(row * width, stop, team):
        bound = lists.distances[first + lane] if first + lane < stop else np.float32(np.inf)
        while team_min(team, bound) < limit:
            is_least = bound == team_min(team, bound)
            if lane == team_min(team, lane if is_least else team):
                shortlists.offer(row, lists.columns[first + lane], bound)
                bound = np.float32(np.inf)
            team_barrier(team)
            limit = shortlists.limit(row)
            team_barrier(team)
    if limit <= 0 and lane == 0:  # which copies of a row were kept depends on the shares
        shortlists.distances[row * shortlists.k] = np.float32(-1)  # so that it is searched again
