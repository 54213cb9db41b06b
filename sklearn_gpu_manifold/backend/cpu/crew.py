"""Loads kernels, and runs their launches on the calling thread and the process's helpers."""

from __future__ import annotations

import contextlib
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
from ..signature import C_TYPES, Signature
from ..threads import fork_safe_lock, interrupts_deferred
from .machine import load_object, processor
from .native import held_lock, system_functions
from .seats import HEADER, LOCK, N_SEATS, SEAT_WORDS, help_for_ever, lead

# Indices in a span. They depend on nothing else, so the thread count cannot change a result.
_SPAN = {"items": 1024, "teams": 64, "groups": 1}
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
            fields.append((f"p{number}", ctypes.c_size_t if kind == "pointer" else C_TYPES[dtype]))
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
        self._n_hired = 0
        self._demands: list[int] = []  # the helpers that each running launch may have
        self._lead = self._loaded(lead)
        self._help = self._loaded(help_for_ever)

    def run(self, jobs: list[Job], n_threads: int) -> None:
        """Run chained jobs to their end. After Ctrl-C, every thread stops at its next span."""
        chain = jobs[0]
        chain.current, chain.is_abandoned, chain.failed = ctypes.addressof(chain), False, 0
        self._demands.append(n_threads - 1)
        try:
            if self._n_hired < (n_wanted := min(sum(self._demands), len(self._seats) - 1)):
                self._hire(n_wanted)
            self._finish(chain)
        finally:
            if chain.current:
                chain.is_abandoned = True
                self._finish(chain)
            self._demands.remove(n_threads - 1)
        if chain.failed:
            (name,) = (type(job).__name__ for job in jobs if ctypes.addressof(job) == chain.failed)
            raise RuntimeError(f"The kernel {name} failed.")

    def _finish(self, chain: Job) -> None:
        """Written out in `run`, this loop could let Ctrl-C past the `finally` in Python 3.13."""
        address = ctypes.addressof(chain)
        while chain.current:
            self._lead(address, address + 1)  # a range of one index

    def _hire(self, n_wanted: int) -> None:
        """A seat whose thread cannot start stays empty, which leaves more work to the others."""
        with _hiring, interrupts_deferred():
            for number in range(self._n_hired + 1, n_wanted + 1):
                self._seats[number, LOCK] = held_lock()
                self._n_hired = self._seats[0, N_SEATS] = number
                arguments, name = (number, threading.get_native_id()), f"{__package__}-{number}"
                with contextlib.suppress(RuntimeError):
                    threading.Thread(None, self._serve, name, arguments, daemon=True).start()

    def _serve(self, number: int, hirer: int) -> None:
        if threading.get_native_id() != hirer:  # gevent's threads are not the system's
            self._help(number, number + 1)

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
