"""Loads kernels, and runs their launches on the calling thread and the process's helpers."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding as llvm

from ..cache import cached_binary, toolchain
from ..signature import Signature
from ..threads import fork_safe_lock
from .machine import load_object, processor
from .native import held_lock, system_functions
from .seats import HEADER, LOCK, SEAT_WORDS, help_for_ever, lead

# Indices in a span. They depend on nothing else, so the thread count cannot change a result.
_SPAN = {"items": 1024, "teams": 64, "groups": 1}
_C_TYPES = {"int64": ctypes.c_int64, "float32": ctypes.c_float, "float64": ctypes.c_double}
_UNSET = [0] * (len(HEADER) - HEADER.index("next"))
# numba's convention: a status, then pointers to the result and to any exception.
_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)
_hiring = fork_safe_lock()

Job = Any
"""One launch of a program, as `seats.py` reads it."""


class Program:
    """A kernel's machine code, in this process."""

    def __init__(self, signature: Signature) -> None:
        def build() -> bytes:
            from .compiler import compile_object

            return compile_object(signature)

        target = " ".join([toolchain("cpu", "numba", "llvmlite"), *processor()])
        self._code, self.entry = load_object(cached_binary(signature, target, build), "entry")
        self._span = _SPAN[signature.style]
        fields: list[tuple[str, Any]] = [(name, ctypes.c_int64) for name in HEADER]
        for number, (kind, dtype) in enumerate(signature.parameters()):
            fields.append((f"p{number}", ctypes.c_size_t if kind == "pointer" else _C_TYPES[dtype]))
        self._job = type(signature.kernel.__name__, (ctypes.Structure,), {"_fields_": fields})

    def job(self, count: int, n_threads: int, values: list[Any]) -> Job:
        """A launch on scalars and the addresses of arrays, which the caller must keep alive."""
        n_helpers = min(n_threads - 1, (count - 1) // self._span)
        return self._job(self.entry, self._span, count, n_helpers, *_UNSET, *values)


def chained(jobs: list[Job]) -> list[Job]:
    """The jobs, linked so that they run one after another with no Python between."""
    for job, following in itertools.pairwise(jobs):
        job.next = ctypes.addressof(following)
    return jobs


class Crew:
    """The helper threads. They start as they are needed, and end with the process."""

    def __init__(self) -> None:
        self._seats = np.zeros((os.cpu_count() or 1, SEAT_WORDS), np.int64)
        self._n_threads = 1
        self._lead = self._loaded(lead)
        self._help = self._loaded(help_for_ever)

    def run(self, jobs: list[Job], n_threads: int) -> None:
        """Run chained jobs to their end. After Ctrl-C, every thread stops at its next span."""
        if self._n_threads < n_threads:
            self._hire(n_threads)
        chain, address = jobs[0], ctypes.addressof(jobs[0])
        chain.current, chain.is_abandoned = address, False
        try:
            while chain.current:
                self._lead(address, address + 1)
        finally:
            if chain.current:
                chain.is_abandoned = True
                self._lead(address, address + 1)
        if chain.has_failed:
            *_, failed = (job for job in jobs if job.has_failed)
            raise RuntimeError(f"The kernel {type(failed).__name__} failed.")

    def _hire(self, n_threads: int) -> None:
        with _hiring:
            for number in range(self._n_threads, min(n_threads, len(self._seats))):
                self._seats[number, LOCK], self._seats[0, 0] = held_lock(), number
                self._n_threads, name = number + 1, f"sklearn-gpu-manifold-{number}"
                threading.Thread(None, self._help, name, (number, number + 1), daemon=True).start()

    def _loaded(self, function: Callable[..., None]) -> Callable[[int, int], int]:
        """A function of `seats.py`, which is called on a range of one index, as a kernel is."""
        program = _program_of_seats(function)
        arguments = ctypes.pointer(ctypes.c_size_t(self._seats.ctypes.data))
        unread = ctypes.pointer(ctypes.c_size_t())
        call = functools.partial(_Entry(program.entry), unread, unread, arguments)
        vars(call)["keep_alive"] = program, self._seats  # helpers outlive the module
        return call


@functools.cache
def _program_of_seats(function: Callable[..., None]) -> Program:
    for name, address in system_functions().items():
        llvm.add_symbol(name, address)
    return Program(Signature(function, "items", 1, (("pointer", "int64"),)))


crew = functools.cache(Crew)
"""The process's crew. The first call loads code, so it must hold the compile lock."""

if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=crew.cache_clear)
