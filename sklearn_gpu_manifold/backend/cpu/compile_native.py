"""Binds `native.py` to LLVM. Imported only to compile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ..declarations import intrinsic
from ..intrinsics import INT32, Lowering, call_llvm
from . import native

_INT64 = ir.IntType(64)
_TIME_UTC = INT32(1)


@intrinsic
def _acquire(_: Any, lock: Any, waits: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        call_llvm(builder, "system_acquire", INT32, *values)

    return types.void(types.int64, types.int32), generate


@intrinsic
def _release(_: Any, lock: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        call_llvm(builder, "system_release", ir.VoidType(), *values)

    return types.void(types.int64), generate


@intrinsic
def _give_way(_: Any) -> Lowering:
    def generate(context: Any, builder: Any, *_: Any) -> None:
        call_llvm(builder, "system_give_way", INT32)

    return types.void(), generate


@intrinsic
def _nanoseconds(_: Any) -> Lowering:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        time = cgutils.alloca_once(builder, ir.LiteralStructType([_INT64, INT32, INT32]))
        call_llvm(builder, "system_clock", INT32, time, _TIME_UTC)
        whole, rest = (builder.load(cgutils.gep_inbounds(builder, time, 0, i)) for i in (0, 1))
        return builder.add(builder.mul(whole, _INT64(10**9)), builder.zext(rest, _INT64))

    return types.int64(), generate


@intrinsic
def _words_at(_: Any, address: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], _INT64.as_pointer())

    return types.CPointer(types.int64)(types.int64), generate


@intrinsic
def _atomic_load(_: Any, words: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load_atomic(values[0], "acquire", 8)

    return types.int64(words), generate


@intrinsic
def _compare_and_swap(_: Any, words: Any, old: Any, new: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*values, "seq_cst"), 1)

    return types.boolean(words, types.int64, types.int64), generate


@intrinsic
def _call_entry(_: Any, entry: Any, arguments: Any, start: Any, stop: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        given = [*(cgutils.alloca_once(builder, _INT64) for _ in range(2)), *values[1:]]
        kind = ir.FunctionType(INT32, [value.type for value in given])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.int32(*[types.int64] * 4), generate


NATIVE_VOCABULARY: dict[Callable[..., Any], Callable[..., Any]] = {
    native.acquire: _acquire,
    native.release: _release,
    native.give_way: _give_way,
    native.nanoseconds: _nanoseconds,
    native.words_at: _words_at,
    native.atomic_load: _atomic_load,
    native.compare_and_swap: _compare_and_swap,
    native.call_entry: _call_entry,
}
