"""The CPU's product tile: 16-bit integers, summed exactly in vector registers.

Each row is scaled to one length and rounded, which is as precise as half precision or more so. x86
multiplies and adds a pair of such integers in the lane that one float32 takes, so the product runs
at up to twice the rate. Columns lie in granules, with the features of a pair side by side.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from .. import tile
from ..declarations import Array, Item, Scalar, device_function, intrinsic
from ..intrinsics import INT32, Lowering, call_llvm
from ..tile import COLUMN_GRANULE, SCORE_STRIDE, Panel, TileMemory
from ..vocabulary import advance
from .machine import processor

_HAS_AVX512, _HAS_AVX2 = (feature in processor()[1] for feature in ("+avx512bw", "+avx2"))
# Enough independent sums to hide the latency of a multiply-add, and no more than the registers
# hold: 6 rows are 12 of AVX2's 16. Both counts divide the rows of a tile.
_BLOCK_ROWS = 12 if _HAS_AVX512 else 6
_STORED_LENGTH = 32_000  # no feature overflows 16 bits and, by Cauchy-Schwarz, no sum 32
_SHORTEST = 2.0**-40

_INT64 = ir.IntType(64)
_FLOATS = ir.VectorType(ir.FloatType(), COLUMN_GRANULE)
_SUMS = ir.VectorType(INT32, COLUMN_GRANULE)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * COLUMN_GRANULE)


def _splat(builder: Any, value: Any) -> Any:
    undefined = ir.VectorType(value.type, COLUMN_GRANULE)(ir.Undefined)
    first = builder.insert_element(undefined, value, INT32(0))
    return builder.shuffle_vector(first, first, _SUMS(None))


def _address(builder: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())


def _read(builder: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    return builder.load(_address(builder, pointer, offset, kind), align=4)


def _lanes(builder: Any, vector: Any, lanes: range, following: Any = None) -> Any:
    picks = ir.VectorType(INT32, len(lanes))(list(lanes))
    return builder.shuffle_vector(vector, following or vector, picks)


def _pair_products(builder: Any, left: Any, right: Any) -> Any:
    """In each 32-bit lane, the dot product of two pairs.

    x86's instruction is named, since LLVM 14 reorders the portable form and then fails to find it.
    """
    pairs = [builder.bitcast(vector, _SHORTS) for vector in (left, right)]
    if _HAS_AVX512:
        return call_llvm(builder, "llvm.x86.avx512.pmaddw.d.512", _SUMS, *pairs)
    if _HAS_AVX2:
        half = ir.VectorType(INT32, COLUMN_GRANULE // 2)
        low, high = (
            call_llvm(
                builder, "llvm.x86.avx2.pmadd.wd", half, *(_lanes(builder, v, part) for v in pairs)
            )
            for part in (range(COLUMN_GRANULE), range(COLUMN_GRANULE, _SHORTS.count))
        )
        return _lanes(builder, low, range(COLUMN_GRANULE), high)
    products = builder.mul(*(builder.sext(v, ir.VectorType(INT32, _SHORTS.count)) for v in pairs))
    return builder.add(
        *(_lanes(builder, products, range(side, _SHORTS.count, 2)) for side in (0, 1))
    )


def _multiply(builder: Any, rows: list[Any], block: Any, n_pairs: Any) -> list[Any]:
    """Emit the loop over pairs of features. Return one vector of dot products for each row."""
    sums = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in rows]
    with cgutils.for_range(builder, n_pairs) as loop:
        columns = _read(builder, block, builder.mul(loop.index, _INT64(COLUMN_GRANULE)), _SUMS)
        for row, total in zip(rows, sums, strict=True):
            pair = _splat(builder, _read(builder, row, loop.index, INT32))
            products = _pair_products(builder, pair, columns)
            builder.store(builder.add(builder.load(total), products), total)
    return [builder.sitofp(builder.load(total), _FLOATS) for total in sums]


def _report(builder: Any, memory: list[Any], slot: Any, start: Any, scores: Any) -> None:
    """Emit the stores of one row's scores and hits."""
    _, limits, all_scores, hits = memory
    offset = builder.add(builder.mul(slot, _INT64(SCORE_STRIDE)), start)
    builder.store(scores, _address(builder, all_scores, offset, _FLOATS), align=4)
    limit = _splat(builder, _read(builder, limits, slot, ir.FloatType()))
    below = builder.bitcast(builder.fcmp_ordered("<", scores, limit), ir.IntType(COLUMN_GRANULE))
    bits = builder.shl(builder.zext(below, _INT64), start)
    word = builder.gep(hits, [slot])
    builder.store(builder.or_(builder.load(word), bits), word)


@intrinsic
def _register_block(
    _: Any, rows: Any, granule: Any, memory: Any, slot: Any, start: Any
) -> Lowering:
    """Score `_BLOCK_ROWS` tile rows from `slot` against the granule at tile column `start`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        rows, granule, memory = (cgutils.unpack_tuple(builder, record) for record in arguments[:3])
        (values, _, row_steps, depth), (block, bias, steps, _) = rows, granule
        n_pairs = builder.ashr(depth, _INT64(1))
        slots = [builder.add(arguments[3], _INT64(row)) for row in range(_BLOCK_ROWS)]
        positions = [builder.sext(_read(builder, memory[0], slot, INT32), _INT64) for slot in slots]
        starts = [builder.gep(values, [builder.mul(position, n_pairs)]) for position in positions]
        dots = _multiply(builder, starts, block, n_pairs)
        bias, steps = (_read(builder, array, _INT64(0), _FLOATS) for array in (bias, steps))
        for slot, position, dot in zip(slots, positions, dots, strict=True):
            step = _splat(builder, _read(builder, row_steps, position, ir.FloatType()))
            scores = builder.fsub(bias, builder.fmul(builder.fmul(dot, steps), step))
            _report(builder, memory, slot, arguments[4], scores)

    return types.void(rows, granule, memory, types.int64, types.int64), generate


@intrinsic
def _as_shorts(_: Any, words: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.IntType(16).as_pointer())

    return types.CPointer(types.int16)(words), generate


@device_function
def _store_length(panel: Panel, position: int, length: Scalar) -> Scalar:
    step = max(length, np.float32(_SHORTEST)) * np.float32(1 / _STORED_LENGTH)
    panel.steps[position] = step
    return step


@device_function
def _store_short(values: Array, index: int, value: Scalar, step: Scalar) -> Scalar:
    whole = np.rint(value * (np.float32(1) / step))
    _as_shorts(values)[index] = np.int32(whole)
    return whole * step


@device_function
def _store_row_value(
    panel: Panel, position: int, feature: int, value: Scalar, step: Scalar
) -> Scalar:
    index = position * panel.depth + feature
    return _store_short(panel.values, index, value, step)


@device_function
def _store_column_value(
    panel: Panel, position: int, feature: int, value: Scalar, step: Scalar
) -> Scalar:
    within = position & (COLUMN_GRANULE - 1)
    index = (position - within) * panel.depth + (feature & -2) * COLUMN_GRANULE + 2 * within
    return _store_short(panel.values, index + (feature & 1), value, step)


@device_function
def _product_tile(
    item: Item, rows: Panel, n_rows: int, columns: Panel, first: int, count: int, memory: TileMemory
) -> None:
    """Hold each granule of columns in the nearest cache while the tile's rows pass over it."""
    padded = (n_rows + _BLOCK_ROWS - 1) // _BLOCK_ROWS * _BLOCK_ROWS
    for slot in range(n_rows, padded):
        memory.positions[slot] = memory.positions[0]
    for slot in range(padded):
        memory.hits[slot] = 0
    for start in range(0, count, COLUMN_GRANULE):
        column = first + start
        block = advance(columns.values, column * (rows.depth >> 1))
        granule = Panel(block, advance(columns.bias, column), advance(columns.steps, column), 0)
        for slot in range(0, padded, _BLOCK_ROWS):
            _register_block(rows, granule, memory, slot, start)


TILE_VOCABULARY: dict[Callable[..., Any], Callable[..., Any]] = {
    tile.store_length: _store_length,
    tile.store_row_value: _store_row_value,
    tile.store_column_value: _store_column_value,
    tile.product_tile: _product_tile,
}
