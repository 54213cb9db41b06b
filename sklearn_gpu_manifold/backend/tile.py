"""The product tile: the one piece of arithmetic that each backend writes for its own hardware.

This file holds the contract and the portable version. A backend may replace its device
functions, and with them the precision and layout in which rows and columns are stored.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .declarations import Array, Item, Scalar, device_function
from .vocabulary import advance, group_barrier, group_share, local_id, local_range

TILE_COLUMNS = 64
"""The most columns in a tile: a row's hits are the bits of one integer."""

COLUMN_GRANULE = 16
"""A tile's first column is a multiple of this."""

SCORE_STRIDE = TILE_COLUMNS + 1
"""The distance between two rows of a tile's scores. Odd, so that lanes use different banks."""

_SQUAD_ROWS = 4


class TileShape(NamedTuple):
    """What the host needs to know about a device's product tile."""

    rows: int  # the most rows in one tile
    block_rows: int  # rows that a work-group should own, to pick its tiles' rows from
    lanes: int  # the size that such a work-group must have
    depth_granule: int  # features are padded with zeros to a multiple of this
    value_bits: int  # 16 or 32
    # Storing moves a distance d by at most r, and (d - r)² >= (1 - share) d² - r² / share for any
    # share. This is about the best one for near neighbours at the tile's precision.
    rounding_share: float
    one_layout: bool  # whether stored columns also serve as stored rows
    # A group may have this many times the lanes, and the room for scores, to share out the
    # features of long rows.
    most_splits: int = 1


PORTABLE_TILE = TileShape(
    rows=32,
    block_rows=32,
    lanes=32,
    depth_granule=1,
    value_bits=32,
    rounding_share=2.0**-18,
    one_layout=False,
)


class Panel(NamedTuple):
    """One side of a product, in the backend's layout.

    The arrays are float32 to the host, and hold at least `TILE_COLUMNS` positions to spare.
    """

    values: Array
    bias: Array
    steps: Array  # for a backend that stores integers, the value of 1 at each position
    depth: int


class TileMemory(NamedTuple):
    """The local memory in which a tile takes its rows and leaves its results."""

    positions: Array  # in: the position of each tile row in the row panel
    limits: Array  # in: for each tile row, the score below which a column is a hit
    scores: Array  # out: valid at least where there is a hit
    hits: Array  # out: for each tile row, one bit a column. Bits past the last column are junk.


@device_function
def store_length(panel: Panel, position: int, length: Scalar) -> Scalar:
    """Announce a position's Euclidean length. Return the `step` to store its features with."""
    return np.float32(1)


@device_function
def store_row_value(
    panel: Panel, position: int, feature: int, value: Scalar, step: Scalar
) -> Scalar:
    """Store one float32 feature, within ±2**15, of a row. Return what the product will see."""
    panel.values[position * panel.depth + feature] = value
    return value


@device_function
def store_column_value(
    panel: Panel, position: int, feature: int, value: Scalar, step: Scalar
) -> Scalar:
    """The same, for a column."""
    within = position & (COLUMN_GRANULE - 1)
    panel.values[(position - within) * panel.depth + feature * COLUMN_GRANULE + within] = value
    return value


@device_function
def product_tile(
    item: Item, rows: Panel, n_rows: int, columns: Panel, first: int, count: int, memory: TileMemory
) -> None:
    """Score `n_rows` listed rows against `count` columns from `first`: column bias - row . column.

    The whole group calls this, between two barriers. Sums are float32.
    """
    n_squads, lane = local_range(item) // COLUMN_GRANULE, local_id(item)
    squad = lane // COLUMN_GRANULE if n_squads > 1 else 0  # so a CPU sees that lanes are adjacent
    within = lane - squad * COLUMN_GRANULE
    for start in range(0, count, 2 * COLUMN_GRANULE):
        slot = squad * _SQUAD_ROWS
        while slot < n_rows:
            _score_block(rows, slot, n_rows, columns, first, start, within, memory)
            slot += n_squads * _SQUAD_ROWS
    group_barrier(item)
    for slot in group_share(item, 0, n_rows):
        hits: Scalar = 0
        for column in range(count):
            is_hit = memory.scores[slot * SCORE_STRIDE + column] < memory.limits[slot]
            hits |= np.int64(is_hit) << column
        memory.hits[slot] = hits


@device_function
def _score_block(
    rows: Panel,
    slot: int,
    n_rows: int,
    columns: Panel,
    first: int,
    start: int,
    within: int,
    memory: TileMemory,
) -> None:
    """A lane scores four rows against its column of two granules, in eight registers.

    A *squad* has a lane for each column of a granule. They read the same rows.
    """
    a = advance(rows.values, memory.positions[slot] * rows.depth)
    b = advance(rows.values, memory.positions[min(slot + 1, n_rows - 1)] * rows.depth)
    c = advance(rows.values, memory.positions[min(slot + 2, n_rows - 1)] * rows.depth)
    d = advance(rows.values, memory.positions[min(slot + 3, n_rows - 1)] * rows.depth)
    lefts = advance(columns.values, (first + start) * rows.depth + within)
    rights = advance(lefts, COLUMN_GRANULE * rows.depth)
    a0 = b0 = c0 = d0 = columns.bias[first + start + within]
    a1 = b1 = c1 = d1 = columns.bias[first + start + within + COLUMN_GRANULE]
    for feature in range(rows.depth):
        left, right = lefts[feature * COLUMN_GRANULE], rights[feature * COLUMN_GRANULE]
        a0, a1 = a0 - a[feature] * left, a1 - a[feature] * right
        b0, b1 = b0 - b[feature] * left, b1 - b[feature] * right
        c0, c1 = c0 - c[feature] * left, c1 - c[feature] * right
        d0, d1 = d0 - d[feature] * left, d1 - d[feature] * right
    scores = advance(memory.scores, slot * SCORE_STRIDE + start + within)
    _store_scores(scores, 0, a0, a1)
    _store_scores(scores, 1, b0, b1)
    _store_scores(scores, 2, c0, c1)
    _store_scores(scores, 3, d0, d1)


@device_function
def _store_scores(scores: Array, row: int, left: Scalar, right: Scalar) -> None:
    scores[row * SCORE_STRIDE], scores[row * SCORE_STRIDE + COLUMN_GRANULE] = left, right
