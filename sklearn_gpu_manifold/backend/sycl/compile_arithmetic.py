"""The arithmetic that numba-dpex leaves out: fused multiply-adds, and a lane's loops in vectors."""

from __future__ import annotations

import re
from typing import Any

from llvmlite import binding as llvm

_FUNCTION = re.compile(r"^declare [^@]*@([\w.]+)", re.MULTILINE)
# Of what LLVM's vectoriser may add, SPIR-V has only these functions. It lacks vectors of other
# lengths, vectors of pointers, and a vector of flags as an integer.
_SPIRV_FUNCTION = re.compile(r"llvm\.(memcpy|vector\.reduce|[su]min|[su]max)\.")
_NOT_SPIRV = re.compile(r"<(?!(2|3|4|8|16) )\d+ x |\*>|bitcast <\d+ x i1>")
_COST_MODEL = "haswell"  # any processor with AVX2


def with_fused_products(module: Any) -> Any:
    """A copy in which products may fuse with sums. numba-dpex ignores the option `fastmath`."""
    return llvm.parse_assembly(re.sub(r"= (fadd|fmul|fsub) ", r"= \1 contract ", str(module)))


def with_vector_loops(module: Any) -> Any:
    """A copy with its loops vectorised for a CPU, or None if there is none that SPIR-V can say.

    Intel's CPU runtime vectorises only across lanes, so it gathers what each lane reads in order.
    As in the cpu backend, sums and products may be reordered, and differences may not.
    """
    before = str(module)
    copy = llvm.parse_assembly(re.sub(r"= (fadd|fmul) ", r"= \1 reassoc nsz ", before))
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(_COST_MODEL)
    builder, passes = llvm.PassManagerBuilder(), llvm.ModulePassManager()
    builder.opt_level, builder.loop_vectorize = 2, True
    machine.add_analysis_passes(passes)
    builder.populate(passes)
    passes.run(copy)
    after = str(copy)
    added = set(_FUNCTION.findall(after)) - set(_FUNCTION.findall(before))
    is_spirv = all(map(_SPIRV_FUNCTION.match, added)) and not _NOT_SPIRV.search(after)
    return copy if is_spirv and "vector.body" in after else None
