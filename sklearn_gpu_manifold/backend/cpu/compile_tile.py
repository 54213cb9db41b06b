"""The CPU's product tile: a block of sums that stays in vector registers."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ..declarations import Item, device_function, intrinsic
from ..intrinsics import INT32, Lowering, call_llvm
from ..tile import COLUMN_GRANULE, SCORE_STRIDE, Panel, TileMemory
from ..vocabulary import advance
from .machine import processor

# Enough independent sums to hide the latency of a multiply-add, and no more than the registers
# hold: 6 rows are 12 of AVX2's 16. Both counts divide the rows of a tile.
_BLOCK_ROWS = 8 if "+avx512f" in processor()[1] else 6
_VECTOR = ir.VectorType(ir.FloatType(), COLUMN_GRANULE)
_INT64 = ir.IntType(64)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, COLUMN_GRANULE)(None))


def _vector_at(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _VECTOR.as_pointer())


def _multiply(builder: Any, rows: list[Any], block: Any, bias: Any, depth: Any) -> list[Any]:
    """Emit the loop over features. Return one vector of scores for each row."""
    start = builder.load(_vector_at(builder, bias, _INT64(0)), align=4)
    sums = [cgutils.alloca_once_value(builder, start) for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        offset = builder.mul(loop.index, _INT64(COLUMN_GRANULE))
        columns = builder.fneg(builder.load(_vector_at(builder, block, offset), align=4))
        for row, total in zip(rows, sums, strict=True):
            value = _splat(builder, builder.load(builder.gep(row, [loop.index])))
            name = f"llvm.fmuladd.v{COLUMN_GRANULE}f32"
            builder.store(
                call_llvm(builder, name, _VECTOR, value, columns, builder.load(total)), total
            )
    return [builder.load(total) for total in sums]


@intrinsic
def _register_block(
    _: Any, values: Any, depth: Any, block: Any, bias: Any, memory: Any, slot: Any, start: Any
) -> Lowering:
    """Score `_BLOCK_ROWS` tile rows from `slot` against the granule at tile column `start`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        values, depth, block, bias, memory, first_slot, start = arguments
        positions, limits, scores, hits = cgutils.unpack_tuple(builder, memory)
        slots = [builder.add(first_slot, _INT64(row)) for row in range(_BLOCK_ROWS)]
        listed = [builder.sext(builder.load(builder.gep(positions, [s])), _INT64) for s in slots]
        rows = [builder.gep(values, [builder.mul(position, depth)]) for position in listed]
        for slot, score in zip(slots, _multiply(builder, rows, block, bias, depth), strict=True):
            offset = builder.add(builder.mul(slot, _INT64(SCORE_STRIDE)), start)
            builder.store(score, _vector_at(builder, scores, offset), align=4)
            limit = _splat(builder, builder.load(builder.gep(limits, [slot])))
            below = builder.bitcast(
                builder.fcmp_ordered("<", score, limit), ir.IntType(COLUMN_GRANULE)
            )
            word = builder.gep(hits, [slot])
            builder.store(
                builder.or_(builder.load(word), builder.shl(builder.zext(below, _INT64), start)),
                word,
            )

    return types.void(values, types.int64, block, bias, memory, types.int64, types.int64), generate


@device_function
def product_tile(
    item: Item, rows: Panel, n_rows: int, columns: Panel, first: int, count: int, memory: TileMemory
) -> None:
    """Hold each granule of columns in the nearest cache while the tile's rows pass over it."""
    padded = (n_rows + _BLOCK_ROWS - 1) // _BLOCK_ROWS * _BLOCK_ROWS
    for slot in range(n_rows, padded):
        memory.positions[slot] = memory.positions[0]
    for slot in range(padded):
        memory.hits[slot] = 0
    for start in range(0, count, COLUMN_GRANULE):
        block = advance(columns.values, (first + start) * rows.depth)
        bias = advance(columns.bias, first + start)
        for slot in range(0, padded, _BLOCK_ROWS):
            _register_block(rows.values, rows.depth, block, bias, memory, slot, start)
