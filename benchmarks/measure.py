"""Times a call, and finds its peak memory and its split by stage."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
import inspect
import time
from unittest import mock

from sklearn_gpu_manifold import base
from sklearn_gpu_manifold.backend import select_device
from sklearn_gpu_manifold.backend.declarations import DEVICE_FUNCTIONS
from sklearn_gpu_manifold.inputs import Source
from sklearn_gpu_manifold.kmeans.problem import Problem
from sklearn_gpu_manifold.neighbors import NeighborSearch

from .contenders import Contender
from .memory import peak_megabytes, reset_peak
from .rows import Row

# Enough rows for each library to take, and so compile, its route for large inputs.
WARM_UP_ROWS = 5000
_MOST_CALLS, _ENOUGH_SECONDS = 5, 5.0
_LEAST_SHARE = 0.01
_METHODS = [
    (base, "checked_source", "check"),
    (Source, "upload", "upload"),
    (Problem, "run", "lloyd"),
    (NeighborSearch, "__init__", "index"),
    (NeighborSearch, "of_fitted", "neighbors"),
    (NeighborSearch, "of_new", "neighbors"),
]


def time_calls(contender: Contender, row: Row, X, repeats: int | None):
    """The result, and the seconds of each call after a warm-up, with the first one's memory."""
    contender.call(row, X if contender.may_compile else X[:WARM_UP_ROWS])
    seconds, memory, resident = [], {}, reset_peak()
    while len(seconds) < (repeats or _MOST_CALLS) and (repeats or sum(seconds) < _ENOUGH_SECONDS):
        result = None  # or a call would hold two
        started = time.perf_counter()
        result = contender.call(row, X)
        seconds.append(float(f"{time.perf_counter() - started:.4g}"))
        if resident and not memory:
            memory["host_megabytes"] = round(peak_megabytes() - resident)
    return result, {"seconds": min(seconds), "calls": seconds, **memory}


def profile(contender: Contender, row: Row, X, device_name: str) -> dict:
    """One more call, which waits for the device around every function that the estimator calls."""
    device, seconds, running = select_device(device_name), collections.Counter(), ["other"]
    mark = time.perf_counter()

    def charge():
        nonlocal mark
        device.synchronize()
        seconds[running[-1]] += time.perf_counter() - mark
        mark = time.perf_counter()

    def timed(function, name):
        @functools.wraps(function)
        def wrapper(*arguments, **options):
            charge()
            running.append(name)
            try:
                return function(*arguments, **options)
            finally:
                charge()
                running.pop()

        return wrapper

    report = {}
    with contextlib.ExitStack() as stack:
        for owner, attribute, name in _METHODS + _stage_functions(row.task):
            wrapper = timed(getattr(owner, attribute), name)
            stack.enter_context(mock.patch.object(owner, attribute, wrapper))
        if device.name.startswith("cuda"):
            stack.enter_context(cuda_memory_hook(report))
        mark = time.perf_counter()
        contender.call(row, X)
        charge()
    least = _LEAST_SHARE * seconds.total()
    stages = {name: value for name, value in seconds.items() if value >= least and name != "other"}
    stages["other"] = seconds.total() - sum(stages.values())
    return report | {"stages": {name: float(f"{value:.3g}") for name, value in stages.items()}}


def _stage_functions(task: str) -> list:
    """The package's host functions that an estimator's module imports."""
    if task in ("neighbors", "approximate"):
        return []
    module = importlib.import_module(f"sklearn_gpu_manifold.{task}.estimator")
    return [
        (module, name, name)
        for name, value in vars(module).items()
        if inspect.isfunction(value)
        and value.__module__.startswith("sklearn_gpu_manifold.")
        and value.__module__ != module.__name__
        and value not in DEVICE_FUNCTIONS
    ]


def cuda_memory_hook(report: dict):
    """A context that keeps in `report` the most that CuPy's pool has handed out."""
    import cupy

    pool = cupy.get_default_memory_pool()
    before = pool.used_bytes()

    class Hook(cupy.cuda.MemoryHook):
        name = "peak"

        def malloc_postprocess(self, **_):
            used = round((pool.used_bytes() - before) / 2**20)
            report["device_megabytes"] = max(report.get("device_megabytes", 0), used)

    return Hook()
