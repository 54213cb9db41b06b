"""The product tile: the one piece of arithmetic that each backend writes for its own hardware.

This file holds the contract and the portable version. A backend may replace its device
functions, and with them the precision and layout in which rows and columns are stored.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .declarations import Array, Item, Scalar, device_function
from .vocabulary import advance, group_share, private_array

TILE_COLUMNS = 64
"""The most columns in a tile: a row's hits are the bits of one integer."""

COLUMN_GRANULE = 16
"""A tile's first column is a multiple of this."""

SCORE_STRIDE = TILE_COLUMNS + 1
"""The distance between two rows of a tile's scores. Odd, so that lanes use different banks."""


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
    sums = private_array(COLUMN_GRANULE, np.float32)
    for slot in group_share(item, 0, n_rows):
        row = advance(rows.values, memory.positions[slot] * rows.depth)
        limit = memory.limits[slot]
        hits: Scalar = 0
        for start in range(0, count, COLUMN_GRANULE):
            block = advance(columns.values, (first + start) * rows.depth)
            for column in range(COLUMN_GRANULE):
                sums[column] = columns.bias[first + start + column]
            for feature in range(rows.depth):
                for column in range(COLUMN_GRANULE):
                    sums[column] -= row[feature] * block[feature * COLUMN_GRANULE + column]
            for column in range(COLUMN_GRANULE):
                memory.scores[slot * SCORE_STRIDE + start + column] = sums[column]
                hits |= np.int64(sums[column] < limit) << (start + column)
        memory.hits[slot] = hits
