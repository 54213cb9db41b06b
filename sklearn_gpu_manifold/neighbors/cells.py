"""The index for many features: cells, screened on the product tile by rows that need them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Item,
    Local,
    Static,
    Team,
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
from .heap import Heaps, Neighbors, empty_heaps, sorted_neighbors
from .index import Index, Settled

# Beyond k, a shortlist holds 2 columns, and this many times the tile's rounding share of k + 24.
# A longer one costs distances; a shorter one leaves more rows to search again.
_SPARE_COLUMNS = 32


class CellQueries(NamedTuple):
    rows: OrderedRows
    panel: Panel
    assignment: partition.Assignment
    homes: Array

    @property
    def order(self) -> Array:
        return self.assignment.order


class Ring(NamedTuple):
    """Which cells a sweep visits: those whose bound is from `covered` up to `reach` x the limit."""

    covered: (
        Array  # for each query; negative before its first sweep, which starts with its own cell
    )
    reach: float


class Cells(NamedTuple):
    starts: Array
    margins: Array
    half_inverse_spans: Array
    n_cells: int


class Block(NamedTuple):
    """A work-group's local memory."""

    size: int
    needs: Array  # for each row, a bit for each cell of the current tile of centres
    radii: Array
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
        shortlists = self.empty_shortlists(queries, k)
        self.sweep(shortlists, self.device.arange(queries.order.size), queries)
        heaps = self.settle(shortlists, queries, k)
        if shortlists.k < self.order.size:
            unsure = self.device.empty(queries.order.size, np.int32)
            self.device.for_each(_reopen_unsure, unsure.size, shortlists, heaps, unsure)
            self.scan(heaps, self.device.flatnonzero(unsure), queries)
        return sorted_neighbors(self.device, heaps)

    def empty_shortlists(self, queries: CellQueries, k: int) -> Heaps:
        """Heaps for the lower bounds of a few more than `k` columns."""
        spare = 2 + int(_SPARE_COLUMNS * self.device.tile.rounding_share * (k + 24))
        length = min(k + spare, self.order.size)
        return empty_heaps(self.device, queries.order.size, length, np.float32)

    def settle(self, shortlists: Heaps, queries: CellQueries, k: int) -> Heaps:
        """The `k` nearest columns of each shortlist, by their distances."""
        device, n_rows = self.device, queries.order.size
        distances = device.empty((n_rows, shortlists.k), self.dtype)
        rows = (queries.rows, self.fitted.rows)
        device.for_each(_shortlist_distance, distances.size, shortlists, *rows, distances)
        heaps = empty_heaps(device, n_rows, k, self.dtype)
        device.for_each_team(_keep_nearest, n_rows, shortlists, distances, heaps, width=1)
        return heaps

    def sweep(
        self, consumer: Any, positions: Array, queries: CellQueries, ring: Ring | None = None
    ) -> None:
        """Offer lower bounds from the cells in `ring`, by default every cell that can matter."""
        device, size = self.device, self.device.tile.block_rows
        ring = ring or Ring(device.full(queries.order.size, -1, np.float32), 1.0)
        lists = Local(np.int64, size), Local(np.float32, size), Local(np.int32, size)
        block = Block(Static(size), *lists, Local(np.int32, 1))
        screen = make_screen(device, self._frame, queries.panel, self._columns)
        device.for_each_group(
            _sweep,
            -(-positions.size // size),
            *(positions, positions.size, queries.assignment.cells, queries.homes, self._cells),
            *(ring, screen, self._centres.panel, block, consumer),
            lanes=device.tile.lanes,
        )

    def _scan(self, consumer: Any, positions: Array, queries: CellQueries) -> None:
        self.sweep(Settled(consumer, queries.rows, self.fitted.rows), positions, queries)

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
def _sweep(
    item: Item,
    positions: Array,
    n_positions: int,
    own_cells: Array,
    homes: Array,
    cells: Cells,
    ring: Ring,
    screen: Screen,
    centres: Panel,
    block: Block,
    consumer: Any,
) -> None:
    """A group owns a block of queries. Their own cells set the limits that prune the rest."""
    rows = advance(positions, group_id(item) * block.size)
    n_rows = min(block.size, n_positions - group_id(item) * block.size)
    to_centres = Screen(screen.rows, centres, screen.unit, screen.tile_rows, screen.memory)
    first_own = own_cells[rows[0]] & -TILE_COLUMNS
    n_own_tiles = (own_cells[rows[n_rows - 1]] - first_own) // TILE_COLUMNS + 1
    n_tiles = (cells.n_cells + TILE_COLUMNS - 1) // TILE_COLUMNS
    for step in range(n_own_tiles + n_tiles):  # one loop, so that the visit is compiled once
        if step == n_own_tiles:
            for slot in group_share(item, 0, n_rows):
                block.radii[slot] = np.float32(consumer.limit(rows[slot])) * ring.reach
        if step < n_own_tiles:
            first = first_own + step * TILE_COLUMNS
            _mark_own_cells(item, rows, n_rows, own_cells, ring, first, block)
        else:
            first = (step - n_own_tiles) * TILE_COLUMNS
            _mark_ring(
                item,
                rows,
                n_rows,
                own_cells,
                homes,
                cells,
                ring,
                to_centres,
                first,
                block,
                consumer,
            )
        _visit_marked(item, rows, n_rows, cells, first, screen, block, consumer)
    for slot in group_share(item, 0, n_rows):
        ring.covered[rows[slot]] = max(ring.covered[rows[slot]], block.radii[slot])


@device_function
def _mark_own_cells(
    item: Item, rows: Array, n_rows: int, own_cells: Array, ring: Ring, first: int, block: Block
) -> None:
    for slot in group_share(item, 0, n_rows):
        bit = own_cells[rows[slot]] - first
        is_due = ring.covered[rows[slot]] < 0 and 0 <= bit < TILE_COLUMNS
        block.needs[slot] = 1 << bit if is_due else 0


@device_function
def _mark_ring(
    item: Item,
    rows: Array,
    n_rows: int,
    own_cells: Array,
    homes: Array,
    cells: Cells,
    ring: Ring,
    to_centres: Screen,
    first: int,
    block: Block,
    consumer: Any,
) -> None:
    """Mark the other cells, in one tile of centres, that lie in each row's ring."""
    count = min(TILE_COLUMNS, cells.n_cells - first)
    for base in range(0, n_rows, to_centres.tile_rows):
        n_slots = min(to_centres.tile_rows, n_rows - base)
        bound_tile(item, to_centres, advance(rows, base), n_slots, first, count)
        for slot in group_share(item, 0, n_slots):
            row = rows[base + slot]
            own, home, covered = own_cells[row], homes[row], ring.covered[row]
            radius = min(block.radii[base + slot], np.float32(consumer.limit(row)))
            pair = own * cells.n_cells + first
            needs = 0
            for bit in range(count):
                lead = tile_bound(to_centres, slot, bit) - home + cells.margins[pair + bit]
                gap = (lead if lead > 0 else np.float32(0)) * cells.half_inverse_spans[pair + bit]
                is_due = (gap * gap >= covered) & (gap * gap < radius) & (first + bit != own)
                needs |= np.int64(is_due) << bit
            block.needs[base + slot] = needs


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


@kernel
def _shortlist_distance(
    place: int, shortlists: Heaps, queries: OrderedRows, rows: OrderedRows, distances: Array
) -> None:
    """An item owns one place of a shortlist. One that was never filled stays infinitely far."""
    distances[place] = np.float32(np.inf)
    if shortlists.distances[place] < np.float32(np.inf):
        row = place // shortlists.k
        distances[place] = queries.reduced_distance(row, rows, shortlists.columns[place])


@kernel
def _keep_nearest(_: Team, row: int, shortlists: Heaps, distances: Array, heaps: Heaps) -> None:
    """An item moves one row's nearest columns from its shortlist to its heap."""
    for place in range((row + 1) * shortlists.k - 1, row * shortlists.k - 1, -1):
        if distances[place] < heaps.limit(row):
            heaps.offer(row, shortlists.columns[place], distances[place])


@kernel
def _reopen_unsure(row: int, shortlists: Heaps, heaps: Heaps, unsure: Array) -> None:
    """An item owns a row. Columns off its shortlist are no nearer than the shortlist's limit.

    If that leaves room under the kth distance, empty the heap down to just above that distance.
    """
    kth = heaps.limit(row)
    unsure[row] = kth > shortlists.limit(row)
    if unsure[row]:
        for place in range(row * heaps.k, (row + 1) * heaps.k):
            heaps.distances[place] = kth * np.float32(1 + 2.0**-10) + np.float32(2.0**-126)
