"""What a task may use of its worker, and how work reaches the cluster."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from ..backend import Device, memory_budget, select_device

_accelerator = threading.Lock()
_openmp = functools.cache(lambda: ThreadpoolController().select(user_api="openmp"))


class Request(NamedTuple):
    """What the caller asked for. Each worker answers it with a device of its own."""

    device: Any
    n_jobs: int | None
    budget: int | None  # the caller's `memory_budget`
    size: int = 0
    needs_float64: bool = False

    def select(self) -> Device:
        """The device that this machine has for the request."""
        needs: dict[str, Any] = {"size": self.size, "needs_float64": self.needs_float64}
        return select_device(self.device, self.n_jobs, **needs)

    @contextlib.contextmanager
    def granted(self) -> Iterator[Device]:
        """That device, for the length of one task."""
        with task_share(not self.select().groups_are_threads, self.budget):
            device = self.select()  # with the task's threads
            with device.activate():
                yield device


@contextlib.contextmanager
def task_share(is_exclusive: bool, budget: int | None) -> Iterator[None]:
    """Keep a task to its share of the worker.

    Dask runs a task on each of a worker's threads, so a task on the CPU takes one. Tasks on an
    accelerator each plan by its free memory, so they take turns, and use all the worker's threads.
    """
    worker = this_worker()
    n_threads = 1 if not is_exclusive else worker.state.nthreads if worker else None
    with contextlib.ExitStack() as stack:
        if is_exclusive:
            stack.enter_context(_accelerator)
        if budget is not None:
            stack.enter_context(memory_budget(budget))
        stack.enter_context(_openmp().limit(limits=n_threads))  # `thread_count` obeys it
        yield


def this_worker() -> Any:
    """The worker that runs the calling task, or None under one of Dask's local schedulers."""
    from distributed import get_worker

    with contextlib.suppress(ValueError):
        return get_worker()
    return None


def current_client() -> Any:
    """The client that Dask would compute with, or None."""
    from distributed import get_client

    with contextlib.suppress(ValueError):
        return get_client()
    return None


def required_client(job: str) -> Any:
    """`current_client`, for a job that keeps blocks on the workers."""
    if (client := current_client()) is None:
        raise RuntimeError(f"{job} needs a cluster. Create a distributed.Client first.")
    return client


def submit(client: Any, function: Callable[..., Any], *arguments: Any, worker: Any = None) -> Any:
    """Start a task, on `worker` for as long as that lives.

    The scheduler keeps the arguments, which Dask warns of if they are large. That is what lets it
    run the task again after a loss.
    """
    placement = {} if worker is None else {"workers": [worker], "allow_other_workers": True}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
        return client.submit(function, *arguments, pure=False, **placement)
