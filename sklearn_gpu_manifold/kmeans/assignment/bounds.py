"""The first step of an assignment: queue the rows that bounds cannot keep at their centre.

The centres lie in groups of neighbours. Each row keeps an upper bound on the distance to its own
centre and, for each group, a lower bound on the distances to the others (Ding et al., "Yinyang
K-Means", 2015).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...backend import (
    ALONE,
    Array,
    Item,
    Local,
    Scalar,
    Team,
    advance,
    atomic_add,
    bits_float,
    device_function,
    float_bits,
    group_barrier,
    group_id,
    group_share,
    kernel,
    local_id,
    resident_lanes,
    team_lane,
    team_share,
    team_sum,
)
from ..lists import end_list, group_teams, list_if, start_list
from ..rows import Centers, Rows
from ..samples import Samples

MOST_GROUPS = 32
"""The groups that a row needs are the bits of one integer."""

LARGEST_BOUND = float(np.finfo(np.float32).max)

# The elements of `Queue.counters`.
N_QUEUED, HAS_MOVED, IS_HALTED, N_ITER, LAST_ITER = range(5)

# A *challenge* is one int64. From the top: the least bound of any rival centre, the next bound in
# that centre's group, both as the leading bits of a float32, and the centre.
_DROPPED_BITS, _BOUND_BITS, _CENTER_BITS = 11, 20, 23
NO_CENTER = 2**_CENTER_BITS - 1

TINY = 2.0**-60  # a distance whose float32 square is about to underflow
_ROUND_UP, _ROUND_DOWN = 1 + 2.0**-22, 1 - 2.0**-22
_MOST_BLOCK_ROWS = 1024
_LANES = 256
# Vicinities take a launch and all the distances between centres, which a large input repays.
_FEWEST_VALUES_TO_SURVEY, _VALUES_PER_SURVEYED = 2**19, 64


class Bounds(NamedTuple):
    """What is known of each row. Distances are float32, and not squared."""

    nearest: Array  # a centre, or -1 if none has come under `upper` yet
    upper: Array
    lower: Array
    row_stride: int
    group_stride: int
    n_groups: int
    group_size: int  # a multiple of the tile's granule
    slack: float
    # For each centre and group: the longest move in the centre's vicinity, and the least distance
    # to a centre outside it.
    vicinities: Array
    has_vicinities: int


class Queue(NamedTuple):
    """The rows that may have a nearer centre, in no fixed order."""

    rows: Array
    needs: Array  # a bit for each group that may hold it
    challenges: Array
    counters: Array


class Drift(NamedTuple):
    """Upper bounds on how far the centres moved since the last assignment."""

    centers: Array
    groups: Array  # the bits of the greatest float32 in each group


def make_bounds(samples: Samples, n_clusters: int, group_size: int) -> Bounds:
    """Bounds that say nothing yet."""
    device, n_rows = samples.device, samples.n_rows
    nearest, upper = device.full(n_rows, -1, np.int32), device.full(n_rows, np.inf, np.float32)
    lower = device.zeros(n_rows * -(-n_clusters // group_size), np.float32)
    return _lay_out(samples, n_clusters, group_size, nearest, upper, lower)


def _lay_out(
    samples: Samples, n_clusters: int, group_size: int, nearest: Array, upper: Array, lower: Array
) -> Bounds:
    device, n_rows, n_groups = samples.device, samples.n_rows, -(-n_clusters // group_size)
    survey = n_clusters**2 * samples.rows.n_features * _VALUES_PER_SURVEYED
    has_vicinities = samples.rows.values.size >= max(survey, _FEWEST_VALUES_TO_SURVEY)
    return Bounds(
        nearest=nearest,
        upper=upper,
        lower=lower,
        row_stride=1 if device.is_wide else n_groups,
        group_stride=n_rows if device.is_wide else 1,
        n_groups=n_groups,
        group_size=group_size,
        slack=samples.slack,
        vicinities=device.empty(2 * n_clusters * n_groups if has_vicinities else 1, np.float32),
        has_vicinities=has_vicinities,
    )


def make_queue(samples: Samples, size: int) -> Queue:
    """An empty queue with room for `size` rows."""
    device = samples.device
    arrays = (device.empty(size, dtype) for dtype in (np.int32, np.uint32, np.int64))
    return Queue._make([*arrays, device.zeros(LAST_ITER + 1, np.int64)])


def no_drift(samples: Samples, n_clusters: int) -> Drift:
    """The drift of centres that have not moved."""
    device = samples.device
    return Drift(device.zeros(n_clusters, np.float32), device.zeros(MOST_GROUPS, np.int32))


def queue_rows(
    samples: Samples,
    centers: Centers,
    bounds: Bounds,
    drift: Drift,
    queue: Queue,
    subset: Array | None,
) -> None:
    """Fill the queue from all rows, or from a `subset`."""
    n_rows = queue.rows.size
    size = samples.share(n_rows, _MOST_BLOCK_ROWS)
    samples.device.for_each_group(
        _queue_block,
        -(-n_rows // size),
        *(samples.team, samples.rows, centers, bounds, drift, queue, n_rows, size),
        *(subset is not None, queue.rows if subset is None else subset),
        *(Local(dtype, _MOST_BLOCK_ROWS) for dtype in (np.int32, np.uint32, np.int32)),
        Local(np.int32, 1),
        lanes=_LANES if samples.device.is_wide else 1,
    )


def queue_new_rows(samples: Samples, n_clusters: int, group_size: int) -> tuple[Bounds, Queue]:
    """`make_bounds` and `queue_rows` in one launch. The lower bounds are left for the tiles."""
    device, n_rows = samples.device, samples.n_rows
    nearest, upper = device.empty(n_rows, np.int32), device.empty(n_rows, np.float32)
    lower = device.empty(n_rows * -(-n_clusters // group_size), np.float32)
    bounds = _lay_out(samples, n_clusters, group_size, nearest, upper, lower)
    queue = make_queue(samples, n_rows)
    device.for_each(_queue_new_row, n_rows, n_rows, 2**bounds.n_groups - 1, nearest, upper, queue)
    return bounds, queue


@device_function
def lower_index(bounds: Bounds, row: Scalar, group: Scalar) -> Scalar:
    """Where a row's bound for a group lies in `lower`."""
    return row * bounds.row_stride + group * bounds.group_stride


@device_function
def upper_bound(bounds: Bounds, squared: Scalar) -> Scalar:
    """A distance beyond which no centre can tie with one that was measured at `squared`."""
    return math.sqrt(np.float32(squared)) * bounds.slack


@device_function
def needed_groups(team: Team, bounds: Bounds, row: Scalar, upper: Scalar) -> Scalar:
    """A bit for each group whose lower bound does not exceed `upper`."""
    lower, needs = advance(bounds.lower, row * bounds.row_stride), np.uint32(0)
    for group in team_share(team, 0, bounds.n_groups):
        is_near = lower[group * bounds.group_stride] <= upper + np.float32(TINY)
        needs = np.uint32(needs | np.uint32(np.uint32(is_near) << np.uint32(group)))
    return team_sum(team, np.int64(needs))


@device_function
def make_challenge(least: Scalar, second: Scalar, center: Scalar) -> Scalar:
    """Pack two squared bounds, rounded down, and a centre. Challenges order as `least` does."""
    high, low = float_bits(least) >> _DROPPED_BITS, float_bits(second) >> _DROPPED_BITS
    return (high << _BOUND_BITS | low) << _CENTER_BITS | center


@device_function
def challenge_ceiling(challenge: Scalar) -> Scalar:
    """A squared bound above which no other challenge can take this one's place."""
    least = bits_float(np.int32(challenge >> (_CENTER_BITS + _BOUND_BITS) << _DROPPED_BITS))
    return least * np.float32(1 + 2.0**-11)


@device_function
def read_challenge(challenge: Scalar) -> tuple[Scalar, Scalar]:
    """The `second` and the `center` of a challenge."""
    second = (challenge >> _CENTER_BITS) & ((1 << _BOUND_BITS) - 1)
    return bits_float(np.int32(second << _DROPPED_BITS)), challenge & NO_CENTER


@kernel
def _queue_new_row(
    row: int, n_rows: int, all_groups: int, nearest: Array, upper: Array, queue: Queue
) -> None:
    """An item owns one row, and writes that it has no centre and needs every group."""
    unbounded = np.float32(np.inf)
    nearest[row], upper[row] = -1, unbounded
    queue.rows[row], queue.needs[row] = row, all_groups
    queue.challenges[row] = make_challenge(unbounded, unbounded, NO_CENTER)
    if row == 0:
        queue.counters[N_QUEUED] = n_rows


@resident_lanes(1536)
@kernel
def _queue_block(
    item: Item,
    team: Team,
    rows: Rows,
    centers: Centers,
    bounds: Bounds,
    drift: Drift,
    queue: Queue,
    n_rows: int,
    size: int,
    has_subset: int,
    subset: Array,
    doubtful: Array,
    needs: Array,
    kept: Array,
    count: Array,
) -> None:
    """A group owns a block of rows: it rewrites their bounds, and appends some to the queue."""
    if queue.counters[IS_HALTED]:
        return
    start = group_id(item) * size
    start_list(item, count)
    for index in group_share(item, start, min(start + size, n_rows)):
        row = subset[index] if has_subset else index
        list_if(item, loosen(bounds, drift, row), doubtful, count, row)
    n_doubtful = end_list(item, count)

    for slot in group_teams(item, team, n_doubtful):
        _tighten(team, rows, centers, bounds, np.int64(doubtful[slot]))

    start_list(item, count)
    for slot in group_share(item, 0, n_doubtful):
        row = np.int64(doubtful[slot])
        reach = bounds.upper[row] if bounds.nearest[row] >= 0 else np.float32(np.inf)
        needs[slot] = needed_groups(ALONE, bounds, row, reach)
        list_if(item, needs[slot] != 0, kept, count, slot)
    n_kept = end_list(item, count)

    group_barrier(item)
    if local_id(item) == 0:
        count[0] = atomic_add(queue.counters, N_QUEUED, n_kept)
    first = end_list(item, count)
    for index in group_share(item, 0, n_kept):
        row = doubtful[kept[index]]
        upper = bounds.upper[row] + np.float32(TINY)
        queue.rows[first + index], queue.needs[first + index] = row, needs[kept[index]]
        unmet = make_challenge(upper * upper, np.float32(np.inf), NO_CENTER)
        queue.challenges[first + index] = unmet


@device_function
def loosen(bounds: Bounds, drift: Drift, row: Scalar) -> bool:
    """Widen a row's bounds by the drift. Return whether they now overlap."""
    own = bounds.nearest[row]
    center = max(own, 0)
    upper = (bounds.upper[row] + drift.centers[center]) * np.float32(_ROUND_UP)
    lower, least = advance(bounds.lower, row * bounds.row_stride), float_bits(np.float32(np.inf))
    for group in range(bounds.n_groups):  # every read before any write, so that reads overlap
        least = min(least, float_bits(_loosened(bounds, drift, lower, group, center, upper)))
    bounds.upper[row] = upper
    for group in range(bounds.n_groups):
        lower[group * bounds.group_stride] = _loosened(bounds, drift, lower, group, center, upper)
    return own < 0 or bits_float(least) <= upper + np.float32(TINY)


@device_function
def loosen_single(bounds: Bounds, drift: Drift, row: Scalar) -> bool:
    """`loosen`, in one step, for bounds with a single group."""
    own = bounds.nearest[row]
    center = max(own, 0)
    upper = (bounds.upper[row] + drift.centers[center]) * np.float32(_ROUND_UP)
    lower = _loosened(bounds, drift, advance(bounds.lower, row), 0, center, upper)
    bounds.upper[row], bounds.lower[row] = upper, lower
    return (own < 0) | (lower <= upper + np.float32(TINY))


@device_function
def _loosened(
    bounds: Bounds, drift: Drift, lower: Array, group: int, center: Scalar, upper: Scalar
) -> Scalar:
    old = lower[group * bounds.group_stride]
    bound = old - bits_float(drift.groups[group])
    if bounds.has_vicinities:
        pair = advance(bounds.vicinities, 2 * (center * bounds.n_groups + group))
        near, far = old - pair[0], pair[1] - upper
        tighter = near if near < far else far
        bound = tighter if tighter > bound else bound
    return bound * np.float32(_ROUND_DOWN)


@device_function
def _tighten(team: Team, rows: Rows, centers: Centers, bounds: Bounds, row: Scalar) -> None:
    """Measure a row against its own centre, if it has one."""
    own = np.int64(bounds.nearest[row])
    if own >= 0:
        upper = upper_bound(bounds, rows.center_distance(team, row, centers, own))
        if team_lane(team) == 0:
            bounds.upper[row] = upper
