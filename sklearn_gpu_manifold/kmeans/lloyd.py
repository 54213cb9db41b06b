"""Lloyd's iterations. The device decides when they end, so the host need not wait for each."""

from __future__ import annotations

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Item,
    Local,
    Scalar,
    Static,
    Team,
    advance,
    as_element,
    atomic_max,
    device_function,
    float_bits,
    group_share,
    group_sum,
    kernel,
    local_id,
    team_barrier,
    team_lane,
    team_share,
    team_sum,
    trailing_zeros,
)
from ..progress import count_steps
from .assignment import assign_rows
from .bounds import (
    HAS_MOVED,
    IS_HALTED,
    LAST_ITER,
    N_ITER,
    N_QUEUED,
    Bounds,
    Drift,
    Queue,
    make_bounds,
    make_queue,
    no_drift,
)
from .grouping import group_order, group_size
from .lists import nonzero_bits
from .measures import inertia, squared_distances
from .rows import Centers, Rows, SparseRows
from .samples import Samples, Weights, make_centers
from .sums import Sums, cluster_mean, cluster_weight, make_sums, move_row, summed_features

logger = logging.getLogger(__name__)

# The values of the counter `IS_HALTED`.
_RUNNING, _FINISHED, _NEEDS_REFILL = range(3)

_JUDGE_LANES = 256
_WORD = 64  # the features of a sparse centre that a lane looks over at once, for any but zeros
# Iterations between two looks from the host, where a look costs more than a halted iteration.
_QUEUED_ITERATIONS = 8


class Clustering(NamedTuple):
    """The result of one run. The arrays are on the device."""

    centers: Array
    labels: Array  # int32: each row's nearest centre, the first of them in a tie
    inertia: float
    n_iter: int
    n_used: int  # the centres that are nearest to some row


class State(NamedTuple):
    """What a run carries from one iteration to the next."""

    centers: Centers  # in the order of their groups
    bounds: Bounds
    queue: Queue
    sums: Sums
    drift: Drift
    shifts: Array  # each centre's squared move in the last update


def lloyd(
    samples: Samples,
    start: Array,
    max_iter: int,
    tolerance: float = 0.0,
    *,
    spherical: bool = False,
    verbose: bool = False,
) -> Clustering:
    """Iterate from the centres `start`, a dense device matrix that is left as it is.

    It stops when no label changes, or the centres' squared moves add up to `tolerance` or less.
    With `spherical`, each new centre is scaled to length 1.
    """
    centers, labels, n_iter = _iterate(samples, start, max_iter, tolerance, spherical, verbose)
    total = inertia(samples, squared_distances(samples, centers, labels))
    n_used = int(name_labels(samples, centers, labels).sum())
    return Clustering(labelled_centers(samples, centers), labels, total, n_iter, n_used)


def _iterate(
    samples: Samples, start: Array, max_iter: int, tolerance: float, spherical: bool, verbose: bool
) -> tuple[Centers, Array, int]:
    """The final centres, each row's position among them, and the number of iterations."""
    device, state = samples.device, start_state(samples, start, max_iter)

    def launches(recorder: Device) -> None:
        recording = dataclasses.replace(samples, device=recorder)
        assign_rows(recording, state.centers, state.bounds, state.drift, state.queue, state.sums)
        judge_and_update(recording, state, tolerance, spherical)

    step = device.record_launches(launches)

    def steps() -> None:
        for _ in range(_QUEUED_ITERATIONS if device.is_wide and not verbose else 1):
            step()

    refill = functools.partial(update_with_refill, samples, state, spherical)
    n_iter = repeat_until_finished(device, state, steps, refill, max_iter, verbose)
    return state.centers, state.bounds.nearest, n_iter


def repeat_until_finished(
    device: Device,
    state: State,
    step: Callable[[], None],
    refill: Callable[[], None],
    max_iter: int,
    verbose: bool,
) -> int:
    """Call `step`, and `refill` when the judge asks for it. Return the number of iterations."""
    status = _RUNNING
    while status != _FINISHED:
        if status == _NEEDS_REFILL:
            refill()
        step()
        counters = device.download(state.queue.counters)
        status, n_iter = int(counters[IS_HALTED]), int(counters[N_ITER])
        count_steps(n_iter, max_iter)
        if verbose and status != _FINISHED:
            logger.info("Iteration %d is done.", n_iter)
    return n_iter


def judge_and_update(samples: Samples, state: State, tolerance: float, spherical: bool) -> None:
    """What follows an assignment: it reads the sums, and none of the rows. It only launches."""
    judged = (state.queue, state.sums, state.drift, state.bounds.n_groups, state.shifts)
    limit = samples.dtype.type(min(tolerance, float(np.finfo(samples.dtype).max)))
    scratch = Local(samples.dtype, _JUDGE_LANES)
    samples.device.for_each_group(_judge, 1, *judged, limit, scratch, lanes=_JUDGE_LANES)
    _update(samples, state, spherical)


def name_labels(samples: Samples, centers: Centers, nearest: Array) -> NDArray[np.int32]:
    """Turn positions into labels, in place. Return a flag for each label that is used."""
    is_used = samples.device.zeros(centers.size, np.int32)
    samples.device.for_each(_name_label, nearest.size, centers.ranks, nearest, is_used)
    return samples.device.download(is_used)


def labelled_centers(samples: Samples, centers: Centers) -> Array:
    """The centres' values in the order of their labels."""
    return _reordered(samples, centers.values, centers.ranks, inverse=True)


def start_state(samples: Samples, start: Array, max_iter: int) -> State:
    """A run from the centres `start`, before any row has a centre."""
    device, n_clusters = samples.device, start.shape[0]
    size = group_size(samples, n_clusters)
    ranks = device.upload(group_order(samples, start, size))
    queue = make_queue(samples, samples.n_rows)
    queue.counters[LAST_ITER] = np.int64(min(max_iter, 2**62))
    return State(
        make_centers(samples, _reordered(samples, start, ranks, inverse=False), ranks),
        make_bounds(samples, n_clusters, size),
        queue,
        make_sums(samples, n_clusters),
        no_drift(samples, n_clusters),
        device.zeros(n_clusters, samples.dtype),
    )


def _reordered(samples: Samples, values: Array, order: Array, inverse: bool) -> Array:
    result = samples.device.empty(values.shape, values.dtype)
    arguments = (values, values.shape[1], order, inverse, result)
    samples.device.for_each_team(_reorder_center, order.size, *arguments, width=32)
    return result


def _update(samples: Samples, state: State, spherical: bool) -> None:
    centers, size = state.centers, state.bounds.group_size
    arguments = (samples.rows, centers, size, state.queue, state.sums, state.drift, state.shifts)
    options = Static(spherical), Static(_WORD if isinstance(samples.rows, SparseRows) else 1)
    samples.device.for_each_team(_update_center, centers.size, *arguments, *options, width=32)


def furthest_rows(
    samples: Samples, centers: Centers, nearest: Array, count: int
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Up to `count` rows, furthest from its centre first, and their squared distances.

    The earlier row wins a tie. A row without weight counts as lying on its centre.
    """
    squared = samples.device.download(squared_distances(samples, centers, nearest))
    squared = squared * (samples.device.download(samples.weights.values) > 0)
    count = min(count, len(squared))
    rows = np.flatnonzero(squared >= np.partition(squared, -count)[-count])
    rows = rows[np.argsort(-squared[rows], kind="stable")[:count]]
    return rows, squared[rows]


def update_with_refill(samples: Samples, state: State, spherical: bool) -> None:
    """Lend each empty cluster one of the rows furthest from their centres, for this update only."""
    device, centers, nearest = samples.device, state.centers, state.bounds.nearest
    empty = np.flatnonzero(device.download(state.shifts) < 0)
    empty = empty[np.argsort(device.download(centers.ranks)[empty])]
    furthest, squared = furthest_rows(samples, centers, nearest, len(empty))
    # A row that lies on its centre has nothing to gain. Weighted means miss it by their rounding.
    homes = device.download(centers.values)[device.download(nearest)[furthest]]
    rounding = 2 * np.finfo(samples.dtype).eps * samples.weights.step
    furthest = furthest[squared > np.square(homes * rounding).sum(axis=1)]
    loans = device.upload(np.column_stack([furthest, empty[: len(furthest)]]))
    arguments = (samples.rows, samples.weights, state.sums, nearest, loans, len(furthest))

    state.queue.counters[IS_HALTED] = _RUNNING
    if len(furthest):
        device.for_each_team(_lend_rows, 1, *arguments, False, width=32)
    _update(samples, state, spherical)
    if len(furthest):
        device.for_each_team(_lend_rows, 1, *arguments, True, width=32)


@kernel
def _judge(
    item: Item,
    queue: Queue,
    sums: Sums,
    drift: Drift,
    n_groups: int,
    shifts: Array,
    tolerance: float,
    scratch: Array,
) -> None:
    """One group decides what follows an assignment. It marks empty clusters by a negative shift."""
    counters = queue.counters
    if counters[IS_HALTED]:
        return
    shift = n_empty = as_element(shifts, 0)
    for cluster in group_share(item, 0, sums.n_clusters):
        shift += shifts[cluster]
        if cluster_weight(sums, cluster, shifts) <= 0:
            shifts[cluster] = -1
            n_empty += as_element(shifts, 1)
    for group in group_share(item, 0, n_groups):
        drift.groups[group] = 0
    shift, n_empty = group_sum(item, scratch, shift), group_sum(item, scratch, n_empty)
    if local_id(item) == 0:
        n_iter = counters[N_ITER]
        if n_iter == counters[LAST_ITER] or (n_iter > 0 and shift <= tolerance):
            counters[IS_HALTED] = _FINISHED
        else:
            counters[N_ITER] = n_iter + 1
            if counters[HAS_MOVED] == 0:
                counters[LAST_ITER] = n_iter + 1
            if n_empty > 0:
                counters[IS_HALTED] = _NEEDS_REFILL
        counters[N_QUEUED] = counters[HAS_MOVED] = 0


@kernel
def _update_center(
    team: Team,
    center: int,
    rows: Rows,
    centers: Centers,
    group_size: int,
    queue: Queue,
    sums: Sums,
    drift: Drift,
    shifts: Array,
    spherical: int,
    word: int,
) -> None:
    """A team owns one centre: it writes the mean, the panel and the drift. Empty ones stay put."""
    if queue.counters[IS_HALTED]:
        return
    values = advance(centers.values, center * rows.n_features)
    weight = cluster_weight(sums, center, values)
    is_moving = sums.is_changed[center] != 0 and weight > 0
    shift, length = as_element(values, 0), as_element(values, 1)
    if is_moving and spherical:
        norm = _sweep(team, rows, centers, center, sums, word, weight, length, False)
        length = math.sqrt(norm)
    if is_moving and length > 0:
        shift = _sweep(team, rows, centers, center, sums, word, weight, length, True)
        rows.stage_center(team, centers, center)
    team_barrier(team)
    if team_lane(team) == 0:
        slack = np.float32(1) + np.float32(rows.n_features + 16) * np.float32(2.0**-24)
        distance = np.float32(math.sqrt(shift)) * slack
        shifts[center], drift.centers[center], sums.is_changed[center] = shift, distance, 0
        atomic_max(drift.groups, center // group_size, float_bits(distance))


@device_function
def _sweep(
    team: Team,
    rows: Rows,
    centers: Centers,
    center: int,
    sums: Sums,
    word: int,
    weight: Scalar,
    length: Scalar,
    is_kept: bool,
) -> Scalar:
    """The squared norm of a cluster's mean over `length`. If that `is_kept`, the squared move.

    Unless `word` is 1, it passes over the features at which the sum and the centre are both zero.
    """
    values, n_features = advance(centers.values, center * rows.n_features), rows.n_features
    total = as_element(values, 0)
    for first in range(team_lane(team), n_features, word * team):
        live = np.int64(1)
        if word > 1:
            count = min(word, (n_features - first + team - 1) // team)
            live = nonzero_bits(advance(values, first), team, count)
            live |= summed_features(sums, center, first, team, count)
        while live != 0:
            feature = first + trailing_zeros(live) * team
            live &= live - 1
            change = mean = cluster_mean(sums, center, feature, weight, values) / length
            if is_kept:
                change, values[feature] = mean - values[feature], mean
                rows.stage_feature(centers, center, feature, mean)
            total += change * change
    return team_sum(team, total)


@kernel
def _lend_rows(
    team: Team,
    _: int,
    rows: Rows,
    weights: Weights,
    sums: Sums,
    nearest: Array,
    loans: Array,
    n_loans: int,
    back: int,
) -> None:
    """One team moves each row of `loans` to the cluster beside it, or back to its own."""
    for loan in range(n_loans):
        row = loans[2 * loan]
        source, target = np.int64(nearest[row]), loans[2 * loan + 1]
        if back:
            source, target = target, source
        move_row(team, sums, 0, rows, weights, row, source, target)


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
