"""The kernel that takes blocks of queries through the cells that they need."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Item,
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
from ..distance.screen import Screen, against, bound_tile, offer_columns, tile_bound
from .partition import Cells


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


class Reach(NamedTuple):
    """How far queries look: into the cells whose bounds are under a share of their limits.

    A *plan* takes a share of `scales` instead, and only records the cells other than a row's own.
    """

    share: float
    is_plan: int
    scales: Array  # read only by a plan


class Sweep(NamedTuple):
    """The queries of one launch, and how far they look."""

    positions: Array
    n_positions: int
    block_rows: int  # for each group; `Launcher` chooses it at the launch
    own_cells: Array
    homes: Array
    reach: Reach
    visits: Visits  # not recorded if it has no words

    @property
    def n_blocks(self) -> int:
        """How many blocks the queries make."""
        return -(-self.n_positions // self.block_rows)


class Leg(NamedTuple):
    """The cells of one launch: the queries' own if `visits_own`, then some tiles of centres."""

    first_tile: int
    stop_tile: int
    visits_own: bool


class Block(NamedTuple):
    """A work-group's local memory."""

    needs: Array  # for each row, a bit for each cell of the current tile of centres
    listed: Array
    n_listed: Array


@kernel
def sweep_block(
    item: Item,
    leg: Leg,
    sweep: Sweep,
    cells: Cells,
    screen: Screen,
    block: Block,
    centres: Panel,
    consumer: Any,
) -> None:
    """A group owns a block of queries, and takes them along a leg.

    Their own cells come first, and set the limits that prune the rest.
    If there is only one cell, `centres` and the homes are not read.
    """
    rows, n_rows = block_of(group_id(item), sweep)
    to_centres, first_tile = against(screen, centres), leg.first_tile
    first_own = sweep.own_cells[rows[0]] // TILE_COLUMNS
    n_own = sweep.own_cells[rows[n_rows - 1]] // TILE_COLUMNS + 1 - first_own
    n_own = n_own if leg.visits_own else 0
    n_steps = n_own + (leg.stop_tile - first_tile if cells.n_cells > 1 else 0)
    for step in range(n_steps):  # one loop, so that the visit is compiled once
        first = (first_own + step if step < n_own else first_tile + step - n_own) * TILE_COLUMNS
        if step < n_own:
            for slot in group_share(item, 0, n_rows):
                bit = sweep.own_cells[rows[slot]] - first
                _mark(
                    sweep.visits, block, slot, rows[slot], first, 1 << bit if 0 <= bit < 64 else 0
                )
        else:
            mark_near_cells(item, rows, n_rows, sweep, cells, to_centres, first, block, consumer)
        if step < n_own or not sweep.reach.is_plan:
            visit_marked(item, rows, n_rows, cells, first, screen, block, consumer)


@device_function
def block_of(number: int, sweep: Sweep) -> tuple[Array, int]:
    """The positions of one block's queries, and how many they are."""
    first = number * sweep.block_rows
    return advance(sweep.positions, first), min(sweep.block_rows, sweep.n_positions - first)


@device_function
def _mark(visits: Visits, block: Block, slot: int, row: int, first: int, needs: int) -> None:
    block.needs[slot] = needs
    if visits.n_words:
        visits.bits[row * visits.n_words + ((first >> 6) & (visits.n_words - 1))] |= needs


@device_function
def mark_near_cells(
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
    count, reach = min(TILE_COLUMNS, cells.n_cells - first), sweep.reach
    for base in range(0, n_rows, to_centres.tile_rows):
        n_slots = min(to_centres.tile_rows, n_rows - base)
        bound_tile(item, to_centres, advance(rows, base), n_slots, first, count)
        for slot in group_share(item, 0, n_slots):
            row = rows[base + slot]
            own, home = sweep.own_cells[row], sweep.homes[row]
            limit = reach.scales[row] if reach.is_plan else np.float32(consumer.limit(row))
            radius = limit * reach.share
            needs: Scalar = 0
            for bit in range(count):
                bound = cells.cell_bound(own, first + bit, tile_bound(to_centres, slot, bit) - home)
                needs |= np.int64(bound < radius) << bit
            needs &= ~(1 << (own - first)) if first <= own < first + count else -1
            _mark(sweep.visits, block, base + slot, row, first, needs)


@device_function
def visit_marked(
    item: Item,
    rows: Array,
    n_rows: int,
    cells: Any,
    first: int,
    screen: Screen,
    block: Block,
    consumer: Any,
) -> None:
    """Offer `cells.columns_of` each marked cell to the rows that marked it, in full tiles."""
    marked = marked_cells(item, n_rows, block)
    while marked != 0:
        bit = trailing_zeros(marked)
        marked &= marked - 1
        start, stop = cells.columns_of(first + bit)
        n_listed = list_marked(item, rows, n_rows, bit, start, stop, block, consumer)
        offer_columns(item, screen, block.listed, n_listed, start, stop, consumer)
        group_barrier(item)
    group_barrier(item)


@device_function
def marked_cells(item: Item, n_rows: int, block: Block) -> int:
    """A bit for each cell that any row has marked. It starts with a barrier."""
    group_barrier(item)
    marked = 0
    for slot in range(n_rows):
        marked |= block.needs[slot]
    return marked


@device_function
def list_marked(
    item: Item,
    rows: Array,
    n_rows: int,
    bit: int,
    start: int,
    stop: int,
    block: Block,
    consumer: Any,
) -> int:
    """List the rows that marked one cell and want its columns, and count them, between barriers."""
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
    return block.n_listed[0]
