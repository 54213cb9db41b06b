"""The index for many features: cells, screened on the product tile by rows that need them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Local, Static
from ..backend.tile import TILE_COLUMNS
from ..distance.rows import DenseRows, OrderedRows
from ..distance.screen import Screen, pack_columns
from ..distance.space import Space
from ..distance.windows import RowWindows
from ..matrices import DeviceMatrix
from . import partition, shares
from .heap import Heaps, Neighbors, sorted_neighbors
from .index import Index, Settled
from .shortlist import empty_shortlists, reopen_unsure, settle
from .sweep import Block, Reach, Sweep, Visits, sweep_block

_FEWEST_BUSY_GROUPS = 512  # more, each with fewer rows, would only read the columns more often
_SPLIT_DEPTH = 256  # from here on, the rows of all running groups would overflow the cache
_CACHED_BYTES = 24 * 2**20  # a launch visits about this much of the columns, so they stay in cache
_MOST_VISIT_WORDS = 16  # a row's record of visits; past 1,024 cells, cells share a bit


class CellQueries(NamedTuple):
    rows: OrderedRows
    panels: RowWindows
    assignment: partition.Assignment
    homes: Array

    @property
    def order(self) -> Array:
        return self.assignment.order


class CellIndex(Index[CellQueries]):
    """For dense rows under a metric that reduces to the Euclidean one."""

    space: Space

    def __init__(self, space: Space, values: Array) -> None:
        self.device, self.conversion, self.dtype = space.device, space.conversion, space.dtype
        self.space = space
        self._frame = space.frame(values)
        self.centres = partition.choose_centres(self.device, self._frame, values)
        self.fitted = self._placed(values)
        shared = self.fitted.panels.whole if self.device.tile.one_layout else None
        self._columns = shared or pack_columns(self.device, self._frame, values, self.order)
        self._centre_panel = self.centres.panel or self._columns  # a lone cell's only stands in
        self._splits = self.device.tile.most_splits if self._columns.depth >= _SPLIT_DEPTH else 1

    @functools.cached_property
    def cells(self) -> partition.Cells:
        """The bounds between cells."""
        _, panels, assignment, homes = self.fitted
        return partition.measure_cells(self.device, panels, self.centres, assignment, homes)

    def place(self, data: DeviceMatrix) -> CellQueries:
        return self._placed(self.space.dense(data))

    def nearest(self, k: int, queries: CellQueries | None = None) -> Neighbors:
        """Shortlist by lower bounds, settle those, and search again where a list fell short."""
        queries = queries or self.fitted
        shortlists = self._full_shortlists(queries, k)
        heaps = settle(self.device, shortlists, queries.rows, self.fitted.rows, self.dtype)
        if shortlists.k < self.order.size:
            self.scan(heaps, reopen_unsure(self.device, shortlists, heaps, k), queries)
        del shortlists  # or their bounds would be held beside the result
        return sorted_neighbors(self.device, heaps, k)

    def shortlist(self, queries: CellQueries, k: int, reach: float = 1.0) -> tuple[Heaps, Visits]:
        """Each query's least lower bounds. Short of the full reach, also the cells it visited."""
        everyone = self.device.arange(queries.order.size)
        shortlists = empty_shortlists(self.device, everyone.size, k, self.order.size)
        visits = self.no_visits(queries if reach < 1 else None)
        self.fill_shortlists(shortlists, self.sweep(everyone, queries, reach, visits), queries)
        return shortlists, visits

    def fill_shortlists(self, shortlists: Heaps, sweep: Sweep, queries: CellQueries) -> None:
        """Offer lower bounds to the empty lists of a sweep's queries."""
        self._feed(shortlists, sweep, queries, settles=False)

    def no_visits(self, queries: CellQueries | None = None, *, shares_bits: bool = True) -> Visits:
        """An empty record for these queries, or one that records nothing."""
        n_words = 1 << ((self.cells.n_cells - 1) >> 6).bit_length()
        n_words = min(n_words, _MOST_VISIT_WORDS) if shares_bits else n_words
        bits = self.device.zeros((queries.order.size if queries else 1, n_words), np.int64)
        return Visits(bits, n_words if queries else 0, self.fitted.assignment.cells)

    def mean_columns(self, visits: Visits) -> float:
        """About how many columns a query was offered."""
        n_cells = np.unpackbits(self.device.download(visits.bits).view(np.uint8)).sum()
        return float(n_cells / visits.bits.shape[0] * self.order.size / self.cells.n_cells)

    def sweep(
        self,
        positions: Array,
        queries: CellQueries,
        reach: float = 1.0,
        visits: Visits | None = None,
    ) -> Sweep:
        """The queries at these positions, looking as far as a share of their limits."""
        far = Reach(reach, self._flag(False), queries.homes)
        homes = queries.assignment.cells, queries.homes
        return Sweep(positions, positions.size, 0, *homes, far, visits or self.no_visits())

    def launch(
        self, kernel: Callable[..., None], sweep: Sweep, queries: CellQueries, *arguments: Any
    ) -> None:
        """Give a group to each block of a sweep's queries, for some tiles of centres at a time."""
        n_tiles = -(-self.cells.n_cells // TILE_COLUMNS)
        for blocks, screen in self._windows(sweep, queries):
            is_full = blocks.block_rows == self.device.tile.block_rows
            n_launches = -(-4 * self._columns.values.size // _CACHED_BYTES) if is_full else 1
            step = -(-n_tiles // n_launches)
            for start in range(0, n_tiles, step):
                tiles = start, min(start + step, n_tiles)
                self._run(kernel, blocks.n_blocks, tiles, blocks, self.cells, screen, *arguments)
                self._wait_if_long(blocks.positions)

    def _full_shortlists(self, queries: CellQueries, k: int) -> Heaps:
        """At the full reach. Few queries visit their own cells, and then share out the others."""
        device, n_columns = self.device, self.order.size
        sweep = self.sweep(device.arange(queries.order.size), queries)
        shortlists = empty_shortlists(device, sweep.n_positions, k, n_columns)
        n_shares = shares.count_shares(device, shortlists, n_columns, self._columns.depth)
        if n_shares == 1:
            self.fill_shortlists(shortlists, sweep, queries)
            return shortlists
        cells = self.cells if self.centres.panel else shares.even_slices(device, n_columns)
        centres, bounds = self._centre_panel, self._consumer(shortlists, queries, settles=False)
        for blocks, screen in self._windows(sweep, queries):
            self._run(sweep_block, blocks.n_blocks, (0, 0), blocks, cells, screen, centres, bounds)
        lists = shares.empty_share_lists(device, shortlists, n_shares)
        for blocks, screen in self._windows(sweep, queries):
            blocks = blocks._replace(block_rows=device.tile.block_rows)
            counts, arguments = (blocks.n_blocks, n_shares), (blocks, cells, screen, centres, lists)
            self._run(shares.sweep_share, blocks.n_blocks * n_shares, counts, *arguments)
        shares.merge_share_lists(device, lists, shortlists)
        return shortlists

    def _windows(self, sweep: Sweep, queries: CellQueries) -> Iterator[tuple[Sweep, Screen]]:
        """The sweep for each window of packed queries, with its screen.

        Few queries are spread over more groups, or most of the device would wait for a few.
        """
        n_groups = min(self.device.concurrency, _FEWEST_BUSY_GROUPS)
        for part, screen in queries.panels.screens(sweep.positions, self._columns, self._splits):
            rows = min(-(-part.size // n_groups), self.device.tile.block_rows)
            yield sweep._replace(positions=part, n_positions=part.size, block_rows=rows), screen

    def _run(
        self,
        kernel: Callable[..., None],
        n_groups: int,
        numbers: tuple[int, int],
        blocks: Sweep,
        cells: partition.Cells,
        screen: Screen,
        *arguments: Any,
    ) -> None:
        """Launch a kernel that takes these, then a `Block`, then its own arguments."""
        most, lanes = self.device.tile.block_rows, self.device.tile.lanes * self._splits
        block = Block(Local(np.int64, most), Local(np.int32, most), Local(np.int32, 1))
        arguments = *numbers, blocks, cells, screen, block, *arguments
        self.device.for_each_group(kernel, n_groups, *arguments, lanes=lanes)

    def _scan(self, consumer: Any, positions: Array, queries: CellQueries) -> None:
        self._feed(consumer, self.sweep(positions, queries), queries, settles=True)

    def _feed(self, consumer: Any, sweep: Sweep, queries: CellQueries, *, settles: bool) -> None:
        settled = self._consumer(consumer, queries, settles=settles)
        self.launch(sweep_block, sweep, queries, self._centre_panel, settled)

    def _consumer(self, consumer: Any, queries: CellQueries, *, settles: bool) -> Settled:
        return Settled(consumer, queries.rows, self.fitted.rows, self._flag(settles))

    def _flag(self, value: bool) -> int:
        """One lane a group saves a second compile. With more, unused branches cost registers.

        They also lead Intel's CPU runtime to lose a row's limit after an unwanted column.
        """
        return Static(value) if self.device.max_lanes > 1 else value

    def _placed(self, values: Array) -> CellQueries:
        assignment = partition.assign(self.device, self._frame, values, self.centres)
        return CellQueries(
            OrderedRows(DenseRows(values, values.shape[1], self.space.measure), assignment.order),
            RowWindows(self.device, self._frame, values, assignment.order),
            assignment,
            partition.home_distances(self.device, values, self.centres, assignment),
        )
