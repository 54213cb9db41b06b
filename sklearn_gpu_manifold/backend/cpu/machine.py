"""This processor, as LLVM sees it."""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import binding as llvm


@functools.cache
def processor() -> tuple[str, str]:
    """The processor's name and feature string."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def target_machine() -> Any:
    """A new code generator for objects that are loaded into this process."""
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


def load_object(binary: bytes, symbol: str) -> tuple[Any, int]:
    """Link an object file into this process. Return its owner and the address of `symbol`."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
    engine.finalize_object()
    return engine, engine.get_function_address(symbol)
