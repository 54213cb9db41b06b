"""Compiles a kernel with numba-dpex to SPIR-V.

The `sycl` extra pins numba-dpex to its last release, so the few private names here cannot move.
They let a kernel take plain pointers and be cached, which `call_kernel` allows neither of.
"""

from __future__ import annotations

from typing import Any
from unittest import mock

import numba_dpex
import numpy as np
from numba import extending, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba_dpex.kernel_api_impl.spirv import spirv_generator
from numba_dpex.kernel_api_impl.spirv.overloads import _group_barrier_overloads as barriers
from numba_dpex.kernel_api_impl.spirv.overloads import _index_space_id_overloads as indices
from numba_dpex.kernel_api_impl.spirv.target import SPIRV_TARGET_NAME

from .. import vocabulary
from ..binding import Dialect
from ..declarations import Item, device_function, intrinsic
from ..intrinsics import (
    COMMON_VOCABULARY,
    Lowering,
    allocator,
    call_llvm,
    in_local_memory,
    on_stack,
    parameter_type,
)
from ..signature import Signature
from ..vocabulary import float_bits
from .compile_arithmetic import with_fused_products, with_vector_loops
from .spirv import marked_as_vectorised

# numba-dpex lowers named tuples and ranges with code that only numba's CPU target imports.
cpu_target.target_context.refresh()

_PRIVATE, _GLOBAL, _LOCAL = 0, 1, 3  # SPIR's address spaces
_WORK_GROUP = 2  # SPIR-V's scope
_FENCE = 0x10 | 0x100 | 0x200  # sequentially consistent, over local and global memory
_OPTIONS = {"forceinline": True, "error_model": "numpy"}

_translate = spirv_generator.llvm_to_spirv
_barrier = barriers._intrinsic_barrier
_global_index = indices._intrinsic_spirv_global_invocation_id
_group_index = indices._intrinsic_spirv_workgroup_id
_local_index = indices._intrinsic_spirv_local_invocation_id

_CALLS = {
    "items": "if global_id() < count: body(global_id(), {arguments})",
    "teams": "if global_id() < count: body(np.int64(1), global_id(), {arguments})",
    "groups": "body(np.int64({width}), {arguments})",
}


@device_function
def _global_id() -> Any:
    return np.int64(_global_index(0))


@device_function
def _group_id(item: Item) -> Any:
    return np.int64(_group_index(0))


@device_function
def _local_id(item: Item) -> Any:
    return np.int64(_local_index(0))


@device_function
def _local_range(item: Item) -> Any:
    return item


@device_function
def _group_barrier(item: Item) -> None:
    _barrier(_WORK_GROUP, _WORK_GROUP, _FENCE)


@device_function
def _trailing_zeros(bits: Any) -> Any:
    """From a float's exponent, which Intel's CPU vectoriser sees through.

    It takes the built-in's result to differ between lanes, and gathers in every loop that uses it.
    """
    return (float_bits(np.float32(bits & -bits)) >> 23 & 255) - 127


@intrinsic
def _whole_part(_: Any, array: Any, value: Any) -> Lowering:
    """Intel's CPU runtime calls a library for each conversion between int64 and float."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return call_llvm(builder, f"llvm.trunc.f{array.dtype.bitwidth}", values[1].type, values[1])

    return array.dtype(array, array.dtype), generate


_DIALECT = Dialect(
    jit=numba_dpex.device_func(**_OPTIONS),
    intrinsic=extending.intrinsic(target=SPIRV_TARGET_NAME),
    overload_method=lambda name: extending.overload_method(
        types.BaseNamedTuple, name, strict=False, jit_options=_OPTIONS, target=SPIRV_TARGET_NAME
    ),
    vocabulary=COMMON_VOCABULARY
    | {
        vocabulary.group_id: _group_id,
        vocabulary.local_id: _local_id,
        vocabulary.local_range: _local_range,
        vocabulary.group_barrier: _group_barrier,
        vocabulary.trailing_zeros: _trailing_zeros,
        vocabulary.whole_part: _whole_part,
        vocabulary.private_array: allocator(on_stack, _PRIVATE),
    },
    local_memory=allocator(in_local_memory, _LOCAL),
)


@global_compiler_lock
def compile_spirv(signature: Signature, vectorise: bool) -> bytes:
    """The name of the kernel's entry, a zero byte, and its SPIR-V.

    dpctl passes only whole allocations, so the entry ends with an offset for each pointer.
    `vectorise` is for a CPU: see `with_vector_loops`.
    """
    parameters = signature.parameters()
    pointers = [number for number, (kind, _) in enumerate(parameters) if kind == "pointer"]
    template = "\n    ".join(
        [
            "def entry(count, {parameters}" + ", ".join(f"o{number}" for number in pointers) + "):",
            *(f"p{number} = advance(p{number}, o{number})" for number in pointers),
            _CALLS[signature.style],
        ]
    )
    entry = _DIALECT.entry(signature, template, global_id=_global_id, advance=vocabulary.advance)
    kinds = [parameter_type(*parameter, _GLOBAL) for parameter in parameters]
    compiler = numba_dpex.kernel(entry, inline_threshold=2, error_model="numpy")._compiler

    def translate(context: Any, module: Any, _: bytes) -> Any:
        module = with_fused_products(module)
        if vectorise and (vector := with_vector_loops(module)) is not None:
            # Vectorised a second time, across its lanes, such a kernel can give wrong results.
            return marked_as_vectorised(_translate(context, vector, vector.as_bitcode()))
        return _translate(context, module, module.as_bitcode())

    with mock.patch.object(spirv_generator, "llvm_to_spirv", translate):
        offsets = [types.int64] * len(pointers)
        compiled = compiler.compile((types.int64, *kinds, *offsets), types.void)
    module = compiled.kernel_device_ir_module
    return bytes(module.kernel_name.encode() + b"\0" + module.kernel_bitcode)
