"""The host threads that all devices share."""

from __future__ import annotations

import functools
import os
from concurrent.futures import ThreadPoolExecutor

from .._sklearn import effective_n_threads


@functools.cache
def thread_pool() -> ThreadPoolExecutor:
    """The process's pool. Its threads start as they are needed."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="sklearn-gpu-manifold")


def thread_count(n_jobs: int | None) -> int:
    """How many threads `n_jobs` allows, within the limits of joblib, threadpoolctl and cgroups."""
    if n_jobs == 1:  # host steps ask often, and finding the limits reads several files
        return 1
    allowed: int = effective_n_threads(only_physical_cores=False)
    if n_jobs is None:
        return allowed
    return min(n_jobs, allowed) if n_jobs > 0 else max(allowed + 1 + n_jobs, 1)


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=thread_pool.cache_clear)
