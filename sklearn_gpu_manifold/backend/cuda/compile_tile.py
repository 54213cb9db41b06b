"""The product tile on tensor cores: one warp multiplies 32 rows by 64 columns in half precision.

Values lie in blocks of 8 positions x 32 features, so a warp reads a block as 512 consecutive
bytes, 16 a lane, straight into the registers that `mma` takes. That permutes the features within a
block, the same way on both sides, which a dot product does not notice.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda, types
from numba.core import cgutils

from .. import tile
from ..declarations import Array, Item, Scalar, device_function, intrinsic
from ..intrinsics import INT32, Lowering
from ..tile import SCORE_STRIDE, Panel, TileMemory
from ..vocabulary import advance, group_barrier, local_id, local_range, private_array
from .compile_vocabulary import emit_load_four, load_four
from .limits import WARP

_BLOCK_WORDS = 128
_MMA = (
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
    "{$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};"
)


def _assemble(builder: Any, text: str, constraints: str, returns: Any, values: list[Any]) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(ir.InlineAsm(kind, text, constraints, side_effect=True), values)


@intrinsic
def _store_half(_: Any, words: Any, index: Any, value: Any) -> Lowering:
    """Round to half precision, store as the `index`th half, and return the rounded float32."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        short = ir.IntType(16)
        half = _assemble(builder, "cvt.rn.f16.f32 $0, $1;", "=h,f", short, [values[2]])
        builder.store(
            half, builder.gep(builder.bitcast(values[0], short.as_pointer()), [values[1]])
        )
        return _assemble(builder, "cvt.f32.f16 $0, $1;", "=f,h", ir.FloatType(), [half])

    return types.float32(words, types.int64, types.float32), generate


@intrinsic
def _load_blocks(_: Any, words: Any, stride: Any, count: Any) -> Lowering:
    """Four words of each of 8 blocks. Those past `count` columns repeat the last one."""
    result = types.UniTuple(types.UniTuple(words.dtype, 4), 8)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stride, count = (builder.trunc(value, INT32) for value in values[1:])
        last, blocks = builder.lshr(builder.sub(count, INT32(1)), INT32(3)), []
        for block in map(INT32, range(8)):
            number = builder.select(builder.icmp_unsigned("<", block, last), block, last)
            offset = builder.zext(builder.mul(number, stride), ir.IntType(64))
            blocks.append(emit_load_four(builder, values[0], offset))
        return cgutils.pack_array(builder, blocks)

    return result(words, types.int64, types.int64), generate


@intrinsic
def _multiply_add(_: Any, upper: Any, lower: Any, columns: Any, sums: Any) -> Lowering:
    """Add (two blocks of 8 rows) x (8 blocks of 8 columns), over 32 features, to 32 sums.

    Products that share their rows follow each other, which spares moving those between registers.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        def words(four: Any) -> list[Any]:
            return [builder.bitcast(word, INT32) for word in cgutils.unpack_tuple(builder, four)]

        upper, lower = words(values[0]), words(values[1])
        blocks = list(map(words, cgutils.unpack_tuple(builder, values[2])))
        returns = ir.LiteralStructType([ir.FloatType()] * 4)
        for i, block in itertools.product((0, 2), range(8)):
            slots = [builder.gep(values[3], [INT32(4 * block + part)]) for part in range(4)]
            operands = [upper[i], lower[i], upper[i + 1], lower[i + 1], *blocks[block][i : i + 2]]
            operands += map(builder.load, slots)
            result = _assemble(builder, _MMA, "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f", returns, operands)
            for part, slot in enumerate(slots):
                builder.store(builder.extract_value(result, part), slot)

    return types.void(upper, lower, columns, sums), generate


@device_function
def _first_half(depth: int, position: int) -> int:
    return (position >> 3) * 8 * depth + (position & 7) * 32


@device_function
def _store_value(panel: Panel, position: int, feature: int, value: Scalar, step: Scalar) -> Scalar:
    index = _first_half(panel.depth, position) + (feature >> 5) * 256 + (feature & 31)
    return _store_half(panel.values, index, value)


@device_function
def _block_stride(panel: Panel) -> Scalar:
    """The words of 8 positions. Factors of 32 bits take one multiplication, not three."""
    return np.int64(np.uint32(4 * panel.depth))


@device_function
def _row_words(rows: Panel, memory: TileMemory, slot: int, n_rows: int, quarter: int) -> Array:
    position = np.int64(np.uint32(memory.positions[slot if slot < n_rows else 0]))
    within = (position & 7) * 16 + 4 * quarter
    return advance(rows.values, (position >> 3) * _block_stride(rows) + within)


@device_function
def _report(memory: TileMemory, sums: Array, slot: int, quarter: int) -> None:
    """Store the hits among this lane's 16 scores of one row, and join the row's four lanes."""
    floor = -memory.limits[slot]
    scores = advance(memory.scores, slot * SCORE_STRIDE + 2 * quarter)
    hits = 0
    for block in range(8):
        for side in range(2):
            if sums[4 * block + side] > floor:
                scores[8 * block + side] = -sums[4 * block + side]
                hits |= 1 << (8 * block + side)
    hits <<= 2 * quarter
    hits |= cuda.shfl_xor_sync(0xFFFFFFFF, hits, 1)
    hits |= cuda.shfl_xor_sync(0xFFFFFFFF, hits, 2)
    if quarter == 0:
        memory.hits[slot] = hits


@device_function
def _gather_sums(item: Item, sums: Array, spare: Array, warp: int) -> None:
    """Add the other warps' shares of the features to the first warp's sums, in order."""
    if warp > 0:
        for index in range(64):
            spare[((warp - 1) * 64 + index) * WARP] = sums[index]
    group_barrier(item)
    if warp == 0:
        for other in range(local_range(item) // WARP - 1):
            for index in range(64):
                sums[index] += spare[(other * 64 + index) * WARP]


@device_function
def add_products(
    item: Item,
    rows: Panel,
    n_rows: int,
    columns: Panel,
    first: int,
    count: int,
    memory: TileMemory,
    sums: Array,
) -> None:
    """Add this warp's share of the features to the 4 rows x 16 columns that each lane holds."""
    lane, warp = local_id(item) & (WARP - 1), local_id(item) // WARP
    slot, quarter = lane >> 2, lane & 3
    row_0 = _row_words(rows, memory, slot, n_rows, quarter)
    row_8 = _row_words(rows, memory, slot + 8, n_rows, quarter)
    row_16 = _row_words(rows, memory, slot + 16, n_rows, quarter)
    row_24 = _row_words(rows, memory, slot + 24, n_rows, quarter)
    stride, step = _block_stride(rows), local_range(item) // WARP * _BLOCK_WORDS
    blocks = advance(columns.values, np.int64(np.uint32(first >> 3)) * stride + 4 * lane)
    for word in range(warp * _BLOCK_WORDS, max(stride, 1), step):  # the first warp always enters
        a, b = load_four(row_0, word), load_four(row_8, word)
        c, d = load_four(row_16, word), load_four(row_24, word)
        values = _load_blocks(advance(blocks, word), stride, count)
        _multiply_add(a, b, values, sums)
        _multiply_add(c, d, values, advance(sums, 32))


@device_function
def _product_tile(
    item: Item, rows: Panel, n_rows: int, columns: Panel, first: int, count: int, memory: TileMemory
) -> None:
    """Each lane of the first warp ends up holding the negated scores of 4 rows x 16 columns."""
    lane, warp = local_id(item) & (WARP - 1), local_id(item) // WARP
    slot, quarter = lane >> 2, lane & 3
    sums = private_array(64, np.float32)
    for block in range(8):
        for side in range(2):
            start = (
                -columns.bias[first + 8 * block + 2 * quarter + side]
                if warp == 0
                else np.float32(0)
            )
            for row in (0, 2, 32, 34):
                sums[row + 4 * block + side] = start

    add_products(item, rows, n_rows, columns, first, count, memory, sums)
    if local_range(item) > WARP:
        _gather_sums(item, sums, advance(memory.scores, WARP * SCORE_STRIDE + lane), warp)
        if warp > 0:
            return
    _report(memory, sums, slot, quarter)
    _report(memory, advance(sums, 2), slot + 8, quarter)
    _report(memory, advance(sums, 32), slot + 16, quarter)
    _report(memory, advance(sums, 34), slot + 24, quarter)


TENSOR_CORE_VOCABULARY: dict[Callable[..., Any], Callable[..., Any]] = {
    tile.store_row_value: _store_value,
    tile.store_column_value: _store_value,
    tile.product_tile: _product_tile,
}
