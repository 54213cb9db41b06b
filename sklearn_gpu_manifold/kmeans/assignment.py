"""Gives rows their nearest centre. Bounds only rule centres out: exact distances decide."""

from __future__ import annotations

import math

import numpy as np

from ..backend import (
    Array,
    Item,
    Local,
    Scalar,
    Team,
    as_element,
    atomic_add,
    device_function,
    group_id,
    group_share,
    kernel,
    local_id,
    team_barrier,
    team_lane,
    trailing_zeros,
)
from .bounds import (
    HAS_MOVED,
    IS_HALTED,
    N_QUEUED,
    NO_CENTER,
    Bounds,
    Drift,
    Queue,
    lower_index,
    make_bounds,
    make_queue,
    needed_groups,
    no_drift,
    queue_rows,
    read_challenge,
    upper_bound,
)
from .challenges import challenge_rows
from .grouping import group_size
from .lists import end_list, group_teams, list_if, start_list
from .rows import Centers, Rows
from .samples import Samples, Weights
from .sums import Sums, move_row, no_sums

_MOST_BLOCK_ROWS = 1024


def nearest_centers(samples: Samples, centers: Centers) -> Array:
    """The int32 position of each row's nearest centre."""
    bounds = make_bounds(samples, centers.size, group_size(samples, centers.size, once=True))
    assign_once(samples, centers, bounds)
    return bounds.nearest


def assign_once(
    samples: Samples, centers: Centers, bounds: Bounds, subset: Array | None = None
) -> None:
    """Assign all rows, or a `subset`, that have no centre yet. A centre must lie within `upper`."""
    bounds = bounds._replace(n_groups=-(-centers.size // bounds.group_size))
    queue = make_queue(samples, samples.n_rows if subset is None else subset.size)
    assign_rows(samples, centers, bounds, no_drift(samples, 1), queue, no_sums(samples), subset)


def assign_rows(
    samples: Samples,
    centers: Centers,
    bounds: Bounds,
    drift: Drift,
    queue: Queue,
    sums: Sums,
    subset: Array | None = None,
) -> None:
    """Bring the rows' centres, their bounds and the sums up to date. It only launches kernels."""
    if centers.size >= NO_CENTER:
        raise ValueError(f"n_clusters={centers.size} is past the limit of {NO_CENTER - 1:,}.")
    queue_rows(samples, centers, bounds, drift, queue, subset)
    challenge_rows(samples, centers, bounds, queue)
    samples.device.for_each_group(
        _settle_blocks,
        samples.n_workers,
        *(samples.team, samples.n_workers, samples.rows, samples.weights, centers, bounds, queue),
        *(sums, Local(np.int32, _MOST_BLOCK_ROWS), Local(np.int32, 1), Local(np.int32, 1)),
        lanes=128,
    )


@kernel
def _settle_blocks(
    item: Item,
    team: Team,
    n_workers: int,
    rows: Rows,
    weights: Weights,
    centers: Centers,
    bounds: Bounds,
    queue: Queue,
    sums: Sums,
    listed: Array,
    count: Array,
    has_moved: Array,
) -> None:
    """A group takes blocks of the queue in turn, and settles their rows that have a challenger."""
    if queue.counters[IS_HALTED]:
        return
    n_queued, copy = queue.counters[N_QUEUED], group_id(item) % sums.n_copies
    size = n_queued // (n_workers * (n_queued // (n_workers * _MOST_BLOCK_ROWS) + 1)) + 1
    start_list(item, has_moved)
    for start in range(group_id(item) * size, n_queued, n_workers * size):
        start_list(item, count)
        for entry in group_share(item, start, min(start + size, n_queued)):
            list_if(item, queue.challenges[entry] & NO_CENTER != NO_CENTER, listed, count, entry)
        for slot in group_teams(item, team, end_list(item, count)):
            row = np.int64(queue.rows[listed[slot]])
            own = np.int64(bounds.nearest[row])
            best = _settle(team, rows, centers, bounds, row, own, queue.challenges[listed[slot]])
            if best != own and sums.n_limbs > 0:
                move_row(team, sums, copy, rows, weights, row, own, best)
                has_moved[0] = 1
    if end_list(item, has_moved) and local_id(item) == 0:
        atomic_add(queue.counters, HAS_MOVED, 1)


@device_function
def _settle(
    team: Team,
    rows: Rows,
    centers: Centers,
    bounds: Bounds,
    row: Scalar,
    own: Scalar,
    challenge: Scalar,
) -> Scalar:
    """Measure the challenger and, in the rare case that a third centre is as near, its group."""
    second, challenger = read_challenge(challenge)
    if own < 0:
        squared = as_element(rows.values, bounds.upper[row] * bounds.upper[row])
    else:
        squared = rows.center_distance(team, row, centers, own)
    distance = rows.center_distance(team, row, centers, challenger)
    best, squared, loser, distance = _contest(centers, own, squared, challenger, distance)
    _set_lower(team, bounds, row, np.uint32(challenger) // np.uint32(bounds.group_size), second)
    needs = needed_groups(team, bounds, row, upper_bound(bounds, squared))
    _note_loser(team, bounds, row, loser, distance)
    while needs != 0:
        group = trailing_zeros(needs)
        needs &= needs - 1
        _set_lower(team, bounds, row, np.uint32(group), np.float32(np.inf))
        first = group * bounds.group_size
        for other in range(first, min(first + bounds.group_size, centers.size)):
            if other != best:
                distance = rows.center_distance(team, row, centers, other)
                best, squared, loser, distance = _contest(centers, best, squared, other, distance)
                _note_loser(team, bounds, row, loser, distance)
    if team_lane(team) == 0 and best != own:
        bounds.nearest[row], bounds.upper[row] = best, upper_bound(bounds, squared)
    return best


@device_function
def _contest(
    centers: Centers, best: Scalar, squared: Scalar, other: Scalar, distance: Scalar
) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """The nearer of two centres and its squared distance, then the other and its."""
    if distance < squared or (
        distance == squared and (best < 0 or centers.ranks[other] < centers.ranks[best])
    ):
        return other, distance, best, squared
    return best, squared, other, distance


@device_function
def _set_lower(team: Team, bounds: Bounds, row: Scalar, group: Scalar, squared: Scalar) -> None:
    if team_lane(team) == 0:
        bounds.lower[lower_index(bounds, row, np.int64(group))] = math.sqrt(squared)
    team_barrier(team)


@device_function
def _note_loser(team: Team, bounds: Bounds, row: Scalar, loser: Scalar, squared: Scalar) -> None:
    """Count a centre that is not the nearest towards its group's lower bound."""
    if team_lane(team) == 0 and loser >= 0:
        group = np.uint32(loser) // np.uint32(bounds.group_size)
        index, distance = lower_index(bounds, row, np.int64(group)), math.sqrt(np.float32(squared))
        if distance < bounds.lower[index]:
            bounds.lower[index] = distance
