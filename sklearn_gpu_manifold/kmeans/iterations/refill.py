"""Gives each empty cluster one of the rows that lie furthest from their centres."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backend import Array, Team, kernel
from ..assignment.bounds import IS_HALTED
from ..measures import squared_distances
from ..rows import Centers, Rows
from ..samples import Samples, Weights
from ..sums import Sums, move_row
from .state import State
from .update import RUNNING, update_centers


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

    state.queue.counters[IS_HALTED] = RUNNING
    if len(furthest):
        device.for_each_team(_lend_rows, 1, *arguments, False, width=32)
    if state.members is not None:  # the update reads the labels too
        borrowed = device.download(nearest).copy()
        borrowed[furthest] = empty[: len(furthest)]
        state = state._replace(bounds=state.bounds._replace(nearest=device.upload(borrowed)))
    update_centers(samples, state, spherical)
    if len(furthest):
        device.for_each_team(_lend_rows, 1, *arguments, True, width=32)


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
