"""Screening: the product tile as a source of lower bounds on squared Euclidean distances.

Rows are centred, scaled and rounded into panels. Each row's bias holds its half norm less a slack
that covers its own rounding and its share of the product's, so the tile never overstates a
distance, whatever precision the backend multiplies in. A *consumer* is a named tuple with two
device methods:

- `limit(row)`: the squared distance from which on the row has no use for a column;
- `offer(row, column, bound)`: called for every column whose lower bound is under that limit.

One lane makes all the calls for a row, in column order, so a consumer needs no locks and no merge.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Item,
    Local,
    Scalar,
    Static,
    Team,
    advance,
    device_function,
    group_barrier,
    group_share,
    kernel,
    team_lane,
    team_share,
    team_sum,
    trailing_zeros,
)
from ..backend.tile import (
    COLUMN_GRANULE,
    SCORE_STRIDE,
    TILE_COLUMNS,
    Panel,
    TileMemory,
    product_tile,
    store_column_value,
    store_length,
    store_row_value,
)
from .euclidean import SAMPLED_ROWS, median_row

# A typical row's largest feature is scaled to about 2**6: far from half precision's underflow,
# with a factor of 1,000 to spare above.
_TYPICAL_EXPONENT = 6
# Features beyond this are clamped, so that no sum overflows. Clamping brings rows no further
# apart, so the bounds stay valid.
_LARGEST_FEATURE = 2.0**15
_HALF_TILE = TILE_COLUMNS // 2

SKIPPED = -1
"""In an order of rows to pack, a position that no product will read."""


class Frame(NamedTuple):
    """The coordinates in which panels are stored. Both sides of a product must share one."""

    origin: Array  # in the rows' own type
    scale: float  # a power of two
    share: float
    unit: float  # turns a tile's score into a squared distance


class Screen(NamedTuple):
    """A work-group's means to screen rows against columns."""

    rows: Panel
    columns: Panel
    unit: float
    tile_rows: int
    memory: TileMemory
    first_row: int  # the position that `rows` starts with
    first_column: int  # likewise; a multiple of the granule


def choose_frame(device: Device, values: Array) -> Frame:
    """A frame from the medians of a few rows, which an outlier cannot move."""
    stride = -(-values.shape[0] // SAMPLED_ROWS)
    return frame_about(device, *median_row(device.download(values[::stride])))


def frame_about(device: Device, origin: NDArray[Any], typical: float) -> Frame:
    """The frame for rows that lie a typical distance from an origin, as `median_row` gives them."""
    scale = 2.0 ** min(max(_TYPICAL_EXPONENT - math.frexp(typical)[1], -50), 50)
    share = device.tile.rounding_share
    return Frame(device.upload(origin), scale, share, 2 * (1 - share) / scale**2)


def pack_rows(
    device: Device,
    frame: Frame,
    values: Array,
    order: Array | None = None,
    panel: Panel | None = None,
) -> Panel:
    """The rows of `values`, or those that `order` lists, as the row side of a product.

    They overwrite `panel`, which has room for them, if there is one.
    """
    return _pack(device, frame, values, order, panel, as_columns=False)


def pack_columns(
    device: Device,
    frame: Frame,
    values: Array,
    order: Array | None = None,
    panel: Panel | None = None,
) -> Panel:
    """`pack_rows`, for the column side."""
    return _pack(device, frame, values, order, panel, as_columns=not device.tile.one_layout)


def panel_depth(device: Device, n_features: int) -> int:
    """The features of a packed row, with their padding."""
    return -(-n_features // device.tile.depth_granule) * device.tile.depth_granule


def empty_panel(device: Device, n_rows: int, n_features: int) -> Panel:
    """Room to pack up to this many rows."""
    n_positions, depth = _padded(n_rows), panel_depth(device, n_features)
    return Panel(
        values=device.empty(n_positions * depth * device.tile.value_bits // 32, np.float32),
        bias=device.empty(n_positions, np.float32),
        steps=device.empty(n_positions, np.float32),
        depth=depth,
    )


def make_screen(
    device: Device, frame: Frame, rows: Panel, columns: Panel, splits: int = 1
) -> Screen:
    """The argument for a kernel that screens. Launch it with `splits` times the tile's lanes."""
    memory = tile_memory(device, splits)
    return Screen(rows, columns, frame.unit, Static(device.tile.rows), memory, 0, Static(0))


def tile_memory(device: Device, splits: int = 1) -> TileMemory:
    """The local memory of one tile, as a kernel's argument."""
    n_rows = device.tile.rows
    return TileMemory(
        positions=Local(np.int32, n_rows),
        limits=Local(np.float32, n_rows),
        scores=Local(np.float32, splits * n_rows * SCORE_STRIDE),
        hits=Local(np.int64, n_rows),
    )


@device_function
def against(screen: Screen, columns: Panel) -> Screen:
    """The same rows and local memory, with other columns, which are packed whole."""
    rows, memory = screen.rows, screen.memory
    return Screen(rows, columns, screen.unit, screen.tile_rows, memory, screen.first_row, 0)


@device_function
def offer_columns(
    item: Item, screen: Screen, listed: Array, n_listed: int, start: int, stop: int, consumer: Any
) -> None:
    """Offer the columns from `start` to `stop` to the rows at the positions `listed`.

    The whole group calls this, after a barrier if it has just written `listed`. It ends with one.
    """
    memory = screen.memory
    for base in range(0, n_listed, screen.tile_rows):
        n_rows = min(screen.tile_rows, n_listed - base)
        for slot in group_share(item, 0, n_rows):
            row = listed[base + slot]
            memory.positions[slot] = row - screen.first_row
            memory.limits[slot] = _score_limit(screen, row, consumer.limit(row))
        for first in range(start & -COLUMN_GRANULE, stop, TILE_COLUMNS):
            count = min(TILE_COLUMNS, stop - first)
            group_barrier(item)
            if _have_ended(memory.limits, n_rows):  # or copies of one row would all meet each other
                break
            _multiply(item, screen, n_rows, first, count)
            group_barrier(item)
            in_range = (-1 << max(start - first, 0)) & ~(-2 << (count - 1))
            for slot in group_share(item, 0, n_rows):
                hits = memory.hits[slot] & in_range
                if hits != 0:
                    _offer_hits(screen, slot, first, hits, consumer)
        group_barrier(item)


@device_function
def bound_tile(
    item: Item, screen: Screen, listed: Array, n_rows: int, first: int, count: int
) -> None:
    """Score one whole tile, for `tile_bound` to read. `first` is a multiple of the granule.

    The whole group calls this. It starts and ends with a barrier.
    """
    group_barrier(item)
    for slot in group_share(item, 0, n_rows):
        screen.memory.positions[slot] = listed[slot] - screen.first_row
        screen.memory.limits[slot] = np.float32(np.inf)
    group_barrier(item)
    _multiply(item, screen, n_rows, first, count)
    group_barrier(item)


@device_function
def tile_bound(screen: Screen, slot: int, column: int) -> Scalar:
    """The lower bound for one row and column of the last tile, both counted within the tile."""
    score = screen.memory.scores[slot * SCORE_STRIDE + column]
    half_square = score + screen.rows.bias[screen.memory.positions[slot]]
    return max(half_square * screen.unit, np.float32(0))


@device_function
def tile_bounds_below(screen: Screen, slot: int, limit: Scalar, ceilings: Array) -> int:
    """A bit for each column of the last tile whose bound is at most `limit` or its own ceiling.

    Bits past the tile's last column are junk.
    """
    hits: Scalar = 0
    for first in range(0, TILE_COLUMNS, _HALF_TILE):
        half = np.uint32(0)  # in lanes as wide as the scores', so that the loop vectorises well
        for column in range(_HALF_TILE):
            ceiling = ceilings[first + column]
            is_hit = tile_bound(screen, slot, first + column) <= (
                limit if limit > ceiling else ceiling
            )
            half = np.uint32(half | np.uint32(np.int64(is_hit) << column))
        hits |= np.int64(half) << first
    return hits


@device_function
def _multiply(item: Item, screen: Screen, n_rows: int, first: int, count: int) -> None:
    within = first - screen.first_column
    product_tile(item, screen.rows, n_rows, screen.columns, within, count, screen.memory)


@device_function
def _score_limit(screen: Screen, row: int, limit: Scalar) -> Scalar:
    if limit <= 0:
        return np.float32(-np.inf)
    return np.float32(limit) / screen.unit - screen.rows.bias[row - screen.first_row]


@device_function
def _have_ended(limits: Array, n_rows: int) -> bool:
    slot = 0
    while slot < n_rows and limits[slot] == np.float32(-np.inf):
        slot += 1
    return slot == n_rows


@device_function
def _offer_hits(screen: Screen, slot: int, first: int, hits: int, consumer: Any) -> None:
    row = screen.memory.positions[slot] + screen.first_row
    limit = consumer.limit(row)
    while hits != 0:
        column = trailing_zeros(hits)
        hits &= hits - 1
        bound = tile_bound(screen, slot, column)
        if bound < limit:
            consumer.offer(row, first + column, bound)
            limit = consumer.limit(row)
    screen.memory.limits[slot] = _score_limit(screen, row, limit)


def _pack(
    device: Device,
    frame: Frame,
    values: Array,
    order: Array | None,
    panel: Panel | None,
    as_columns: bool,
) -> Panel:
    n_features = values.shape[1]
    order = device.arange(values.shape[0]) if order is None else order
    panel = panel or empty_panel(device, order.size, n_features)
    arguments = (values, n_features, order, order.size, frame, panel, Static(as_columns))
    device.for_each_team(_pack_position, _padded(order.size), *arguments)
    return panel


def _padded(n_rows: int) -> int:
    return (n_rows // TILE_COLUMNS + 2) * TILE_COLUMNS


@kernel
def _pack_position(
    team: Team,
    position: int,
    values: Array,
    n_features: int,
    order: Array,
    n_rows: int,
    frame: Frame,
    panel: Panel,
    as_columns: int,
) -> None:
    """A team owns one position of the panel: it writes the features, their padding and the bias."""
    row: Scalar = order[position] if position < n_rows else 0
    n_real = n_features if position < n_rows and row != SKIPPED else 0
    first = max(row, 0) * n_features
    pack_position(team, panel, as_columns, position, frame, advance(values, first), n_real)
    for feature in team_share(team, n_real, panel.depth if row != SKIPPED else 0):
        _store(panel, as_columns, position, feature, np.float32(0), np.float32(1))


@device_function
def pack_position(
    team: Team, panel: Panel, as_columns: int, position: int, frame: Frame, row: Array, size: int
) -> None:
    """Write the `size` features of `row`, and its bias, into a panel whose padding is zero."""
    square = norm = error = np.float32(0)
    for feature in team_share(team, 0, size):
        value = _in_frame(frame, row, feature)
        square += value * value
    step = store_length(panel, position, math.sqrt(team_sum(team, square)))
    for feature in team_share(team, 0, size):
        value = _in_frame(frame, row, feature)
        stored = _store(panel, as_columns, position, feature, value, step)
        norm += stored * stored
        error += (stored - value) * (stored - value)
    norm, error = team_sum(team, norm), team_sum(team, error)
    if team_lane(team) == 0:
        moved = math.sqrt(error) + math.sqrt(norm) * np.float32(2.0**-22)  # storing, and centring
        summing = np.float32(size + 16) * np.float32(2.0**-22)
        slack = np.float32(2) * moved * moved / frame.share + summing * norm
        panel.bias[position] = (norm - slack) * np.float32(0.5)


@device_function
def _in_frame(frame: Frame, row: Array, feature: int) -> Scalar:
    value = np.float32((row[feature] - frame.origin[feature]) * frame.scale)
    largest = np.float32(_LARGEST_FEATURE)
    value = value if value < largest else largest
    return value if value > -largest else -largest


@device_function
def _store(
    panel: Panel, as_columns: int, position: int, feature: int, value: Scalar, step: Scalar
) -> Scalar:
    if as_columns:
        return store_column_value(panel, position, feature, value, step)
    return store_row_value(panel, position, feature, value, step)
