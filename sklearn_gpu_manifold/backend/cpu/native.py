"""What the crew asks of the processor and the system. The CPU's compiler alone binds these."""

from __future__ import annotations

import ctypes
import os

from ..declarations import Array, device_function


def system_functions() -> dict[str, int]:
    """The addresses of the C functions behind them. Python's own locks need no interpreter."""
    if os.name == "nt":
        clock, give_way = ctypes.cdll.ucrtbase._timespec64_get, ctypes.cdll.kernel32.SwitchToThread
    else:
        clock, give_way = ctypes.CDLL(None).timespec_get, ctypes.CDLL(None).sched_yield
    functions = {
        "system_clock": clock,
        "system_give_way": give_way,
        "system_acquire": ctypes.pythonapi.PyThread_acquire_lock,
        "system_release": ctypes.pythonapi.PyThread_release_lock,
    }
    return {name: ctypes.c_size_t.from_buffer(each).value for name, each in functions.items()}


def held_lock() -> int:
    """The address of a new lock, on which `acquire` blocks until another thread calls `release`."""
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
    return int(lock)


@device_function
def acquire(lock: int, waits: int) -> None:
    """Take a lock."""
    raise NotImplementedError


@device_function
def release(lock: int) -> None:
    """Free a lock, which any thread may do."""
    raise NotImplementedError


@device_function
def give_way() -> None:
    """Let another thread that wants this core have it."""
    raise NotImplementedError


@device_function
def nanoseconds() -> int:
    """The time of day, which may be set back."""
    raise NotImplementedError


@device_function
def words_at(address: int) -> Array:
    """The int64 values at an address."""
    raise NotImplementedError


@device_function
def atomic_load(words: Array) -> int:
    """The first word, and with it all that its writer wrote before."""
    raise NotImplementedError


@device_function
def compare_and_swap(words: Array, old: int, new: int) -> bool:
    """Replace the first word if it is `old`, and say whether it was. It orders other accesses."""
    raise NotImplementedError


@device_function
def call_entry(entry: int, arguments: int, start: int, stop: int) -> int:
    """Run a compiled kernel on a range of indices. Anything but 0 says that it raised."""
    raise NotImplementedError
