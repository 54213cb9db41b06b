"""The last step of an assignment: exact distances decide between a centre and its challengers."""

from __future__ import annotations

import math

import numpy as np

from ...backend import (
    Array,
    Item,
    Local,
    Scalar,
    Static,
    Team,
    as_element,
    device_function,
    group_barrier,
    group_id,
    group_share,
    kernel,
    resident_lanes,
    team_barrier,
    team_lane,
    trailing_zeros,
)
from ..lists import end_list, group_teams, list_if, start_list
from ..rows import Centers, Rows, nearer_center
from ..samples import Samples, Weights
from ..sums import Sums, move_row
from .bounds import (
    HAS_MOVED,
    IS_HALTED,
    N_QUEUED,
    NO_CENTER,
    Bounds,
    Queue,
    lower_index,
    needed_groups,
    read_challenge,
    upper_bound,
)
from .challenges import CACHED_VALUES

_MOST_BLOCK_ROWS = 2048


def settle_rows(
    samples: Samples, centers: Centers, bounds: Bounds, queue: Queue, sums: Sums
) -> None:
    """Give each queued row its nearest centre, and move it there in the sums."""
    device, n_cached = samples.device, CACHED_VALUES * samples.n_rows // samples.rows.values.size
    most = _MOST_BLOCK_ROWS if device.is_wide else min(n_cached + 1, _MOST_BLOCK_ROWS)
    lists = (Local(dtype, _MOST_BLOCK_ROWS) for dtype in (np.int16, np.int16, np.int32))
    device.for_each_group(
        _settle_blocks,
        samples.n_workers,
        *(samples.team, Static(min(4 * samples.team, device.max_team)), samples.n_workers, most),
        *(samples.rows, samples.weights, centers, bounds, queue, sums, *lists, Local(np.int32, 1)),
        lanes=128 if device.is_wide else 1,  # private sums need a group to be one lane
    )


@resident_lanes(1024)
@kernel
def _settle_blocks(
    item: Item,
    team: Team,
    wide_team: Team,
    n_workers: int,
    most: int,
    rows: Rows,
    weights: Weights,
    centers: Centers,
    bounds: Bounds,
    queue: Queue,
    sums: Sums,
    challenged: Array,
    crowded: Array,
    owners: Array,
    count: Array,
) -> None:
    """A group takes blocks of the queue in turn, and settles their rows that have a challenger.

    Each step lists its own rows, so that the few that take long do not hold up their neighbours.
    """
    if queue.counters[IS_HALTED]:
        return
    n_queued, copy = queue.counters[N_QUEUED], group_id(item) % sums.n_copies
    size = n_queued // (n_workers * (n_queued // (n_workers * most) + 1)) + 1
    for start in range(group_id(item) * size, n_queued, n_workers * size):
        start_list(item, count)
        for place in group_share(item, 0, min(size, n_queued - start)):
            has_challenger = queue.challenges[start + place] & NO_CENTER != NO_CENTER
            list_if(item, has_challenger, challenged, count, place)
        n_challenged = end_list(item, count)

        start_list(item, count)
        for slot in group_teams(item, team, n_challenged):
            entry = start + challenged[slot]
            row = np.int64(queue.rows[entry])
            own = np.int64(bounds.nearest[row])
            needs = _meet_challenger(team, rows, centers, bounds, row, own, queue.challenges[entry])
            if team_lane(team) == 0:
                owners[slot], queue.needs[entry] = own, needs
                list_if(item, needs != 0, crowded, count, challenged[slot])

        for slot in group_teams(item, team, end_list(item, count)):
            entry = start + crowded[slot]
            row, needs = np.int64(queue.rows[entry]), np.int64(queue.needs[entry])
            _meet_groups(team, rows, centers, bounds, row, needs)
        group_barrier(item)

        for slot in group_teams(item, wide_team, n_challenged if sums.n_limbs else 0):
            row = np.int64(queue.rows[start + challenged[slot]])
            own, best = np.int64(owners[slot]), np.int64(bounds.nearest[row])
            if best != own:
                move_row(wide_team, sums, copy, rows, weights, row, own, best)
                if queue.counters[HAS_MOVED] == 0:
                    queue.counters[HAS_MOVED] = 1


@device_function
def _meet_challenger(
    team: Team,
    rows: Rows,
    centers: Centers,
    bounds: Bounds,
    row: Scalar,
    own: Scalar,
    challenge: Scalar,
) -> Scalar:
    """Give the row to the nearer of the two. Return the groups where a third may be as near."""
    second, challenger = read_challenge(challenge)
    squared = _own_distance(team, rows, centers, bounds, row, own)
    distance = rows.center_distance(team, row, centers, challenger)
    best, squared, loser, distance = nearer_center(centers, own, squared, challenger, distance)
    _set_lower(team, bounds, row, np.uint32(challenger) // np.uint32(bounds.group_size), second)
    needs = needed_groups(team, bounds, row, upper_bound(bounds, squared))
    _note_loser(team, bounds, row, loser, distance)
    _set_nearest(team, bounds, row, own, best, squared)
    return needs


@device_function
def _meet_groups(
    team: Team, rows: Rows, centers: Centers, bounds: Bounds, row: Scalar, needs: Scalar
) -> None:
    """Measure every centre of these groups, and give the row to the nearest."""
    best = own = np.int64(bounds.nearest[row])
    squared = _own_distance(team, rows, centers, bounds, row, own)
    while needs != 0:
        group = trailing_zeros(needs)
        needs &= needs - 1
        first, least = group * bounds.group_size, as_element(rows.values, np.inf)
        for other in range(first, min(first + bounds.group_size, centers.size)):
            if other != best:
                distance = rows.center_distance(team, row, centers, other)
                best, squared, loser, distance = nearer_center(
                    centers, best, squared, other, distance
                )
                if first <= loser < first + bounds.group_size:
                    least = min(least, distance)
                else:
                    _note_loser(team, bounds, row, loser, distance)
        _set_lower(team, bounds, row, group, np.float32(least))
    _set_nearest(team, bounds, row, own, best, squared)


@device_function
def _own_distance(
    team: Team, rows: Rows, centers: Centers, bounds: Bounds, row: Scalar, own: Scalar
) -> Scalar:
    """The squared distance to beat."""
    if own < 0:
        return as_element(rows.values, bounds.upper[row] * bounds.upper[row])
    return rows.center_distance(team, row, centers, own)


@device_function
def _set_nearest(
    team: Team, bounds: Bounds, row: Scalar, own: Scalar, best: Scalar, squared: Scalar
) -> None:
    if team_lane(team) == 0 and best != own:
        bounds.nearest[row], bounds.upper[row] = best, upper_bound(bounds, squared)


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
