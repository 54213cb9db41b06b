"""How a work-group lists the elements that need more work, and shares them among its teams."""

from __future__ import annotations

import numpy as np

from ..backend import (
    Array,
    Item,
    Scalar,
    Team,
    atomic_add,
    device_function,
    group_barrier,
    local_id,
    local_range,
)


@device_function
def start_list(item: Item, count: Array) -> None:
    """Empty a list in local memory. The whole group calls this."""
    group_barrier(item)
    if local_id(item) == 0:
        count[0] = 0
    group_barrier(item)


@device_function
def list_if(item: Item, condition: bool, listed: Array, count: Array, value: Scalar) -> None:
    """Append `value` if `condition` holds. A lone lane needs neither an atomic nor a branch."""
    if local_range(item) == 1:
        listed[count[0]] = value
        count[0] += np.int32(condition)
    elif condition:
        listed[atomic_add(count, 0, 1)] = value


@device_function
def end_list(item: Item, count: Array) -> Scalar:
    """The list's length, once every lane has added to it. The whole group calls this."""
    group_barrier(item)
    return np.int64(count[0])


@device_function
def group_teams(item: Item, team: Team, stop: int) -> range:
    """This team's share of `range(stop)`, where a work-group is split into teams."""
    return range(local_id(item) // team, stop, local_range(item) // team)


@device_function
def nonzero_bits(values: Array, step: int, count: int) -> Scalar:
    """A bit for each of up to 64 values, `step` apart, that is set if it is not zero."""
    bits = np.int64(0)
    for bit in range(count):
        bits |= np.int64(values[bit * step] != 0) << bit
    return bits
