"""Lloyd's iterations. The device decides when they end, so the host need not wait for each."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

from ...backend import Array, Device
from ...progress import count_steps
from ..assignment.bounds import IS_HALTED, N_ITER
from ..assignment.routes import assign_rows
from ..measures import inertia, squared_distances
from ..rows import Centers
from ..samples import Samples
from .refill import update_with_refill
from .state import State, labelled_centers, name_labels, restart, start_state
from .update import FINISHED, NEEDS_REFILL, RUNNING, judge_and_update

logger = logging.getLogger(__name__)

# Iterations between two looks from the host, where a look costs more than a halted iteration.
_QUEUED_ITERATIONS = 8
# Values are those of the rows and centres. With more of either, a new loop costs little beside a
# run, and a kept one would add its memory to the seeding's.
_MOST_KEPT_ROWS, _MOST_KEPT_VALUES = 2**15, 2**22


class Clustering(NamedTuple):
    """The result of one run. The arrays are on the device."""

    centers: Array
    labels: Array  # int32: each row's nearest centre, the first of them in a tie
    inertia: float
    n_iter: int
    n_used: int  # the centres that are nearest to some row


class _Loop(NamedTuple):
    """A state, and the recorded launches of one iteration on it."""

    state: State
    step: Callable[[], None]


@dataclasses.dataclass
class Series:
    """Runs that differ only in their start. On a small input each hands its loop to the next."""

    n_left: int = 1
    loop: _Loop | None = None


def lloyd(
    samples: Samples,
    start: Array,
    max_iter: int,
    tolerance: float = 0.0,
    *,
    spherical: bool = False,
    verbose: bool = False,
    series: Series | None = None,
) -> Clustering:
    """Iterate from the centres `start`, a dense device matrix that is left as it is.

    It stops when no label changes, or the centres' squared moves add up to `tolerance` or less.
    With `spherical`, each new centre is scaled to length 1.
    """
    options = max_iter, tolerance, spherical, verbose
    centers, labels, n_iter = _iterate(samples, start, series or Series(), *options)
    total = inertia(samples, squared_distances(samples, centers, labels))
    n_used = int(name_labels(samples, centers, labels).sum())
    values, ranks = centers.values, centers.ranks
    del centers  # the panel of sparse rows is as large as the copy that follows
    return Clustering(labelled_centers(samples, values, ranks), labels, total, n_iter, n_used)


def _iterate(
    samples: Samples,
    start: Array,
    series: Series,
    max_iter: int,
    tolerance: float,
    spherical: bool,
    verbose: bool,
) -> tuple[Centers, Array, int]:
    """The final centres, each row's position among them, and the number of iterations."""
    device, loop = samples.device, series.loop
    if loop is None:
        state = start_state(samples, start, max_iter, has_all_rows=True)
        loop = _record(samples, state, tolerance, spherical)
    else:
        restart(samples, loop.state, start, max_iter)
    state, step = loop

    def steps() -> None:
        for _ in range(_QUEUED_ITERATIONS if device.is_wide and not verbose else 1):
            step()

    refill = functools.partial(update_with_refill, samples, state, spherical)
    n_iter = repeat_until_finished(device, state, steps, refill, max_iter, verbose)
    series.n_left -= 1
    is_small = samples.rows.values.size + start.size <= _MOST_KEPT_VALUES
    is_kept = series.n_left > 0 and is_small and samples.n_rows <= _MOST_KEPT_ROWS
    series.loop, nearest = loop if is_kept else None, state.bounds.nearest
    return state.centers, nearest.copy() if is_kept else nearest, n_iter


def _record(samples: Samples, state: State, tolerance: float, spherical: bool) -> _Loop:
    def launches(recorder: Device) -> None:
        recording = dataclasses.replace(samples, device=recorder)
        assign_rows(recording, state.centers, state.bounds, state.drift, state.queue, state.sums)
        judge_and_update(recording, state, tolerance, spherical)

    return _Loop(state, samples.device.record_launches(launches))


def repeat_until_finished(
    device: Device,
    state: State,
    step: Callable[[], None],
    refill: Callable[[], None],
    max_iter: int,
    verbose: bool,
) -> int:
    """Call `step`, and `refill` when the judge asks for it. Return the number of iterations."""
    status = RUNNING
    while status != FINISHED:
        if status == NEEDS_REFILL:
            refill()
        step()
        counters = device.download(state.queue.counters)
        status, n_iter = int(counters[IS_HALTED]), int(counters[N_ITER])
        count_steps(n_iter, max_iter)
        if verbose and status != FINISHED:
            logger.info("Iteration %d is done.", n_iter)
    return n_iter
