"""Approximate shortlists in which one product serves both of its rows.

A row finds a neighbour if it visits the neighbour's cell, or if the neighbour visits its own. So it
needs about half the columns that it would alone.

Which cells a row visits is fixed beforehand: those within a share, the *reach*, of its *scale*, the
mean squared distance to the other rows of its cell. So the reach that any pair of rows needs is
known without a search.

Many groups offer rows to one column. It has an *inbox* for them, which keeps the least offers
whatever their order, so the result does not depend on the threads.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Item,
    Local,
    Scalar,
    advance,
    atomic_min,
    bits_float,
    device_function,
    float_bits,
    group_barrier,
    group_id,
    group_share,
    kernel,
    trailing_zeros,
)
from ..backend.tile import COLUMN_GRANULE, TILE_COLUMNS
from ..distance.euclidean import squared_distance
from ..distance.screen import Screen, bound_tile, tile_bound, tile_bounds_below
from .cells import CellIndex
from .heap import Heaps
from .partition import Cells
from .shortlist import empty_shortlists
from .sweep import Block, Leg, Reach, Sweep, Visits, block_of, list_marked, marked_cells

# An inbox has a tray for every so many neighbours. A tray is sorted, and fills one cache line.
_NEIGHBORS_PER_TRAY = 16
_TRAY_SLOTS = 8
_EMPTY = 0x7F800000 << 32  # an offer is the bits of its bound, and then the row: this is infinity
_STRAY_RATIO = 4  # a row whose radius is this much more of its scale than usual was misjudged


class _Exchange(NamedTuple):
    """Where a launch leaves its bounds: a row's in its shortlist, a column's in its inbox."""

    shortlists: Heaps
    inboxes: Array
    n_trays: int
    # For each column, a bound above which offers are of no use. Groups race to lower it, but every
    # value that it ever holds is valid.
    ceilings: Array


class TwoWaySearch:
    """The shortlists of an index's own rows, at any reach."""

    def __init__(self, index: CellIndex) -> None:
        self._index, device = index, index.device
        homes, self._own_cells = map(
            device.download, (index.fitted.homes, index.fitted.assignment.cells)
        )
        self._sizes = np.diff(device.download(index.cells.starts))
        spreads = np.bincount(self._own_cells, homes, self._sizes.size) / self._sizes.clip(1)
        scales = np.maximum(homes + spreads[self._own_cells], 2.0**-100).astype(np.float32)
        self._scales = device.upload(scales)

    def reaches_to_meet(self, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
        """The reach from which on each of these pairs of positions is compared."""
        there = self._reaches_to_visit(rows, self._own_cells[columns])
        return np.minimum(there, self._reaches_to_visit(columns, self._own_cells[rows]))

    def mean_columns(self, rows: NDArray[Any], reach: float) -> float:
        """How many columns the rows at these positions would visit."""
        needed = self._reaches_to_visit(rows[:, None], np.arange(self._sizes.size))
        return float((needed <= reach).mean(axis=0) @ self._sizes)

    def shortlist(self, k: int, reach: float) -> tuple[Heaps, Visits]:
        """Each row's least lower bounds, and the cells that it visited."""
        index, device, queries = self._index, self._index.device, self._index.fitted
        n_rows, n_trays = index.order.size, -(-k // _NEIGHBORS_PER_TRAY)
        everyone, visits = device.arange(n_rows), index.no_visits(queries, shares_bits=False)
        shortlists = empty_shortlists(device, n_rows, k, n_rows)
        sweep = index.sweep(everyone, queries, reach, visits)
        plan = sweep._replace(reach=Reach(reach, True, self._scales))
        index.fill_shortlists(shortlists, plan, queries)

        inboxes = device.full((n_rows, n_trays * _TRAY_SLOTS), _EMPTY, np.int64)
        exchange = _Exchange(shortlists, inboxes, n_trays, shortlists.distances[:, 0].copy())
        ceilings = Local(np.float32, TILE_COLUMNS)
        index.launcher.launch(_exchange_block, plan, queries.panels, exchange, ceilings)
        device.for_each_team(_open_inbox, n_rows, exchange, width=1)
        self._search_strays(shortlists)
        return shortlists, visits

    def _search_strays(self, shortlists: Heaps) -> None:
        """Search again, in full, for rows whose scale misleads, such as one alone in its cell."""
        index, device = self._index, self._index.device
        radii, scales = map(device.download, (shortlists.distances[:, 0], self._scales))
        ratios = radii.astype(np.float64) / scales
        usual = ratios[(ratios > 0) & (ratios < np.inf)]
        strays = np.flatnonzero(ratios > _STRAY_RATIO * (np.median(usual) if usual.size else 0))
        if strays.size:
            positions = device.upload(strays.astype(np.int32))
            shortlists.distances[positions] = np.float32(np.inf)
            index.fill_shortlists(shortlists, index.sweep(positions, index.fitted), index.fitted)

    def _reaches_to_visit(self, rows: NDArray[Any], cells: NDArray[Any]) -> NDArray[Any]:
        index, device, fitted = self._index, self._index.device, self._index.fitted
        pairs = [device.upload(a.astype(np.int32)) for a in np.broadcast_arrays(rows, cells)]
        reaches = device.empty(pairs[0].shape, np.float32)
        device.for_each_team(
            _reach_to_visit,
            reaches.size,
            *(*pairs, fitted.rows, fitted.assignment.cells, fitted.homes, self._scales),
            *(index.centres.values, index.cells, reaches),
            width=1,
        )
        return device.download(reaches)


@kernel
def _reach_to_visit(
    _: Any,
    pair: int,
    positions: Array,
    visited: Array,
    rows: Any,
    own_cells: Array,
    homes: Array,
    scales: Array,
    centres: Array,
    cells: Cells,
    reaches: Array,
) -> None:
    """An item writes the reach from which on one row visits one cell."""
    row, cell, n_features = positions[pair], visited[pair], rows.rows.n_features
    point = advance(rows.rows.values, rows.order[row] * n_features)
    to_centre = np.float32(squared_distance(point, advance(centres, cell * n_features), n_features))
    bound = cells.cell_bound(own_cells[row], cell, to_centre - homes[row])
    reaches[pair] = np.float32(0) if cell == own_cells[row] else bound / scales[row]


@kernel
def _exchange_block(
    item: Item,
    leg: Leg,
    sweep: Sweep,
    cells: Cells,
    screen: Screen,
    block: Block,
    exchange: _Exchange,
    ceilings: Array,
) -> None:
    """A group takes its block of rows through the cells recorded for them, their own apart."""
    rows, n_rows = block_of(group_id(item), sweep)
    visits = sweep.visits
    for tile in range(leg.first_tile, leg.stop_tile):
        for slot in group_share(item, 0, n_rows):
            row, own = rows[slot], sweep.own_cells[rows[slot]]
            is_here = np.int64(own // TILE_COLUMNS == tile)
            block.needs[slot] = visits.bits[row * visits.n_words + tile] & ~(is_here << (own & 63))
        marked = marked_cells(item, n_rows, block)
        while marked != 0:
            bit = trailing_zeros(marked)
            marked &= marked - 1
            cell = tile * TILE_COLUMNS + bit
            start, stop = cells.columns_of(cell)
            n_listed = list_marked(item, rows, n_rows, bit, start, stop, block, exchange.shortlists)
            for base in range(0, n_listed, screen.tile_rows):
                listed, count = advance(block.listed, base), min(screen.tile_rows, n_listed - base)
                _exchange_cell(item, screen, listed, count, start, stop, visits, exchange, ceilings)
        group_barrier(item)
    for slot in group_share(item, 0, n_rows):
        _lower_ceiling(exchange, rows[slot], exchange.shortlists.limit(rows[slot]))


@device_function
def _exchange_cell(
    item: Item,
    screen: Screen,
    listed: Array,
    n_rows: int,
    start: int,
    stop: int,
    visits: Visits,
    exchange: _Exchange,
    ceilings: Array,
) -> None:
    """Offer a cell's columns to a tile of rows, and the rows to the columns that will not come."""
    shortlists = exchange.shortlists
    for first in range(start & -COLUMN_GRANULE, stop, TILE_COLUMNS):
        count = min(TILE_COLUMNS, stop - first)
        for column in group_share(item, 0, count):
            ceilings[column] = exchange.ceilings[first + column]
        bound_tile(item, screen, listed, n_rows, first, count)
        in_range = (-1 << max(start - first, 0)) & ~(-2 << (count - 1))
        for slot in group_share(item, 0, n_rows):
            row = listed[slot]
            hits = tile_bounds_below(screen, slot, shortlists.limit(row), ceilings) & in_range
            while hits != 0:
                column = trailing_zeros(hits)
                hits &= hits - 1
                bound = tile_bound(screen, slot, column)
                if bound < shortlists.limit(row):
                    shortlists.offer(row, first + column, bound)
                if bound <= ceilings[column] and not visits.covers(first + column, row):
                    _post(exchange, first + column, row, bound)
        group_barrier(item)


@device_function
def _post(exchange: _Exchange, column: int, row: int, bound: Scalar) -> None:
    """Put an offer in a column's inbox. A slot keeps the lesser offer and passes the other on."""
    inbox = advance(exchange.inboxes, column * exchange.n_trays * _TRAY_SLOTS)
    tray = advance(inbox, row % exchange.n_trays * _TRAY_SLOTS)
    offer = (np.int64(float_bits(abs(bound))) << 32) | row
    for slot in range(_TRAY_SLOTS):
        if offer < tray[slot]:
            offer = max(offer, atomic_min(tray, slot, offer))
    last = 0
    for number in range(exchange.n_trays):
        last = max(last, inbox[(number + 1) * _TRAY_SLOTS - 1])
    _lower_ceiling(exchange, column, _bound_of(last))


@device_function
def _lower_ceiling(exchange: _Exchange, column: int, ceiling: Scalar) -> None:
    if ceiling < exchange.ceilings[column]:
        exchange.ceilings[column] = ceiling


@device_function
def _bound_of(offer: int) -> Scalar:
    return bits_float(np.int32(offer >> 32))


@kernel
def _open_inbox(_: Any, row: int, exchange: _Exchange) -> None:
    """An item moves the offers in one row's inbox to its shortlist."""
    n_slots = exchange.n_trays * _TRAY_SLOTS
    for slot in range(row * n_slots, (row + 1) * n_slots):
        offer = exchange.inboxes[slot]
        if _bound_of(offer) < exchange.shortlists.limit(row):
            exchange.shortlists.offer(row, offer & 0x7FFFFFFF, _bound_of(offer))
