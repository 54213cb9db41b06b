"""Compiles a kernel with numba to an object file that needs neither Python nor numba to run."""

from __future__ import annotations

import functools
from typing import Any
from unittest import mock

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba import extending, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from .. import vocabulary
from ..binding import Dialect
from ..declarations import Item, device_function, intrinsic
from ..intrinsics import COMMON_VOCABULARY, INT32, Lowering, call_llvm, parameter_type
from ..signature import Signature
from .compile_native import NATIVE_VOCABULARY
from .compile_tile import TILE_VOCABULARY
from .machine import target_machine

# Loops over a stack array vectorise only once LLVM has seen, from all of its uses, that no argument
# can point into it. By default it gives up after 100 uses, or 20 in LLVM 14.
llvm.set_option("", "--capture-tracking-max-uses-to-explore=5000")


class _Pipeline(CompilerBase):
    """numba's passes, less the slow ones for closures and array expressions, which kernels lack."""

    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        unused = InlineClosureLikes, NopythonRewrites
        manager.passes = [step for step in manager.passes if step[0] not in unused]
        manager.finalize()
        return [manager]


# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS = {
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "pipeline_class": _Pipeline,
}

_ENTRY = """
def entry(packed, start, stop):
    [{parameters}] = packed[0]
    for index in range(start, stop):
        body(%s, {arguments})
"""
_LEADING = {"items": "index", "teams": "np.int64(1), index", "groups": "index"}


@device_function
def _group_id(item: Item) -> Any:
    return item


@device_function
def _local_id(item: Item) -> int:
    return 0


@device_function
def _local_range(item: Item) -> int:
    return 1


@device_function
def _group_barrier(item: Item) -> None:
    pass


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Lowering:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), ir.IntType(8).as_pointer())
        read, keep, data = INT32(0), INT32(3), INT32(1)
        call_llvm(builder, "llvm.prefetch.p0i8", ir.VoidType(), address, read, keep, data)

    return types.void(array, types.int64), generate


def _jit(function: Any) -> Any:
    """A helper that is compiled once for a type, and not again for each constant of that type."""
    helper = numba.njit(**_OPTIONS)(function)
    resolve = helper.get_call_template
    helper.get_call_template = lambda kinds, named: resolve([*map(types.unliteral, kinds)], named)
    return helper


_DIALECT = Dialect(
    jit=_jit,
    intrinsic=extending.intrinsic(target="cpu"),
    overload_method=lambda name: extending.overload_method(
        types.BaseNamedTuple, name, strict=False, jit_options=_OPTIONS, target="cpu"
    ),
    vocabulary={
        **COMMON_VOCABULARY,
        **NATIVE_VOCABULARY,
        **TILE_VOCABULARY,
        vocabulary.group_id: _group_id,
        vocabulary.local_id: _local_id,
        vocabulary.local_range: _local_range,
        vocabulary.group_barrier: _group_barrier,
        vocabulary.group_share: vocabulary.team_share,
        vocabulary.prefetch: _prefetch,
    },
    local_memory=vocabulary.private_array,
)


class _Library(JITCodeLibrary):
    """Leaves helpers unoptimised until they are inlined into the entry.

    numba would optimise each one, and again within each caller. Once is quicker to compile, and
    lets the vectoriser see `Static` values.
    """

    def add_ir_module(self, module: Any) -> None:
        """Take differences as written. Reordered, `total + (x - pivot)` would lose its digits."""
        for block in (block for function in module.functions for block in function.blocks):
            for instruction in block.instructions:
                if instruction.opname == "fsub":
                    instruction.flags = [flag for flag in instruction.flags if flag != "reassoc"]
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        if self.name == "entry":
            super()._optimize_functions(module)

    def _optimize_final_module(self) -> None:
        if self.name == "entry":
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        """Keep the code for linking, and generate none of it here: it never runs from numba."""
        self._finalized = True


_resolve_call = types.BaseFunction.get_call_type
_remembered_call = functools.cache(lambda *call: _resolve_call(*call, {}))


def _call_type(function: Any, context: Any, kinds: Any, named: Any) -> Any:
    """numba searches all the overloads of an operator at each use, in each round of inference."""
    if named:
        return _resolve_call(function, context, kinds, named)
    return _remembered_call(function, context, tuple(kinds))


@global_compiler_lock
def compile_module(signature: Signature) -> Any:
    """The kernel as optimised LLVM that exports `entry`, in numba's calling convention."""
    template = _ENTRY % _LEADING[signature.style]
    entry = _DIALECT.entry(signature, template)
    parameters = [parameter_type(*parameter) for parameter in signature.parameters()]
    kinds = (types.CPointer(types.Tuple(parameters)), types.int64, types.int64)
    codegen = cpu_target.target_context.codegen()
    with (
        mock.patch.multiple(codegen, _library_class=_Library, set_env=lambda *_: None),
        mock.patch.object(types.BaseFunction, "get_call_type", _call_type),
    ):
        compiled = numba.njit(types.void(*kinds), **_OPTIONS)(entry).overloads[kinds]
    module = compiled.library._final_module
    for function in module.functions:
        if function.name == compiled.fndesc.mangled_name:
            function.name = "entry"
        elif function.is_declaration and function.name.startswith(("Py", "numba_", "NRT_")):
            raise TypeError(
                f"{signature.kernel.__name__} needs {function.name} from numba's runtime."
            )
    return module


def compile_object(signature: Signature) -> bytes:
    """The kernel as an object file for this processor."""
    return bytes(target_machine().emit_object(compile_module(signature)))
