"""The index for many features: cells, screened on the product tile by rows that need them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Local, Static
from ..backend.tile import TILE_COLUMNS
from ..distance.rows import DenseRows, OrderedRows
from ..distance.screen import pack_columns
from ..distance.space import Space
from ..distance.windows import RowWindows
from ..matrices import DeviceMatrix
from . import partition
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

    def __init__(self, space: Space, values: Array) -> None:
        self.device, self.conversion, self.dtype = space.device, space.conversion, space.dtype
        self._space = space
        self._frame = space.frame(values)
        self.centres = partition.choose_centres(self.device, self._frame, values)
        self.fitted = self._placed(values)
        shared = self.fitted.panels.whole if self.device.tile.one_layout else None
        self._columns = shared or pack_columns(self.device, self._frame, values, self.order)

    @functools.cached_property
    def cells(self) -> partition.Cells:
        """The bounds between cells."""
        _, panels, assignment, homes = self.fitted
        return partition.measure_cells(self.device, panels, self.centres, assignment, homes)

    def place(self, data: DeviceMatrix) -> CellQueries:
        return self._placed(self._space.dense(data))

    def nearest(self, k: int, queries: CellQueries | None = None) -> Neighbors:
        """Shortlist by lower bounds, settle those, and search again where a list fell short."""
        queries = queries or self.fitted
        shortlists, _ = self.shortlist(queries, k)
        heaps = settle(self.device, shortlists, queries.rows, self.fitted.rows, self.dtype)
        if shortlists.k < self.order.size:
            self.scan(heaps, reopen_unsure(self.device, shortlists, heaps, k), queries)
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
        device, tile = self.device, self.device.tile
        splits = tile.most_splits if self._columns.depth >= _SPLIT_DEPTH else 1
        most, n_tiles = tile.block_rows, -(-self.cells.n_cells // TILE_COLUMNS)
        block = Block(Local(np.int64, most), Local(np.int32, most), Local(np.int32, 1))
        for part, screen in queries.panels.screens(sweep.positions, self._columns, splits):
            # Few queries are spread over more groups, or most of the device would wait for a few.
            rows = min(-(-part.size // min(device.concurrency, _FEWEST_BUSY_GROUPS)), most)
            blocks = sweep._replace(positions=part, n_positions=part.size, block_rows=rows)
            n_launches = -(-4 * self._columns.values.size // _CACHED_BYTES) if rows == most else 1
            step = -(-n_tiles // n_launches)
            for start in range(0, n_tiles, step):
                device.for_each_group(
                    kernel,
                    -(-part.size // rows),
                    *(start, min(start + step, n_tiles), blocks, self.cells, screen, block),
                    *arguments,
                    lanes=tile.lanes * splits,
                )
                self._wait_if_long(part)

    def _scan(self, consumer: Any, positions: Array, queries: CellQueries) -> None:
        self._feed(consumer, self.sweep(positions, queries), queries, settles=True)

    def _feed(self, consumer: Any, sweep: Sweep, queries: CellQueries, *, settles: bool) -> None:
        settled = Settled(consumer, queries.rows, self.fitted.rows, self._flag(settles))
        self.launch(sweep_block, sweep, queries, self.centres.panel or self._columns, settled)

    def _flag(self, value: bool) -> int:
        """One lane a group saves a second compile. With more, unused branches cost registers.

        They also lead Intel's CPU runtime to lose a row's limit after an unwanted column.
        """
        return Static(value) if self.device.max_lanes > 1 else value

    def _placed(self, values: Array) -> CellQueries:
        assignment = partition.assign(self.device, self._frame, values, self.centres)
        return CellQueries(
            OrderedRows(DenseRows(values, values.shape[1], self._space.measure), assignment.order),
            RowWindows(self.device, self._frame, values, assignment.order),
            assignment,
            partition.home_distances(self.device, values, self.centres, assignment),
        )
