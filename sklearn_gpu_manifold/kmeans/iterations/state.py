"""What a run carries between iterations, in which the centres lie in the order of their groups."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backend import Array, Team, kernel, team_share
from ..assignment.bounds import LAST_ITER, Bounds, Drift, Queue, make_bounds, make_queue, no_drift
from ..assignment.grouping import group_order, group_size
from ..assignment.routes import routed_centers
from ..centers import stage_centers
from ..rows import Centers
from ..samples import Samples
from ..sums import Sums, clear_sums, make_sums
from .members import Members, make_members


class State(NamedTuple):
    """What a run carries from one iteration to the next."""

    centers: Centers  # in the order of their groups
    bounds: Bounds
    queue: Queue
    sums: Sums
    drift: Drift
    shifts: Array  # each centre's squared move in the last update
    members: Members | None  # where the sums are partial


def start_state(samples: Samples, start: Array, max_iter: int, has_all_rows: bool = False) -> State:
    """A run from the centres `start`, before any row has a centre."""
    device, n_clusters = samples.device, start.shape[0]
    size = group_size(samples, n_clusters)
    ranks = device.upload(group_order(samples, start, size))
    queue = make_queue(samples, samples.n_rows)
    _limit_iterations(queue, max_iter)
    values = _reorder(samples, start, ranks, device.empty(start.shape, start.dtype), inverse=False)
    sums = make_sums(samples, n_clusters, has_all_rows)
    return State(
        routed_centers(samples, values, ranks, once=False),
        make_bounds(samples, n_clusters, size),
        queue,
        sums,
        no_drift(samples, n_clusters),
        device.zeros(n_clusters, samples.dtype),
        make_members(samples, n_clusters) if sums.is_partial else None,
    )


def restart(samples: Samples, state: State, start: Array, max_iter: int) -> None:
    """Make a used state what `start_state` would give, in the same arrays."""
    centers, bounds, counters = state.centers, state.bounds, state.queue.counters
    if bounds.n_groups > 1:
        centers.ranks[:] = samples.device.upload(group_order(samples, start, bounds.group_size))
        _reorder(samples, start, centers.ranks, centers.values, inverse=False)
    else:
        centers.values[:] = start
    if centers.panel.depth:
        centers.panel.values[:] = np.float32(0)
    stage_centers(samples, centers)
    bounds.nearest[:], bounds.upper[:] = np.int32(-1), np.float32(np.inf)
    for array in (bounds.lower, counters, *state.drift, state.shifts):
        array[:] = array.dtype.type(0)
    _limit_iterations(state.queue, max_iter)
    clear_sums(state.sums)


def name_labels(samples: Samples, centers: Centers, nearest: Array) -> NDArray[np.int32]:
    """Turn positions into labels, in place. Return a flag for each label that is used."""
    is_used = samples.device.zeros(centers.size, np.int32)
    samples.device.for_each(_name_label, nearest.size, centers.ranks, nearest, is_used)
    return samples.device.download(is_used)


def labelled_centers(samples: Samples, values: Array, ranks: Array) -> Array:
    """A copy of the centres' values, in the order of their labels."""
    labelled = samples.device.empty(values.shape, values.dtype)
    return _reorder(samples, values, ranks, labelled, inverse=True)


def _limit_iterations(queue: Queue, max_iter: int) -> None:
    queue.counters[LAST_ITER] = np.int64(min(max_iter, 2**62))


def _reorder(samples: Samples, values: Array, order: Array, result: Array, inverse: bool) -> Array:
    arguments = (values, values.shape[1], order, inverse, result)
    samples.device.for_each_team(_reorder_center, order.size, *arguments, width=32)
    return result


@kernel
def _reorder_center(
    team: Team, index: int, values: Array, size: int, order: Array, inverse: int, result: Array
) -> None:
    """A team owns one centre, and copies it to its place."""
    source = index if inverse else order[index]
    target = order[index] if inverse else index
    for feature in team_share(team, 0, size):
        result[target * size + feature] = values[source * size + feature]


@kernel
def _name_label(row: int, ranks: Array, labels: Array, is_used: Array) -> None:
    """An item owns one row, and turns its centre's position into a label."""
    label = labels[row] = ranks[labels[row]]
    if is_used[label] == 0:
        is_used[label] = 1
