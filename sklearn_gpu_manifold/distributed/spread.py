"""The chunks of a k-means fit, on a cluster: a visit is a task for each thread of each worker."""

from __future__ import annotations

import functools
import os
import platform
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from ..backend import Device, to_host
from ..backend.selection import PINNING_VARIABLES
from ..inputs import Source
from ..kmeans.chunked import Block, Shelf, chunk_bytes_within
from .blocks import RowBlocks, as_source
from .tasks import Request, submit, this_worker

_FAN_IN = 8  # results that one task, or the client, combines: fewer make the tree deeper
# Of a worker's memory limit: Dask starts to spill blocks at 0.7, and running tasks pin theirs.
_HOST_SHARE, _PINNED_SHARE = 0.6, 0.25

Cost = Callable[[Device, Source], int]


class _Worker(NamedTuple):
    """What a worker has to offer."""

    device_name: str
    identity: tuple[Any, ...]  # equal for workers that share the device
    n_threads: int
    free_bytes: float  # of the device
    most_bytes: float  # what its memory limit leaves it, if the device's memory is the host's
    pinned_bytes: float  # of blocks that a task may depend on

    @property
    def room(self) -> float:
        """What its chunks may keep on the device."""
        return min(self.free_bytes, self.most_bytes)


class _Plan(NamedTuple):
    request: Request
    dtype: np.dtype[Any]
    chunk_bytes: int
    cost: Cost


class _Batch(NamedTuple):
    """The blocks that one task visits."""

    worker: str | None
    keeper: Any  # a future
    blocks: list[Any]


class Spread:
    """`Chunks` that stay on the workers which hold their blocks.

    All that a worker keeps between visits is a cache. If it is lost, Dask computes the blocks
    again elsewhere, and the next visit gives the same result from them.
    """

    def __init__(
        self,
        client: Any,
        blocks: RowBlocks,
        weights: list[Any] | None,
        request: Request,
        cost: Cost,
    ) -> None:
        self.shape = blocks.shape
        self._client, self._blocks, self._weights = client, blocks, weights
        workers = self._ask_workers(request)
        self.device_name = next(iter(workers.values())).device_name
        task_bytes = min(min(w.free_bytes / w.n_threads, w.pinned_bytes) for w in workers.values())
        self._plan = _Plan(request, blocks.dtype, chunk_bytes_within(task_bytes), cost)
        self._batches = self._arrange(workers)

    def reduce(self, visit: Callable[..., Any], combine: Callable[[Any, Any], Any]) -> Any:
        """Visit every chunk where it is, and combine the results in a tree."""
        client = self._client
        if not client.nthreads().keys() >= {batch.worker for batch in self._batches}:
            self._batches = self._arrange(self._ask_workers(self._plan.request))
        call: Any = functools.partial(_Keeper.reduce, visit=visit, combine=combine)
        if len(self._batches) > _FAN_IN:  # the workers pass the centres on, to spare the scheduler
            call = submit(client, _unchanged, call)
        level = [
            submit(client, _visit, call, batch.keeper, *batch.blocks, worker=batch.worker)
            for batch in self._batches
        ]
        while len(level) > _FAN_IN:
            runs = (level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN))
            level = [submit(client, functools.reduce, combine, run) for run in runs]
        try:
            return functools.reduce(combine, client.gather(level))
        except CancelledError as error:
            error.add_note("If a worker was lost: Dask cannot compute scattered blocks again.")
            raise

    def _ask_workers(self, request: Request) -> dict[str, _Worker]:
        """Each worker's offer. Those that share a device get equal parts of its memory."""
        client = self._client
        client.wait_for_workers(1)
        asked = {name: submit(client, _offer, request, worker=name) for name in client.nthreads()}
        offers: dict[str, _Worker] = client.gather(asked)
        n_users = Counter(offer.identity for offer in offers.values())
        return {
            name: offer._replace(free_bytes=offer.free_bytes / n_users[offer.identity])
            for name, offer in offers.items()
        }

    def _arrange(self, workers: dict[str, _Worker]) -> list[_Batch]:
        """Share each worker's blocks among its threads, in more batches if they are large."""
        batches, sizes = [], self._blocks.sizes
        for name, numbers in self._holders(workers).items():
            worker = workers[name] if name else next(iter(workers.values()))
            total = max(sum(sizes[number] for number in numbers), 1)
            n_bytes = total * self._blocks.dtype.itemsize
            n_batches = max(worker.n_threads, int(n_bytes / worker.pinned_bytes) + 1)
            for members in filter(None, _balanced(numbers, sizes, n_batches)):
                firsts = [self._blocks.edges[number] for number in members]
                room = worker.room * sum(sizes[number] for number in members) / total
                weights = self._weights and [self._weights[number] for number in members]
                build = functools.partial(_Keeper, self._plan, firsts, room)
                keeper = submit(self._client, build, weights, worker=name)
                batches.append(_Batch(name, keeper, [self._blocks.futures[n] for n in members]))
        return batches

    def _holders(self, workers: dict[str, _Worker]) -> dict[str | None, list[int]]:
        """The numbers of each worker's blocks. Any that were lost just now go under None."""
        from distributed import wait

        futures = self._blocks.futures
        wait(futures)
        places, held = self._client.who_has(futures), defaultdict[str | None, list[int]](list)
        for number, future in enumerate(futures):
            names = [name for name in places.get(future.key, ()) if name in workers]
            held[min(names, key=lambda n: len(held.get(n, ())), default=None)].append(number)
        return held


class _Keeper:
    """A batch's weights and shelf. It is the result of a task, so Dask frees it after the fit."""

    def __init__(self, plan: _Plan, firsts: list[int], room: float, weights: Any) -> None:
        self._plan, self._firsts, self._room = plan, firsts, room
        self._weights = list(map(checked_weights, weights)) if weights else [None] * len(firsts)
        self._shelf: Shelf | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shelf": None}

    def reduce(self, blocks: tuple[Any, ...], visit: Any, combine: Any) -> Any:
        plan = self._plan
        with plan.request.granted() as device:
            if self._shelf is None:
                self._shelf = Shelf(device, plan.chunk_bytes, self._room, plan.cost)
            sources = (as_source(rows, plan.dtype, "KMeans") for rows in blocks)
            listed = list(map(Block, self._firsts, sources, self._weights))
            return self._shelf.reduce(listed, visit, combine)


def checked_weights(weights: Any) -> Any:
    """One block's weights, which unlike those of a whole fit may all be zero."""
    checks = {"ensure_2d": False, "ensure_non_negative": True, "input_name": "sample_weight"}
    return check_array(to_host(weights), dtype=np.float64, **checks)


def _visit(call: Callable[..., Any], keeper: _Keeper, *blocks: Any) -> Any:
    return call(keeper, blocks)


def _unchanged(value: Any) -> Any:
    return value


def _balanced(numbers: list[int], sizes: list[int], n_groups: int) -> list[list[int]]:
    """Groups of about equal size: the largest block first, each to the smallest group."""
    groups, totals = [list[int]() for _ in range(n_groups)], np.zeros(n_groups)
    for number in sorted(numbers, key=lambda number: -sizes[number]):
        smallest = totals.argmin()
        groups[smallest].append(number)
        totals[smallest] += sizes[number]
    return groups


def _offer(request: Request) -> _Worker:
    worker = this_worker()
    n_threads, limit = worker.state.nthreads, worker.memory_manager.memory_limit or np.inf
    with request.granted() as device:
        identity = (platform.node(), device.name, *map(os.environ.get, PINNING_VARIABLES))
        spare = _HOST_SHARE * limit - worker.monitor.get_process_memory()
        memory = device.free_memory(), np.inf if device.is_wide else spare
    return _Worker(device.name, identity, n_threads, *memory, _PINNED_SHARE * limit / n_threads)
