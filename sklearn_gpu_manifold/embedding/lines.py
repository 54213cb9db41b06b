"""Ranks listed columns within whole lines of distances, or of estimates from dot products."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    advance,
    device_function,
    kernel,
    team_lane,
    team_share,
    team_sum,
)


class Ranks(NamedTuple):
    """For each row and listed column, counts of the columns other than the row's own."""

    nearer: Any
    within: Any  # as near as the listed one or nearer, itself included


class Lines(NamedTuple):
    """For some rows, the distance to every column."""

    values: Array
    n_columns: int

    @device_function
    def line_distance(self, line: int, column: int) -> Scalar:
        return self.values[line * self.n_columns + column]

    @device_function
    def count_near(self, team: Team, line: int, distance: Scalar) -> tuple[Scalar, Scalar]:
        """How many of a line's columns are under `distance`, and how many are not over it."""
        return _count(team, self, line, distance, distance)


class Estimates(NamedTuple):
    """`Lines` of squared distances less the row's squared norm. Close calls are measured."""

    lines: Lines
    first: int  # the query of the first line
    queries: Any
    fitted: Any
    squares: Array  # for each query
    error: Scalar  # of an estimate at most, as a share of its query's square plus its distance

    @device_function
    def line_distance(self, line: int, column: int) -> Scalar:
        return self.queries.reduced_distance(self.first + line, self.fitted, column)

    @device_function
    def count_near(self, team: Team, line: int, distance: Scalar) -> tuple[Scalar, Scalar]:
        square = self.squares[self.first + line]
        margin = self.error * (square + distance)
        low, high = distance - square - margin, distance - square + margin
        below, not_above = _count(team, self.lines, line, low, high)
        if not_above - below == 1:
            return below, not_above
        nearer = within = np.int32(0)
        for column in team_share(team, 0, self.lines.n_columns):
            estimate = self.lines.line_distance(line, column)
            if (low <= estimate) & (estimate <= high):
                measured = self.line_distance(line, column)
                nearer = np.int32(nearer + np.int32(measured < distance))
                within = np.int32(within + np.int32(measured <= distance))
        return np.int32(below + team_sum(team, nearer)), np.int32(below + team_sum(team, within))


def ranks_in_lines(
    device: Device, lines: Lines | Estimates, columns: NDArray[Any], first_own: int | None
) -> Ranks:
    """`first_own` is the column of the first line's own row, unless the rows are new."""
    ranks = Ranks(device.empty(columns.shape, np.int32), device.empty(columns.shape, np.int32))
    listed = device.upload(columns.astype(np.int32)), columns.shape[1]
    own = -1 if first_own is None else first_own
    device.for_each_team(_rank_listed, columns.size, lines, *listed, own, ranks, width=32)
    return Ranks(*map(device.download, ranks))


@device_function
def _count(team: Team, lines: Lines, line: int, low: Scalar, high: Scalar) -> tuple[Scalar, Scalar]:
    """How many of a line's values are under `low`, and how many are not over `high`."""
    values = advance(lines.values, line * lines.n_columns)
    below = not_above = np.int32(0)
    for column in team_share(team, 0, lines.n_columns):
        below = np.int32(below + np.int32(values[column] < low))
        not_above = np.int32(not_above + np.int32(values[column] <= high))
    return np.int32(team_sum(team, below)), np.int32(team_sum(team, not_above))


@kernel
def _rank_listed(
    team: Team, place: int, lines: Any, columns: Array, k: int, first_own: int, ranks: Ranks
) -> None:
    """A team owns one listed column of one line, and writes its ranks."""
    line = place // k
    distance = lines.line_distance(line, columns[place])
    nearer, within = lines.count_near(team, line, distance)
    if team_lane(team) == 0:
        ranks.nearer[place], ranks.within[place] = nearer, within
        if first_own >= 0:
            own = lines.line_distance(line, first_own + line)
            ranks.nearer[place] -= own < distance
            ranks.within[place] -= own <= distance
