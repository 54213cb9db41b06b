"""A coarse partition of dense rows into cells, and how far apart any two cells' rows must be.

For x in cell a and y in cell b, project y - x on the line from a's centre to b's:

    2 |y - x| |b - a|  >=  (|x - b|² - |x - a|²)  +  (|y - a|² - |y - b|²).

The first bracket is x's own. The least value of the second over cell b is b's *margin* against a.
Unlike a ball around a cell, this bound does not weaken with the number of features. It holds
whichever cell a row is put in, so the assignment need not be exact.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Item,
    Local,
    Scalar,
    Team,
    advance,
    as_element,
    atomic_add,
    device_function,
    float_bits,
    group_id,
    group_share,
    kernel,
    team_share,
)
from ..backend.tile import TILE_COLUMNS, Panel
from ..distance.euclidean import squared_distance
from ..distance.screen import Frame, Screen, bound_tile, offer_columns, pack_columns, tile_bound
from ..distance.windows import RowWindows, Window
from .heap import Heaps, empty_heaps

_CELLS_PER_ROOT = 1.0  # cells for each sqrt(rows): more prune better, and cost more to test
_MOST_CELLS = 4096  # two tables grow with its square, and a sort key has 12 bits for a cell
_FEWEST_ROWS = {False: 2048, True: 24576}  # below this, by `is_wide`, one cell is quickest
_SAMPLE_PER_CELL = 24
_LLOYD_STEPS = 2
_MEAN_FEATURES = 64


class Centres(NamedTuple):
    """The cells' centres, as rows and as the columns of a product."""

    values: Array
    panel: Panel | None  # a lone centre has none: there is no other cell to choose or to bound


class Assignment(NamedTuple):
    """Rows in the order of their cells."""

    order: Array
    cells: Array  # the cell at each position
    starts: Array  # the first position of each cell, and the end


class Cells(NamedTuple):
    """Where the cells start, and what bounds the distance from a row to each."""

    starts: Array
    margins: Array
    half_inverse_spans: Array
    n_cells: int

    @device_function
    def columns_of(self, cell: int) -> tuple[int, int]:
        """A cell's first column, and its end."""
        return self.starts[cell], self.starts[cell + 1]

    @device_function
    def cell_bound(self, own: int, cell: int, lead: Scalar) -> Scalar:
        """No row of `cell` is nearer, squared, to a row of `own` whose own bracket is `lead`."""
        pair = own * self.n_cells + cell
        lead += self.margins[pair]
        gap = (lead if lead > 0 else np.float32(0)) * self.half_inverse_spans[pair]
        return gap * gap


def is_partitioned(device: Device, n_rows: int) -> bool:
    """Whether this many rows get more than one cell."""
    return n_rows >= _FEWEST_ROWS[device.is_wide]


def choose_centres(device: Device, frame: Frame, values: Array) -> Centres:
    """Centres from a few of Lloyd's steps on a sample. It is fixed, so a search needs no seed.

    A step is `assign`, which the search needs anyway, and a mean. `kmeans` would settle close calls
    that do not matter here, and add its kernels to those that a first fit compiles.
    """
    n_rows = values.shape[0]
    n_tiles = max(round(_CELLS_PER_ROOT * math.sqrt(n_rows) / TILE_COLUMNS), 1)
    n_cells = min(n_tiles * TILE_COLUMNS, _MOST_CELLS)
    if not is_partitioned(device, n_rows):
        return Centres(values[:1], None)
    drawn = np.random.default_rng(0).choice(n_rows, min(n_cells * _SAMPLE_PER_CELL, n_rows), False)
    sample = values[device.upload(drawn)]
    centres = sample[:n_cells].copy()
    for _ in range(_LLOYD_STEPS):
        assignment = assign(
            device, frame, sample, Centres(centres, pack_columns(device, frame, centres))
        )
        n_parts = n_cells * -(-sample.shape[1] // _MEAN_FEATURES)
        device.for_each_team(_mean, n_parts, sample, sample.shape[1], assignment, centres, width=32)
    return Centres(centres, pack_columns(device, frame, centres))


def assign(device: Device, frame: Frame, values: Array, centres: Centres) -> Assignment:
    """Put each row in the cell with the least lower bound. Within a cell, inner rows go first."""
    n_rows, n_cells = values.shape[0], centres.values.shape[0]
    if centres.panel is None:
        starts = device.upload(np.array([0, n_rows], np.int64))
        return Assignment(device.arange(n_rows), device.zeros(n_rows, np.int32), starts)
    nearest = empty_heaps(device, n_rows, 1, np.float32)
    counts, keys = device.zeros(n_cells, np.int32), device.empty(n_rows, np.int32)
    everyone, block_rows = device.arange(n_rows), device.tile.block_rows
    rows = RowWindows(device, frame, values, everyone)
    for part, screen in rows.screens(everyone, Window(centres.panel)):
        device.for_each_group(
            _nearest_centre,
            -(-part.size // block_rows),
            *(part, part.size, block_rows, screen, n_cells, nearest, counts, keys),
            lanes=device.tile.lanes,
        )
    cells = nearest.columns.reshape(-1)
    order = device.argsort(keys)
    return Assignment(order, cells[order], device.offsets(counts))


def home_distances(
    device: Device, values: Array, centres: Centres, assignment: Assignment
) -> Array:
    """For each position, an upper bound on the squared distance to its own centre."""
    homes = device.empty(values.shape[0], np.float32)
    if centres.panel is not None:
        arguments = values, values.shape[1], centres.values, assignment, homes
        device.for_each(_home, homes.size, *arguments)
    return homes


def measure_cells(
    device: Device, rows: RowWindows, centres: Centres, assignment: Assignment, homes: Array
) -> Cells:
    """Lower bounds for each pair of cells a and b.

    `margins[a, b]` bounds the least |y - a|² - |y - b|² over the rows y of cell b.
    `half_inverse_spans[a, b]` bounds 1 / (2 |b - a|), and is 0 if the centres coincide.
    """
    n_cells, n_features = centres.values.shape
    margins, inverses = (device.empty((n_cells, n_cells), np.float32) for _ in range(2))
    if centres.panel is None:
        return Cells(assignment.starts, margins, inverses, n_cells)
    device.for_each(
        _half_inverse_span, inverses.size, centres.values, n_features, n_cells, inverses
    )
    for part, screen in rows.screens(device.arange(homes.size), Window(centres.panel)):
        device.for_each_group(
            _margins,
            n_cells * -(-n_cells // TILE_COLUMNS),
            *(part, part.size, assignment.starts, homes, screen, n_cells, margins),
            Local(np.float32, TILE_COLUMNS),
            lanes=device.tile.lanes,
        )
    return Cells(assignment.starts, margins, inverses, n_cells)


@device_function
def _rounded_up(squared: Scalar, n_features: int) -> Scalar:
    return np.float32(squared) * (np.float32(1) + np.float32(n_features + 8) * np.float32(2.0**-23))


@kernel
def _nearest_centre(
    item: Item,
    positions: Array,
    n_rows: int,
    block_rows: int,
    screen: Screen,
    n_cells: int,
    nearest: Heaps,
    counts: Array,
    keys: Array,
) -> None:
    """A group owns a block of rows. It writes their cells and sort keys, and counts them."""
    first = group_id(item) * block_rows
    count = min(block_rows, n_rows - first)
    offer_columns(item, screen, advance(positions, first), count, 0, n_cells, nearest)
    for slot in group_share(item, first, first + count):
        row = positions[slot]
        atomic_add(counts, nearest.columns[row], 1)
        keys[row] = (nearest.columns[row] << 19) | (float_bits(abs(nearest.distances[row])) >> 12)


@kernel
def _mean(
    team: Team, part: int, values: Array, n_features: int, assignment: Assignment, centres: Array
) -> None:
    """A team moves some features of a centre to its rows' mean. An empty cell's centre stays."""
    n_parts = (n_features + _MEAN_FEATURES - 1) // _MEAN_FEATURES
    cell, first = part // n_parts, part % n_parts * _MEAN_FEATURES
    start, stop = assignment.starts[cell], assignment.starts[cell + 1]
    centre = advance(centres, cell * n_features)
    for position in range(start, stop):
        row = advance(values, assignment.order[position] * n_features)
        weight = as_element(values, 1) / as_element(values, position - start + 1)
        for feature in team_share(team, first, min(first + _MEAN_FEATURES, n_features)):
            centre[feature] += (row[feature] - centre[feature]) * weight


@kernel
def _home(
    position: int,
    values: Array,
    n_features: int,
    centres: Array,
    assignment: Assignment,
    homes: Array,
) -> None:
    """An item writes one position's distance to its centre."""
    row = advance(values, assignment.order[position] * n_features)
    centre = advance(centres, assignment.cells[position] * n_features)
    homes[position] = _rounded_up(squared_distance(row, centre, n_features), n_features)


@kernel
def _half_inverse_span(
    pair: int, centres: Array, n_features: int, n_cells: int, out: Array
) -> None:
    """An item owns one pair of centres."""
    a, b = (
        advance(centres, pair // n_cells * n_features),
        advance(centres, pair % n_cells * n_features),
    )
    squared = _rounded_up(squared_distance(a, b, n_features), n_features)
    out[pair] = (
        np.float32(0.5) / math.sqrt(squared) if squared > np.float32(2.0**-100) else np.float32(0)
    )


@kernel
def _margins(
    item: Item,
    positions: Array,
    n_positions: int,
    starts: Array,
    homes: Array,
    screen: Screen,
    n_cells: int,
    margins: Array,
    least: Array,
) -> None:
    """A group owns one cell's margins against a tile of centres, and a lane owns some centres.

    It lowers them by the cell's rows in the screen's window. The first window starts them.
    """
    n_tiles = (n_cells + TILE_COLUMNS - 1) // TILE_COLUMNS
    cell, first = group_id(item) // n_tiles, group_id(item) % n_tiles * TILE_COLUMNS
    count = min(TILE_COLUMNS, n_cells - first)
    start = max(starts[cell], screen.first_row)
    stop = min(starts[cell + 1], screen.first_row + n_positions)
    if screen.first_row and start >= stop:
        return
    for column in group_share(item, 0, count):
        so_far = margins[(first + column) * n_cells + cell]
        least[column] = so_far if screen.first_row else np.float32(np.inf)
    for base in range(start, stop, screen.tile_rows):
        n_rows = min(screen.tile_rows, stop - base)
        bound_tile(item, screen, advance(positions, base - screen.first_row), n_rows, first, count)
        for slot in range(n_rows):
            for column in group_share(item, 0, count):
                margin = tile_bound(screen, slot, column) - homes[base + slot]
                least[column] = margin if margin < least[column] else least[column]
    for column in group_share(item, 0, count):
        margins[(first + column) * n_cells + cell] = least[column]
