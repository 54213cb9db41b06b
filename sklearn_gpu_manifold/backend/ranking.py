"""A product tile that yields only each row's two least results, for nearest-centre searches.

This file holds the contract and the portable version. A backend whose scores lie in registers may
replace `rank_tile`, and so spare them the trip through local memory.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .declarations import Array, Item, Scalar, device_function
from .tile import SCORE_STRIDE, TILE_COLUMNS, Panel, TileMemory, product_tile
from .vocabulary import advance, bits_float, float_bits, group_barrier, group_share


class Ranking(NamedTuple):
    """A *result* is a score plus its row's bias, rounded down, and at least 0.

    All but `skipped` are local memory, with an element for each tile row.
    """

    skipped: Array  # in: for each position of the row panel, a column that does not take part
    cutoffs: Array  # in: above this, `second` may just repeat `least`, and `columns` be any
    least: Array  # out: infinity if no column takes part
    second: Array  # out
    columns: Array  # out: the column of `least`, counted within the tile


@device_function
def rank_tile(
    item: Item,
    rows: Panel,
    n_rows: int,
    columns: Panel,
    first: int,
    count: int,
    memory: TileMemory,
    ranking: Ranking,
) -> None:
    """Fill `ranking` for the rows that `memory` lists, whose limits must be infinite.

    The whole group calls this, between two barriers. It has the lanes of one tile.
    """
    product_tile(item, rows, n_rows, columns, first, count, memory)
    rank_scores(item, rows.bias, n_rows, first, count, memory, ranking)


@device_function
def rank_scores(
    item: Item,
    bias: Array,
    n_rows: int,
    first: int,
    count: int,
    memory: TileMemory,
    ranking: Ranking,
) -> None:
    """Fill `ranking` from scores that the group has just written. It spoils them."""
    group_barrier(item)
    for slot in group_share(item, 0, n_rows):
        scores, position = advance(memory.scores, slot * SCORE_STRIDE), memory.positions[slot]
        if first <= ranking.skipped[position] < first + count:
            scores[ranking.skipped[position] - first] = np.inf
        key = _least_key(scores, count, bias[position])
        ranking.least[slot], ranking.columns[slot] = key_result(key), key & (TILE_COLUMNS - 1)
        if key_result(key) <= ranking.cutoffs[slot]:
            scores[key & (TILE_COLUMNS - 1)] = np.inf
            key = _least_key(scores, count, bias[position])
        ranking.second[slot] = key_result(key)


@device_function
def result_key(result: Scalar, column: Scalar) -> Scalar:
    """An int32 that orders as results do, with the column in place of their lowest bits."""
    return np.int32((float_bits(result) & -TILE_COLUMNS) | column)


@device_function
def key_result(key: Scalar) -> Scalar:
    """The result in a key."""
    return bits_float(np.int32(max(key, 0) & -TILE_COLUMNS))


@device_function
def _least_key(scores: Array, count: int, bias: Scalar) -> Scalar:
    key = result_key(np.float32(np.inf), TILE_COLUMNS - 1)
    for column in range(count):
        key = min(key, result_key(scores[column] + bias, column))
    return key
