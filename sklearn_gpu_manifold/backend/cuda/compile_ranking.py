"""The ranking tile on tensor cores: each row's two least results are found in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from .. import ranking
from ..declarations import Array, Item, Scalar, device_function
from ..ranking import Ranking, key_result, result_key
from ..tile import TILE_COLUMNS, Panel, TileMemory
from ..vocabulary import advance, local_id, private_array
from .compile_tile import add_products

_EVERY_LANE = 0xFFFFFFFF


@device_function
def _row_terms(
    rows: Panel, memory: TileMemory, out: Ranking, slot: int, n_rows: int
) -> tuple[Scalar, Scalar]:
    position = memory.positions[slot if slot < n_rows else 0]
    return rows.bias[position], out.skipped[position]


@device_function
def _rank_row(out: Ranking, sums: Array, terms: Any, first: int, slot: int, quarter: int) -> None:
    """Find one row's least result. Few are under their cutoff, and only those need more."""
    bias, skipped = terms[0], np.int32(terms[1] - first - 2 * quarter)
    best = np.float32(-np.inf)
    for block in range(8):
        for side in range(2):
            if np.int32(8 * block + side) == skipped:
                sums[4 * block + side] = np.float32(-np.inf)
            best = max(best, sums[4 * block + side])
    for gap in (1, 2):
        best = max(best, cuda.shfl_xor_sync(_EVERY_LANE, best, gap))
    least = second = result_key(bias - best, 0)
    if cuda.any_sync(_EVERY_LANE, key_result(least) <= out.cutoffs[slot]):
        least, second = _two_least(sums, bias, quarter)
    if quarter == 0:
        out.least[slot], out.second[slot] = key_result(least), key_result(second)
        out.columns[slot] = least & (TILE_COLUMNS - 1)


@device_function
def _two_least(sums: Array, bias: Scalar, quarter: int) -> tuple[Scalar, Scalar]:
    """Rank this lane's 16 negated scores of one row, and join the row's four lanes."""
    least = second = result_key(np.float32(np.inf), 0)
    for block in range(8):
        for side in range(2):
            key = result_key(bias - sums[4 * block + side], np.int32(8 * block + side))
            least, second = min(least, key), min(second, max(least, key))
    least = np.int32(least | 2 * quarter)
    for gap in (1, 2):
        key = cuda.shfl_xor_sync(_EVERY_LANE, least, gap)
        second = min(second, cuda.shfl_xor_sync(_EVERY_LANE, second, gap))
        least, second = min(least, key), min(second, max(least, key))
    return least, second


@device_function
def _rank_tile(
    item: Item,
    rows: Panel,
    n_rows: int,
    columns: Panel,
    first: int,
    count: int,
    memory: TileMemory,
    out: Ranking,
) -> None:
    """The lanes hold the sums as in the product tile. Columns past `count` start infinitely far."""
    slot, quarter = local_id(item) >> 2, local_id(item) & 3
    sums = private_array(64, np.float32)
    biases, n_wanted = advance(columns.bias, first + 2 * quarter), np.int32(count - 2 * quarter)
    for block in range(8):
        for side in range(2):
            bias = biases[8 * block + side]
            start = -bias if np.int32(8 * block + side) < n_wanted else np.float32(-np.inf)
            for row in (0, 2, 32, 34):
                sums[row + 4 * block + side] = start

    # Read now, so that these arrive together with the rows.
    terms_0 = _row_terms(rows, memory, out, slot, n_rows)
    terms_8 = _row_terms(rows, memory, out, slot + 8, n_rows)
    terms_16 = _row_terms(rows, memory, out, slot + 16, n_rows)
    terms_24 = _row_terms(rows, memory, out, slot + 24, n_rows)
    add_products(item, rows, n_rows, columns, first, count, memory, sums)

    _rank_row(out, sums, terms_0, first, slot, quarter)
    _rank_row(out, advance(sums, 2), terms_8, first, slot + 8, quarter)
    _rank_row(out, advance(sums, 32), terms_16, first, slot + 16, quarter)
    _rank_row(out, advance(sums, 34), terms_24, first, slot + 24, quarter)


RANKING_VOCABULARY: dict[Callable[..., Any], Callable[..., Any]] = {ranking.rank_tile: _rank_tile}
