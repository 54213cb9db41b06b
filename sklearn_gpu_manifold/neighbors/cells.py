"""The index for many features: cells, screened on the product tile by rows that need them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Static
from ..distance.rows import DenseRows, OrderedRows
from ..distance.space import Space
from ..distance.windows import ColumnWindows, RowWindows
from ..matrices import DeviceMatrix
from . import partition
from .heap import Heaps, Neighbors, sorted_neighbors
from .index import Index, Settled
from .launches import Launcher
from .shares import count_shares, sweep_in_shares
from .shortlist import empty_shortlists, reopen_unsure, settle
from .sweep import Reach, Sweep, Visits, sweep_block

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
        self._columns = ColumnWindows(self.fitted.panels)
        self._centres = self.centres.panel or self._columns.whole.panel  # a lone cell's stands in

    @functools.cached_property
    def cells(self) -> partition.Cells:
        """The bounds between cells."""
        _, panels, assignment, homes = self.fitted
        return partition.measure_cells(self.device, panels, self.centres, assignment, homes)

    @functools.cached_property
    def launcher(self) -> Launcher:
        """What takes sweeps through the cells."""
        return Launcher(self.device, self._columns, self.cells)

    def place(self, data: DeviceMatrix) -> CellQueries:
        return self._placed(self.space.dense(data))

    @property
    def pending_bytes(self) -> int:
        return self._columns.pending_bytes

    def nearest(self, k: int, queries: CellQueries | None = None) -> Neighbors:
        return self._nearest(k, queries or self.fitted, once=False)

    def nearest_once(self, k: int) -> Neighbors:
        return self._nearest(k, self.fitted, once=True)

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
        return Sweep(positions, positions.size, 0, *homes, far, visits or self._unrecorded)

    @functools.cached_property
    def _unrecorded(self) -> Visits:
        return self.no_visits()

    def _nearest(self, k: int, queries: CellQueries, *, once: bool) -> Neighbors:
        """Shortlist by lower bounds, settle those, and search again where a list fell short."""
        shortlists = self._full_shortlists(queries, k, once=once)
        heaps = settle(self.device, shortlists, queries.rows, self.fitted.rows, self.dtype)
        if shortlists.k < self.order.size:
            unsure = self.sweep(reopen_unsure(self.device, shortlists, heaps, k), queries)
            if unsure.n_positions:
                self._feed(heaps, unsure, queries, settles=True, once=once)
        del shortlists  # or their bounds would be held beside the result
        return sorted_neighbors(self.device, heaps, k)

    def _full_shortlists(self, queries: CellQueries, k: int, *, once: bool) -> Heaps:
        """Each query's least lower bounds, at the full reach."""
        sweep = self.sweep(self.device.arange(queries.order.size), queries)
        shortlists = empty_shortlists(self.device, sweep.n_positions, k, self.order.size)
        n_shares = count_shares(self.device, shortlists, self.order.size, self._columns.depth)
        if n_shares == 1:
            self._feed(shortlists, sweep, queries, settles=False, once=once)
        else:
            bounds = self._consumer(shortlists, queries, settles=False)
            sweep_in_shares(self.launcher, sweep, queries.panels, self._centres, bounds, n_shares)
        return shortlists

    def _scan(self, consumer: Any, positions: Array, queries: CellQueries) -> None:
        self._feed(consumer, self.sweep(positions, queries), queries, settles=True)

    def _feed(
        self,
        consumer: Any,
        sweep: Sweep,
        queries: CellQueries,
        *,
        settles: bool,
        once: bool = False,
    ) -> None:
        launch = self.launcher.launch_once if once else self.launcher.launch
        settled = self._consumer(consumer, queries, settles=settles)
        launch(sweep_block, sweep, queries.panels, self._centres, settled)

    def _consumer(self, consumer: Any, queries: CellQueries, *, settles: bool) -> Settled:
        return Settled(consumer, queries.rows, self.fitted.rows, self._flag(settles))

    def _flag(self, value: bool) -> int:
        """One lane a group saves a second compile. With more, unused branches cost registers.

        They also lead Intel's CPU runtime to lose a row's limit after an unwanted column.
        """
        return value if self.device.groups_are_threads else Static(value)

    def _placed(self, values: Array) -> CellQueries:
        assignment = partition.assign(self.device, self._frame, values, self.centres)
        return CellQueries(
            OrderedRows(DenseRows(values, values.shape[1], self.space.measure), assignment.order),
            RowWindows(self.device, self._frame, values, assignment.order),
            assignment,
            partition.home_distances(self.device, values, self.centres, assignment),
        )
