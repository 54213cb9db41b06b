"""The index for many features: cells, screened on the product tile by rows that need them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Item,
    Local,
    Scalar,
    advance,
    atomic_add,
    device_function,
    group_barrier,
    group_id,
    group_share,
    kernel,
    local_id,
    trailing_zeros,
)
from ..backend.tile import TILE_COLUMNS, Panel
from ..distance.rows import DenseRows, OrderedRows
from ..distance.screen import (
    Screen,
    bound_tile,
    choose_frame,
    make_screen,
    offer_columns,
    pack_columns,
    pack_rows,
    tile_bound,
)
from ..distance.space import Space
from ..matrices import DeviceMatrix
from . import partition
from .heap import Heaps, Neighbors, sorted_neighbors
from .index import Index, Settled
from .shortlist import empty_shortlists, reopen_unsure, settle

_FEWEST_BUSY_GROUPS = 512  # more, each with fewer rows, would only read the columns more often
_SPLIT_DEPTH = 256  # from here on, the rows of all running groups would overflow the cache
_CACHED_BYTES = 24 * 2**20  # a launch visits about this much of the columns, so they stay in cache
_MOST_VISIT_WORDS = 16  # a row's record of visits; past 1,024 cells, cells share a bit


class CellQueries(NamedTuple):
    rows: OrderedRows
    panel: Panel
    assignment: partition.Assignment
    homes: Array

    @property
    def order(self) -> Array:
        return self.assignment.order


class Visits(NamedTuple):
    """For each query, a bit for each cell whose columns it has been offered."""

    bits: Array
    n_words: int
    cells: Array  # the cell of each column

    @device_function
    def covers(self, row: int, column: int) -> bool:
        cell = self.cells[column]
        word = self.bits[row * self.n_words + ((cell >> 6) & (self.n_words - 1))]
        return (word >> (cell & 63)) & 1 != 0


class Sweep(NamedTuple):
    """The queries of one launch, and how far they look."""

    positions: Array
    n_positions: int
    block_rows: int
    own_cells: Array
    homes: Array
    reach: float  # a cell is visited if its bound is under this share of the row's limit
    visits: Visits  # not recorded if it has no words


class Cells(NamedTuple):
    starts: Array
    margins: Array
    half_inverse_spans: Array
    n_cells: int


class Block(NamedTuple):
    """A work-group's local memory."""

    needs: Array  # for each row, a bit for each cell of the current tile of centres
    listed: Array
    n_listed: Array


class CellIndex(Index[CellQueries]):
    """For dense rows under a metric that reduces to the Euclidean one."""

    def __init__(self, space: Space, values: Array) -> None:
        self.device, self.conversion, self.dtype = space.device, space.conversion, space.dtype
        self._space = space
        self._frame = choose_frame(self.device, values)
        self._centres = partition.choose_centres(self.device, self._frame, values)
        self.fitted = self._placed(values)
        self._columns = (
            self.fitted.panel
            if self.device.tile.one_layout
            else pack_columns(self.device, self._frame, values, self.order)
        )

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
        n_rows = queries.order.size
        shortlists = empty_shortlists(self.device, n_rows, k, self.order.size)
        visits = self.no_visits(queries if reach < 1 else None)
        self._sweep(shortlists, self.device.arange(n_rows), queries, reach, visits)
        return shortlists, visits

    def no_visits(self, queries: CellQueries | None = None) -> Visits:
        """An empty record for these queries, or one that records nothing."""
        n_words = min(1 << ((self._cells.n_cells - 1) >> 6).bit_length(), _MOST_VISIT_WORDS)
        bits = self.device.zeros((queries.order.size if queries else 1, n_words), np.int64)
        return Visits(bits, n_words if queries else 0, self.fitted.assignment.cells)

    def mean_columns(self, visits: Visits) -> float:
        """About how many columns a query was offered."""
        n_cells = np.unpackbits(self.device.download(visits.bits).view(np.uint8)).sum()
        return float(n_cells / visits.bits.shape[0] * self.order.size / self._cells.n_cells)

    def _scan(self, consumer: Any, positions: Array, queries: CellQueries) -> None:
        settled = Settled(consumer, queries.rows, self.fitted.rows)
        self._sweep(settled, positions, queries, 1.0, self.no_visits())

    def _sweep(
        self, consumer: Any, positions: Array, queries: CellQueries, reach: float, visits: Visits
    ) -> None:
        device, tile = self.device, self.device.tile
        splits = tile.most_splits if self._columns.depth >= _SPLIT_DEPTH else 1
        most = tile.block_rows
        # Few queries are spread over more groups, or most of the device would wait for a few.
        fair_share = -(-positions.size // min(device.concurrency, _FEWEST_BUSY_GROUPS))
        block_rows = min(fair_share, most)
        homes = queries.assignment.cells, queries.homes
        arguments = (
            Sweep(positions, positions.size, block_rows, *homes, reach, visits),
            self._cells,
            make_screen(device, self._frame, queries.panel, self._columns, splits),
            self._centres.panel,
            Block(Local(np.int64, most), Local(np.int32, most), Local(np.int32, 1)),
            consumer,
        )
        n_groups, n_tiles = (
            -(-positions.size // block_rows),
            -(-self._cells.n_cells // TILE_COLUMNS),
        )
        n_launches = -(-4 * self._columns.values.size // _CACHED_BYTES) if block_rows == most else 1
        step = -(-n_tiles // n_launches)
        for start in range(0, n_tiles, step):
            tiles = start, min(start + step, n_tiles)
            device.for_each_group(
                _sweep_block, n_groups, *tiles, *arguments, lanes=tile.lanes * splits
            )
            self._wait_if_long(positions)

    @functools.cached_property
    def _cells(self) -> Cells:
        device, fitted = self.device, self.fitted
        screen = make_screen(device, self._frame, fitted.panel, self._centres.panel)
        margins = partition.measure_margins(device, screen, fitted.assignment, fitted.homes)
        spans = partition.half_inverse_spans(device, self._centres)
        return Cells(fitted.assignment.starts, margins, spans, margins.shape[0])

    def _placed(self, values: Array) -> CellQueries:
        assignment = partition.assign(self.device, self._frame, values, self._centres)
        return CellQueries(
            OrderedRows(DenseRows(values, values.shape[1], self._space.measure), assignment.order),
            pack_rows(self.device, self._frame, values, assignment.order),
            assignment,
            partition.home_distances(self.device, values, self._centres, assignment),
        )


@kernel
def _sweep_block(
    item: Item,
    first_tile: int,
    stop_tile: int,
    sweep: Sweep,
    cells: Cells,
    screen: Screen,
    centres: Panel,
    block: Block,
    consumer: Any,
) -> None:
    """A group owns a block of queries, and takes them through some tiles of centres.

    Before the first tile they visit their own cells, which set the limits that prune the rest.
    """
    rows = advance(sweep.positions, group_id(item) * sweep.block_rows)
    n_rows = min(sweep.block_rows, sweep.n_positions - group_id(item) * sweep.block_rows)
    to_centres = Screen(screen.rows, centres, screen.unit, screen.tile_rows, screen.memory)
    first_own = sweep.own_cells[rows[0]] // TILE_COLUMNS
    n_own = sweep.own_cells[rows[n_rows - 1]] // TILE_COLUMNS + 1 - first_own
    n_own = 0 if first_tile else n_own
    for step in range(
        n_own + stop_tile - first_tile
    ):  # one loop, so that the visit is compiled once
        first = (first_own + step if step < n_own else first_tile + step - n_own) * TILE_COLUMNS
        if step < n_own:
            for slot in group_share(item, 0, n_rows):
                bit = sweep.own_cells[rows[slot]] - first
                _mark(
                    sweep.visits, block, slot, rows[slot], first, 1 << bit if 0 <= bit < 64 else 0
                )
        else:
            _mark_near_cells(item, rows, n_rows, sweep, cells, to_centres, first, block, consumer)
        _visit_marked(item, rows, n_rows, cells, first, screen, block, consumer)


@device_function
def _mark(visits: Visits, block: Block, slot: int, row: int, first: int, needs: int) -> None:
    block.needs[slot] = needs
    if visits.n_words:
        visits.bits[row * visits.n_words + ((first >> 6) & (visits.n_words - 1))] |= needs


@device_function
def _mark_near_cells(
    item: Item,
    rows: Array,
    n_rows: int,
    sweep: Sweep,
    cells: Cells,
    to_centres: Screen,
    first: int,
    block: Block,
    consumer: Any,
) -> None:
    """Mark the other cells, in one tile of centres, that lie within each row's reach."""
    count = min(TILE_COLUMNS, cells.n_cells - first)
    for base in range(0, n_rows, to_centres.tile_rows):
        n_slots = min(to_centres.tile_rows, n_rows - base)
        bound_tile(item, to_centres, advance(rows, base), n_slots, first, count)
        for slot in group_share(item, 0, n_slots):
            row = rows[base + slot]
            own, home = sweep.own_cells[row], sweep.homes[row]
            radius = np.float32(consumer.limit(row)) * sweep.reach
            pair = own * cells.n_cells + first
            needs: Scalar = 0
            for bit in range(count):
                lead = tile_bound(to_centres, slot, bit) - home + cells.margins[pair + bit]
                gap = (lead if lead > 0 else np.float32(0)) * cells.half_inverse_spans[pair + bit]
                needs |= np.int64(gap * gap < radius) << bit
            needs &= ~(1 << (own - first)) if first <= own < first + count else -1
            _mark(sweep.visits, block, base + slot, row, first, needs)


@device_function
def _visit_marked(
    item: Item,
    rows: Array,
    n_rows: int,
    cells: Cells,
    first: int,
    screen: Screen,
    block: Block,
    consumer: Any,
) -> None:
    """Offer each marked cell's columns to the rows that marked it, gathered into full tiles."""
    group_barrier(item)
    marked = 0
    for slot in range(n_rows):
        marked |= block.needs[slot]
    while marked != 0:
        bit = trailing_zeros(marked)
        marked &= marked - 1
        start, stop = cells.starts[first + bit], cells.starts[first + bit + 1]
        if local_id(item) == 0:
            block.n_listed[0] = 0
        group_barrier(item)
        for slot in group_share(item, 0, n_rows):
            if (
                (block.needs[slot] >> bit) & 1
                and start < stop
                and consumer.wants(rows[slot], start, stop)
            ):
                block.listed[atomic_add(block.n_listed, 0, 1)] = rows[slot]
        group_barrier(item)
        offer_columns(item, screen, block.listed, block.n_listed[0], start, stop, consumer)
        group_barrier(item)
    group_barrier(item)
