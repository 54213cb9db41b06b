"""Compiles a kernel with numba-cuda to PTX and then to machine code. Needs no GPU."""

from __future__ import annotations

import functools
import re
from typing import Any
from unittest import mock

import numpy as np

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs it; NumPy 2.5 removed it

from cuda.core import Program, ProgramOptions
from numba import cuda, types
from numba.cuda import dispatcher, extending
from numba.cuda.core.compiler_lock import global_compiler_lock

from ..binding import AnyFunction, Dialect
from ..intrinsics import COMMON_VOCABULARY, allocator, in_local_memory, parameter_type
from ..signature import Signature
from .compile_range import counted_range
from .compile_ranking import RANKING_VOCABULARY
from .compile_tile import TENSOR_CORE_VOCABULARY
from .compile_vocabulary import CUDA_VOCABULARY, block_id, block_size, thread_id
from .limits import Target, launch_bounds

_ENTRIES = {
    "items": """
def entry(count, {parameters}):
    index = block_id() * block_size() + thread_id()
    if index < count:
        body(index, {arguments})
""",
    "teams": """
def entry(count, {parameters}):
    index = np.int64(np.uint64(block_id() * block_size() + thread_id()) // np.uint64({width}))
    if index < count:
        body(np.int64({width}), index, {arguments})
""",
    "groups": """
def entry(count, {parameters}):
    body(np.int64({width}), {arguments})
""",
}


def _in_shared_memory(builder: Any, kind: Any) -> Any:
    return builder.addrspacecast(in_local_memory(builder, kind), kind.as_pointer())


class _CudaDialect(Dialect):
    def _clone(self, function: AnyFunction) -> AnyFunction:
        """Also replace `range`, under a new name: numba refuses another value for that one."""
        clone = super()._clone(function)
        names = ("counted_range" if name == "range" else name for name in clone.__code__.co_names)
        clone.__code__ = clone.__code__.replace(co_names=tuple(names))
        clone.__globals__["counted_range"] = self.bind(counted_range)
        return clone


@functools.cache
def _dialect(tensor_cores: bool) -> Dialect:
    return _CudaDialect(
        jit=cuda.jit(device=True, forceinline=True),
        intrinsic=extending.intrinsic,
        overload_method=lambda name: extending.overload_method(
            types.BaseNamedTuple, name, strict=False, jit_options={"forceinline": True}
        ),
        vocabulary=COMMON_VOCABULARY
        | CUDA_VOCABULARY
        | (TENSOR_CORE_VOCABULARY | RANKING_VOCABULARY if tensor_cores else {}),
        local_memory=allocator(_in_shared_memory, None),
    )


@global_compiler_lock
def compile_ptx(signature: Signature, target: Target) -> str:
    """The kernel as PTX whose entry is named after it."""
    names = {"block_id": block_id, "block_size": block_size, "thread_id": thread_id}
    dialect = _dialect(target.tensor_cores)
    entry = dialect.entry(signature, _ENTRIES[signature.style], **names)
    parameters = [parameter_type(*parameter) for parameter in signature.parameters()]
    # numba-cuda asks the driver which card to compile a helper for, whatever `cc` says.
    with mock.patch.object(dispatcher, "get_current_device", return_value=target):
        ptx, _ = cuda.compile_ptx(
            entry,
            types.void(types.int64, *parameters),
            cc=target.compute_capability,
            launch_bounds=launch_bounds(signature, target),
        )
    (mangled,) = re.findall(r"\.entry (\w+)", ptx)
    return str(ptx).replace(mangled, signature.kernel.__name__)


def compile_cubin(signature: Signature, target: Target) -> bytes:
    """The kernel as machine code, which loads under a driver older than the compiler."""
    options = ProgramOptions(arch="sm_{}{}".format(*target.compute_capability))
    return bytes(Program(compile_ptx(signature, target), "ptx", options).compile("cubin").code)
