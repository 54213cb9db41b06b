"""Reductions over the segments of a vector, such as the rows of a CSR matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    as_element,
    device_function,
    kernel,
    team_lane,
    team_max,
    team_min,
    team_share,
    team_sum,
)

ROW_LANES = 8
"""The lanes that share a row. More would idle on a neighbour graph's short rows."""


class Stored(NamedTuple):
    """The terms of a plain sum."""

    values: Array

    @device_function
    def segment_term(self, entry: int) -> Scalar:
        """What an entry adds to its segment."""
        return self.values[entry]


def sum_terms(device: Device, indptr: Array, terms: Any, dtype: np.dtype[Any]) -> Array:
    """Each segment's sum of `terms.segment_term(entry)`, in an order that is fixed per device."""
    totals = device.empty(indptr.size - 1, dtype)
    device.for_each_team(_sum_segment, totals.size, indptr, terms, totals, width=ROW_LANES)
    return totals


def segment_sum(device: Device, indptr: Array, values: Array) -> Array:
    """The sum of each `values[indptr[i] : indptr[i + 1]]`, in the type of `values`."""
    return sum_terms(device, indptr, Stored(values), values.dtype)


def segment_min(device: Device, indptr: Array, values: Array, initial: float) -> Array:
    """The least of `initial` and each segment's values."""
    return _extremes(device, indptr, values, initial, greatest=False)


def segment_max(device: Device, indptr: Array, values: Array, initial: float) -> Array:
    """The greatest of `initial` and each segment's values."""
    return _extremes(device, indptr, values, initial, greatest=True)


def _extremes(
    device: Device, indptr: Array, values: Array, initial: float, greatest: bool
) -> Array:
    found = device.full(indptr.size - 1, initial, values.dtype)
    device.for_each_team(
        _bound_segment, found.size, indptr, values, greatest, found, width=ROW_LANES
    )
    return found


@kernel
def _sum_segment(team: Team, segment: int, indptr: Array, terms: Any, totals: Array) -> None:
    """A team owns a segment."""
    total = as_element(totals, 0)
    for entry in team_share(team, indptr[segment], indptr[segment + 1]):
        total = as_element(totals, total + terms.segment_term(entry))
    total = team_sum(team, total)
    if team_lane(team) == 0:
        totals[segment] = total


@kernel
def _bound_segment(
    team: Team, segment: int, indptr: Array, values: Array, greatest: bool, found: Array
) -> None:
    """A team owns a segment, whose element of `found` holds the initial value."""
    low = high = found[segment]
    for entry in team_share(team, indptr[segment], indptr[segment + 1]):
        low, high = min(low, values[entry]), max(high, values[entry])
    low, high = team_min(team, low), team_max(team, high)
    if team_lane(team) == 0:
        found[segment] = high if greatest else low
