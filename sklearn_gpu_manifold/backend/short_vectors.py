"""Running totals and sorts in one launch, by brute force, for a GPU that would otherwise idle.

An array library takes several launches for either, and waits for a sort. On a short vector that
costs more than the quadratic work here.
"""

from __future__ import annotations

import numpy as np

from .declarations import Array, Item, Scalar, Team, kernel
from .functions import group_sum
from .vocabulary import group_id, group_share, team_lane, team_share, team_sum

MOST_TOTALLED = 2**17
"""The longest vector for `total_block`."""

MOST_COMPARISONS = 2**29
"""For `place_key`, over all the keys."""

TOTALS_PER_GROUP = 256


@kernel
def total_block(item: Item, counts: Array, size: int, scratch: Array, totals: Array) -> None:
    """A group owns a block of the `size + 1` running totals, and sums all that comes before it."""
    first = group_id(item) * TOTALS_PER_GROUP
    before: Scalar = 0
    for place in group_share(item, 0, first):
        before += np.int64(counts[place])
    before = group_sum(item, scratch, before)
    for place in group_share(item, first, min(first + TOTALS_PER_GROUP, size + 1)):
        total = before
        for earlier in range(first, place):
            total += np.int64(counts[earlier])
        totals[place] = total


@kernel
def place_key(team: Team, place: int, keys: Array, size: int, reach: int, order: Array) -> None:
    """A team owns an integer key, and counts those within `reach` places that go before it."""
    key, start, count = keys[place], max(place - reach, 0), np.int32(0)
    for other in team_share(team, start, place):
        count = np.int32(count + np.int32(keys[other] <= key))
    for other in team_share(team, place + 1, min(place + reach + 1, size)):
        count = np.int32(count + np.int32(keys[other] < key))
    count = team_sum(team, count)
    if team_lane(team) == 0:
        order[start + count] = place
