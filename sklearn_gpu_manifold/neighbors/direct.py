"""The index for dense rows under any other metric: every pair, a block of columns at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..backend import (
    Array,
    Item,
    advance,
    as_element,
    device_function,
    group_id,
    group_share,
    kernel,
    private_array,
)
from ..distance.rows import DenseRows
from ..distance.space import Space
from ..matrices import DeviceMatrix
from .index import Index, offer_distance

_BLOCK_COLUMNS = 32  # folds in flight: four vectors on a CPU, and registers on a GPU
_BLOCK_ROWS = 64  # rows that reuse a block of columns while it is in the nearest cache
_MOST_TERMS_PER_THREAD = 2**31  # in one group on a CPU, which does not hear Ctrl-C until it ends


class DirectQueries(NamedTuple):
    rows: DenseRows
    order: Array


class DirectIndex(Index[DirectQueries]):
    """Holds the rows a second time, in blocks whose features are contiguous across columns."""

    space: Space

    def __init__(self, space: Space, values: Array) -> None:
        self.device, self.conversion, self.dtype = space.device, space.conversion, space.dtype
        self.space = space
        self.fitted = self._queries(values)
        n_rows, n_features = values.shape
        n_blocks = -(-n_rows // _BLOCK_COLUMNS)
        self._blocks = self.device.zeros((n_blocks, n_features, _BLOCK_COLUMNS), self.dtype)
        self.device.for_each(_store_column, n_rows, values, n_features, self._blocks)

    def place(self, data: DeviceMatrix) -> DirectQueries:
        return self._queries(self.space.dense(data))

    def _queries(self, values: Array) -> DirectQueries:
        rows = DenseRows(values, values.shape[1], self.space.measure)
        return DirectQueries(rows, self.device.arange(values.shape[0]))

    def _scan(self, consumer: Any, positions: Array, queries: DirectQueries) -> None:
        block_rows = _BLOCK_ROWS
        if self.device.groups_are_threads:
            block_rows = min(block_rows, -(-_MOST_TERMS_PER_THREAD // self._blocks.size))
        self.device.for_each_group(
            _compare_all,
            -(-positions.size // block_rows),
            *(positions, positions.size, block_rows, queries.rows, self._blocks, self.order.size),
            *(self.conversion.farthest, consumer),
            lanes=_BLOCK_ROWS,
        )


@kernel
def _store_column(row: int, values: Array, n_features: int, blocks: Array) -> None:
    """An item copies one row into its block."""
    within = row % _BLOCK_COLUMNS
    first = (row - within) * n_features + within
    for feature in range(n_features):
        blocks[first + feature * _BLOCK_COLUMNS] = values[row * n_features + feature]


@device_function
def _fold_block(queries: DenseRows, row: int, block: Array, totals: Array, extras: Array) -> None:
    """Leave one row's reduced distances to a block of columns in `totals`."""
    measure, point = queries.measure, advance(queries.values, row * queries.n_features)
    for column in range(_BLOCK_COLUMNS):
        totals[column] = extras[column] = as_element(point, 0)
    for feature in range(queries.n_features):
        value, others = point[feature], advance(block, feature * _BLOCK_COLUMNS)
        for column in range(_BLOCK_COLUMNS):
            # Neither is negative. Plain sums would be vectorised along the features, with shuffles.
            total, extra = abs(totals[column]), abs(extras[column])
            totals[column], extras[column] = measure.fold(total, extra, value, others[column])
    for column in range(_BLOCK_COLUMNS):
        totals[column] = measure.finish_fold(totals[column], extras[column], queries.n_features)


@kernel
def _compare_all(
    item: Item,
    positions: Array,
    n_positions: int,
    block_rows: int,
    queries: DenseRows,
    blocks: Array,
    n_columns: int,
    farthest: Any,
    consumer: Any,
) -> None:
    """A group owns a block of queries, and a lane some of them."""
    totals, extras = private_array(_BLOCK_COLUMNS, blocks), private_array(_BLOCK_COLUMNS, blocks)
    distances = private_array(_BLOCK_COLUMNS, blocks)
    start = group_id(item) * block_rows
    for first in range(0, n_columns, _BLOCK_COLUMNS):
        count = min(_BLOCK_COLUMNS, n_columns - first)
        for number in group_share(item, start, min(start + block_rows, n_positions)):
            row = positions[number]
            limit = consumer.limit(row)
            if limit <= 0 or not consumer.wants(row, first, first + count):
                continue
            _fold_block(queries, row, advance(blocks, first * queries.n_features), totals, extras)
            is_useful = limit > farthest
            for column in range(_BLOCK_COLUMNS):
                is_useful |= totals[column] < limit
            if is_useful:
                # A copy to index, so that the sums stay in registers.
                for column in range(_BLOCK_COLUMNS):
                    distances[column] = totals[column]
                for column in range(count):
                    offer_distance(consumer, row, first + column, distances[column], farthest)
