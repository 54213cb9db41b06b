"""The part of the vocabulary that is the same LLVM on every backend. Imported only to compile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from . import vocabulary
from .declarations import intrinsic

Lowering = tuple[Any, Callable[..., Any]] | None
"""What an intrinsic returns for its arguments' types: a signature and its code generator."""

INT32 = ir.IntType(32)


def call_llvm(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    """Call a function that LLVM or the device's runtime provides."""
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def allocator(allocate: Callable[[Any, Any], Any], address_space: int | None) -> Any:
    """An intrinsic of `(size, dtype)` that gives a pointer to `allocate(builder, array type)`."""

    @intrinsic
    def memory(_: Any, size: Any, dtype: Any) -> Lowering:
        if not isinstance(size, types.IntegerLiteral):
            return None
        pointer = types.CPointer(dtype.dtype, address_space)

        def generate(context: Any, builder: Any, *_: Any) -> Any:
            element = context.get_data_type(dtype.dtype)
            block = allocate(builder, ir.ArrayType(element, max(size.literal_value, 1)))
            return builder.bitcast(block, context.get_value_type(pointer))

        return pointer(size, dtype), generate

    return memory


def on_stack(builder: Any, kind: Any) -> Any:
    """Memory of one work-item. numba's own helper would zero it, which is slow to compile too."""
    with builder.goto_entry_block():
        block = builder.alloca(kind)
    block.align = 32
    return block


def in_local_memory(builder: Any, kind: Any) -> Any:
    """Memory of one work-group: address space 3 in both NVVM and SPIR."""
    block = ir.GlobalVariable(builder.module, kind, builder.module.get_unique_name("local"), 3)
    block.linkage, block.initializer, block.align = "internal", ir.Constant(kind, ir.Undefined), 16
    return block


def _atomic(signed: str, unsigned: str) -> Any:
    @intrinsic
    def atomic(_: Any, array: Any, index: Any, value: Any) -> Lowering:
        if not isinstance(array.dtype, types.Integer):
            return None  # the order of floating-point atomics would change the result

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            operation = signed if array.dtype.signed else unsigned
            address = builder.gep(values[0], [values[1]])
            return builder.atomic_rmw(operation, address, values[2], "monotonic")

        return array.dtype(array, types.int64, array.dtype), generate

    return atomic


def _count_zeros(operation: str) -> Any:
    @intrinsic
    def count(_: Any, bits: Any) -> Lowering:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            zeros = getattr(builder, operation)(values[0], cgutils.false_bit)
            return context.cast(builder, zeros, types.unliteral(bits), types.int64)

        return types.int64(types.unliteral(bits)), generate

    return count


def _reinterpret(results: dict[Any, Any]) -> Any:
    @intrinsic
    def reinterpret(_: Any, value: Any) -> Lowering:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(signature.return_type))

        return (results[value](value), generate) if value in results else None

    return reinterpret


@intrinsic
def _advance(_: Any, array: Any, offset: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return array(array, types.int64), generate


@intrinsic
def _as_element(_: Any, array: Any, value: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.cast(builder, values[1], types.unliteral(value), array.dtype)

    return array.dtype(array, types.unliteral(value)), generate


COMMON_VOCABULARY: dict[Callable[..., Any], Callable[..., Any]] = {
    vocabulary.atomic_add: _atomic("add", "add"),
    vocabulary.atomic_min: _atomic("min", "umin"),
    vocabulary.atomic_max: _atomic("max", "umax"),
    vocabulary.private_array: allocator(on_stack, None),
    vocabulary.advance: _advance,
    vocabulary.as_element: _as_element,
    vocabulary.float_bits: _reinterpret({types.float32: types.int32, types.float64: types.int64}),
    vocabulary.bits_float: _reinterpret({types.int32: types.float32, types.int64: types.float64}),
    vocabulary.trailing_zeros: _count_zeros("cttz"),
    vocabulary.leading_zeros: _count_zeros("ctlz"),
}


def parameter_type(kind: str, dtype: str, address_space: int | None = None) -> Any:
    """The numba type of one of `Signature.parameters`."""
    element = getattr(types, dtype)
    return types.CPointer(element, address_space) if kind == "pointer" else element
