"""What each centre's surroundings say about its rows' lower bounds.

A group's bound falls by the longest move of any of its centres, however far away that one is. But a
far centre is no nearer to a row than to the row's own centre, less the row's upper bound. So only
the moves of the centres in the own one's *vicinity* need to count.
"""

from __future__ import annotations

import math

import numpy as np

from ...backend import (
    Array,
    Scalar,
    Team,
    advance,
    device_function,
    kernel,
    team_lane,
    team_max,
    team_min,
    team_share,
)
from ...distance.euclidean import squared_distance
from ..rows import Centers
from ..samples import Samples
from .bounds import IS_HALTED, LARGEST_BOUND, Bounds, Drift, Queue

# A vicinity's radius, in distances to the nearest other centre. A wider one counts more moves, and
# a narrower one leaves the far centres too near to help.
_RADIUS = 2.25


def survey_vicinities(
    samples: Samples, centers: Centers, bounds: Bounds, drift: Drift, queue: Queue
) -> None:
    """Fill `bounds.vicinities`, if they have any."""
    if bounds.has_vicinities:
        arguments = (centers, samples.rows.n_features, bounds, drift, queue.counters)
        samples.device.for_each_team(_survey_center, centers.size, *arguments, width=32)


@kernel
def _survey_center(
    team: Team,
    center: int,
    centers: Centers,
    n_features: int,
    bounds: Bounds,
    drift: Drift,
    counters: Array,
) -> None:
    """A team owns one centre, and writes its two numbers for each group."""
    if counters[IS_HALTED]:
        return
    nearest = np.float32(LARGEST_BOUND)
    for other in team_share(team, 0, centers.size):
        if other != center:
            nearest = min(nearest, _gap(centers, n_features, center, other))
    radius = team_min(team, nearest) * np.float32(_RADIUS)
    for group in range(bounds.n_groups):
        first, move, far = group * bounds.group_size, np.float32(0), np.float32(LARGEST_BOUND)
        for other in team_share(team, first, min(first + bounds.group_size, centers.size)):
            gap = _gap(centers, n_features, center, other)
            if other != center and gap > radius:
                far = min(far, gap)
            elif other != center:
                move = max(move, drift.centers[other])
        move, far = team_max(team, move), team_min(team, far)
        if team_lane(team) == 0:
            pair = advance(bounds.vicinities, 2 * (center * bounds.n_groups + group))
            pair[0], pair[1] = move, far / bounds.slack


@device_function
def _gap(centers: Centers, n_features: int, center: int, other: int) -> Scalar:
    left = advance(centers.values, center * n_features)
    right = advance(centers.values, other * n_features)
    return math.sqrt(np.float32(squared_distance(left, right, n_features)))
