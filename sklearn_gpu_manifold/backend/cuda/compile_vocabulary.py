"""The vocabulary on NVIDIA GPUs. A work-item's handle on its group or team is just its width."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda, types
from numba.core import cgutils

from .. import vocabulary
from ..declarations import Array, Item, Scalar, Team, device_function, intrinsic
from ..intrinsics import INT32, Lowering
from ..vocabulary import as_element
from .limits import WARP


@device_function
def thread_id() -> Any:
    """This thread's index in its block."""
    return np.int64(cuda.threadIdx.x)


@device_function
def block_id() -> Any:
    """This block's index in the grid."""
    return np.int64(cuda.blockIdx.x)


@device_function
def block_size() -> Any:
    """The threads in a block."""
    return np.int64(cuda.blockDim.x)


@device_function
def _group_id(item: Item) -> Any:
    return block_id()


@device_function
def _lane(width: Any) -> Any:
    return thread_id() & (width - 1)


@device_function
def _width(item: Item) -> Any:
    return item


@device_function
def _group_barrier(item: Item) -> None:
    if item == WARP:
        cuda.syncwarp()
    else:
        cuda.syncthreads()


@device_function
def _team_share(team: Team, start: int, stop: int) -> range:
    return range(start + _lane(team), stop, team)


@device_function
def _team_mask(team: Team) -> Any:
    return np.uint32(((1 << team) - 1) << (thread_id() & (WARP - team)))


@device_function
def _team_sum(team: Team, value: Scalar) -> Scalar:
    total = value
    for gap in (1, 2, 4, 8, 16):
        if gap < team:
            total += cuda.shfl_xor_sync(_team_mask(team), total, gap)
    return total


@device_function
def _team_min(team: Team, value: Scalar) -> Scalar:
    for gap in (1, 2, 4, 8, 16):
        if gap < team:
            value = min(value, cuda.shfl_xor_sync(_team_mask(team), value, gap))
    return value


@device_function
def _team_max(team: Team, value: Scalar) -> Scalar:
    for gap in (1, 2, 4, 8, 16):
        if gap < team:
            value = max(value, cuda.shfl_xor_sync(_team_mask(team), value, gap))
    return value


@device_function
def _team_barrier(team: Team) -> None:
    cuda.syncwarp(_team_mask(team))


@intrinsic
def _address(_: Any, array: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], ir.IntType(64))

    return types.int64(array), generate


def emit_load_four(builder: Any, array: Any, index: Any) -> Any:
    """Emit `load_four`."""
    vector = ir.VectorType(array.type.pointee, 4).as_pointer()
    loaded = builder.load(builder.bitcast(builder.gep(array, [index]), vector), align=16)
    return cgutils.pack_array(
        builder, [builder.extract_element(loaded, INT32(i)) for i in range(4)]
    )


@intrinsic
def load_four(_: Any, array: Any, index: Any) -> Lowering:
    """Four elements from a multiple of 16 bytes, in as few loads as they allow."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit_load_four(builder, *values)

    return types.UniTuple(array.dtype, 4)(array, types.int64), generate


@device_function
def _come_in_fours(left: Array, right: Array, size: int) -> bool:
    """The cache serves about one line a cycle, so a lane takes four elements of it where it can."""
    return bool((_address(left) | _address(right) | 4 * size) & 15 == 0)


@device_function
def _fold_pairs(measure: Any, left: Array, right: Array, size: int) -> tuple[Scalar, Scalar]:
    total = extra = as_element(left, 0)
    if _come_in_fours(left, right, size):
        for index in range(0, size, 4):
            lefts, rights = load_four(left, index), load_four(right, index)
            for part in range(4):
                total, extra = measure.fold(total, extra, lefts[part], rights[part])
    else:
        for index in range(size):
            total, extra = measure.fold(total, extra, left[index], right[index])
    return total, extra


@device_function
def _team_squared_distance(team: Team, left: Array, right: Array, size: int) -> Scalar:
    total = as_element(left, 0)
    if _come_in_fours(left, right, size):
        for index in range(4 * _lane(team), size, 4 * team):
            lefts, rights = load_four(left, index), load_four(right, index)
            for part in range(4):
                total += (lefts[part] - rights[part]) * (lefts[part] - rights[part])
    else:
        for index in _team_share(team, 0, size):
            total += (left[index] - right[index]) * (left[index] - right[index])
    return _team_sum(team, total)


def _instruction(text: str, arity: int) -> Callable[..., Any]:
    """The code generator of a float32 instruction of the special-function unit."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * arity)
        return builder.call(ir.InlineAsm(kind, text, "=f" + ",f" * arity), values)

    return generate


@intrinsic
def _divide(_: Any, numerator: Any, denominator: Any) -> Lowering:
    real = types.float32
    return real(real, real), _instruction("div.approx.ftz.f32 $0, $1, $2;", 2)


@intrinsic
def _log2(_: Any, value: Any) -> Lowering:
    return types.float32(types.float32), _instruction("lg2.approx.ftz.f32 $0, $1;", 1)


@intrinsic
def _unclamped_exp2(_: Any, value: Any) -> Lowering:
    return types.float32(types.float32), _instruction("ex2.approx.ftz.f32 $0, $1;", 1)


@device_function
def _exp2(value: Scalar) -> Scalar:
    return _unclamped_exp2(min(max(value, np.float32(-126)), np.float32(126)))


CUDA_VOCABULARY: dict[Callable[..., Any], Callable[..., Any]] = {
    vocabulary.group_id: _group_id,
    vocabulary.local_id: _lane,
    vocabulary.local_range: _width,
    vocabulary.group_barrier: _group_barrier,
    vocabulary.team_lane: _lane,
    vocabulary.team_share: _team_share,
    vocabulary.team_sum: _team_sum,
    vocabulary.team_min: _team_min,
    vocabulary.team_max: _team_max,
    vocabulary.team_barrier: _team_barrier,
    vocabulary.team_squared_distance: _team_squared_distance,
    vocabulary.fold_pairs: _fold_pairs,
    vocabulary.fast_divide: _divide,
    vocabulary.fast_log2: _log2,
    vocabulary.fast_exp2: _exp2,
}
