"""What follows an assignment: the test for convergence, and the centres' move to their means."""

from __future__ import annotations

import math

import numpy as np

from ...backend import (
    ALONE,
    Array,
    Item,
    Local,
    Scalar,
    Static,
    Team,
    advance,
    as_element,
    atomic_add,
    atomic_max,
    device_function,
    float_bits,
    group_id,
    group_share,
    group_sum,
    kernel,
    local_id,
    team_barrier,
    team_lane,
    team_sum,
    trailing_zeros,
)
from ..assignment.bounds import HAS_MOVED, IS_HALTED, LAST_ITER, N_ITER, N_QUEUED, Drift, Queue
from ..lists import nonzero_bits
from ..rows import Centers, Rows, SparseRows
from ..samples import Samples, Weights
from ..sums import Sums, cluster_mean, cluster_weight, summed_features
from .members import Members, link_members, release_slot, sum_members
from .state import State

# The values of the counter `IS_HALTED`.
RUNNING, FINISHED, NEEDS_REFILL = range(3)
_JUDGE_LANES = 256
_WORD = 64  # the features of a sparse centre that a lane looks over at once, for any but zeros


def judge_and_update(samples: Samples, state: State, tolerance: float, spherical: bool) -> None:
    """After an assignment. It reads rows only where the sums are partial. It only launches."""
    judged = (state.queue, state.sums, state.drift, state.bounds.n_groups, state.shifts)
    limit = samples.dtype.type(min(tolerance, float(np.finfo(samples.dtype).max)))
    scratch = Local(samples.dtype, _JUDGE_LANES)
    samples.device.for_each_group(_judge, 1, *judged, limit, scratch, lanes=_JUDGE_LANES)
    update_centers(samples, state, spherical)


def update_centers(samples: Samples, state: State, spherical: bool) -> None:
    """Move the centres of the clusters that changed to their means. It only launches."""
    centers, size = state.centers, state.bounds.group_size
    sums = state.sums._replace(is_private=Static(True)) if state.sums.is_partial else state.sums
    arguments = (samples.rows, centers, size, state.queue, sums, state.drift, state.shifts)
    options = Static(spherical), Static(_WORD if isinstance(samples.rows, SparseRows) else 1)
    if state.members is None:
        samples.device.for_each_team(_update_center, centers.size, *arguments, *options, width=32)
    else:
        link_members(samples, state.members, state.bounds.nearest)
        summed = (samples.weights, state.members, *arguments, *options)
        samples.device.for_each_group(_sum_and_update, sums.n_scratch, *summed, lanes=1)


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
            counters[IS_HALTED] = FINISHED
        else:
            counters[N_ITER] = n_iter + 1
            if counters[HAS_MOVED] == 0:
                counters[LAST_ITER] = n_iter + 1
            if n_empty > 0:
                counters[IS_HALTED] = NEEDS_REFILL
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
    """A team owns one centre, and moves it."""
    if not queue.counters[IS_HALTED]:
        _move_center(team, center, rows, centers, group_size, sums, drift, shifts, spherical, word)


@kernel
def _sum_and_update(
    item: Item,
    weights: Weights,
    members: Members,
    rows: SparseRows,
    centers: Centers,
    group_size: int,
    queue: Queue,
    sums: Sums,
    drift: Drift,
    shifts: Array,
    spherical: int,
    word: int,
) -> None:
    """A lone lane takes centres in turn and moves them. It owns one scratch slot of the sums."""
    if queue.counters[IS_HALTED]:
        return
    center = atomic_add(members.n_taken, 0, 1)
    while center < centers.size:
        needs_sums, n_entries = sums.is_changed[center] != 0 and sums.slots[center] < 0, 0
        if needs_sums:
            n_entries = sum_members(sums, group_id(item), rows, weights, members, center)
        _move_center(ALONE, center, rows, centers, group_size, sums, drift, shifts, spherical, word)
        if needs_sums:
            release_slot(sums, center, n_entries)
        center = atomic_add(members.n_taken, 0, 1)


@device_function
def _move_center(
    team: Team,
    center: int,
    rows: Rows,
    centers: Centers,
    group_size: int,
    sums: Sums,
    drift: Drift,
    shifts: Array,
    spherical: int,
    word: int,
) -> None:
    """Write a centre's mean, its part of the panel and its drift. An empty one stays put."""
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
