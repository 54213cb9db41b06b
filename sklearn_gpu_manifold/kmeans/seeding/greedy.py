"""The textbook's greedy k-means++, a centre at a time, on the host. It suits a few rows."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backend import (
    Array,
    Item,
    Scalar,
    advance,
    as_element,
    device_function,
    kernel,
    select_device,
)
from ..batches import Batch, make_batch, measure_columns

# Up to this much work for a centre, and in all, a round's launches take longer.
_WORK_PER_CENTER, _WORK = 2**19, 2**27
_WORK_PER_ROW = 3  # beside that of its features


class _Rows(NamedTuple):
    """Rows in batches, padded with rows of no weight."""

    points: Array
    n_features: int
    n_batches: int
    columns: Array
    weights: Array
    potentials: Array
    totals: Array  # float64: running sums of the batches' potentials, from 0


def trial_count(n_clusters: int) -> int:
    """How many candidates scikit-learn tries for each centre."""
    return 2 + int(math.log(n_clusters))


def suits_host(shape: tuple[int, int], count: int) -> bool:
    """Whether `greedy_picks` is the quickest way to pick `count` centres from such a matrix."""
    return shape[0] * (shape[1] + _WORK_PER_ROW) <= min(_WORK_PER_CENTER, _WORK // count)


def greedy_picks(
    points: NDArray[Any],
    weights: NDArray[Any],
    potentials: NDArray[Any],
    chances: NDArray[np.float64],
    life: float = 0.0,
) -> NDArray[np.int64]:
    """A row of `points` for each row of `chances`, which has a uniform draw for each trial.

    It stops early once the potential is down to `life` of what it was.
    """
    batch, n_features = make_batch(points.dtype), points.shape[1]
    n_batches = -(-len(points) // batch.size)

    def padded(values: NDArray[Any]) -> NDArray[Any]:
        whole = np.zeros((n_batches * batch.size, *values.shape[1:]), points.dtype)
        whole[: len(values)] = values
        return whole

    columns = padded(points).reshape(n_batches, batch.size, n_features).transpose(0, 2, 1).copy()
    by_row, totals = (padded(weights), padded(potentials)), np.zeros(n_batches + 1)
    rows = _Rows(points, n_features, n_batches, columns, *by_row, totals)
    picks = np.full(len(chances), -1)
    select_device("cpu", 1).for_each_group(
        _pick, 1, rows, batch, chances, *chances.shape, life, picks
    )
    return picks[picks >= 0]


@kernel
def _pick(
    item: Item,
    rows: _Rows,
    batch: Batch,
    chances: Array,
    count: int,
    n_trials: int,
    life: float,
    picks: Array,
) -> None:
    """One lane picks the centres in turn, each the trial that leaves the least potential."""
    for number in range(rows.n_batches):
        total = as_element(rows.potentials, 0)
        for slot in range(batch.size):
            total += rows.potentials[number * batch.size + slot]
        rows.totals[number + 1] = rows.totals[number] + total
    spent = life * rows.totals[rows.n_batches]
    for center in range(count):
        if rows.totals[rows.n_batches] <= spent:
            return
        least = np.inf
        for trial in range(n_trials):
            row = _draw(rows, batch.size, chances[center * n_trials + trial])
            left = _potential_left(rows, batch, row, False)
            if trial == 0 or left < least:
                picks[center], least = row, left
        _potential_left(rows, batch, picks[center], True)


@device_function
def _draw(rows: _Rows, size: int, chance: float) -> int:
    """The row at a share of the running potential. It is never one without potential."""
    target, number = chance * rows.totals[rows.n_batches], 0
    while rows.totals[number + 1] <= target and number + 1 < rows.n_batches:
        number += 1
    found, passed = number * size, rows.totals[number]
    for row in range(number * size, (number + 1) * size):
        if rows.potentials[row] > 0 and passed <= target:
            found, passed = row, passed + rows.potentials[row]
    return found


@device_function
def _potential_left(rows: _Rows, batch: Batch, row: int, is_kept: bool) -> Scalar:
    """The total potential with one more centre, at `row`."""
    center, left = advance(rows.points, row * rows.n_features), 0.0
    for number in range(rows.n_batches):
        first = number * batch.size
        columns = advance(rows.columns, first * rows.n_features)
        measure_columns(batch, columns, center, rows.n_features)
        weights, potentials = advance(rows.weights, first), advance(rows.potentials, first)
        total = as_element(potentials, 0)
        for slot in range(batch.size):
            new, old = batch.squares[slot] * weights[slot], potentials[slot]
            batch.squares[slot] = new if new < old else old
            total += batch.squares[slot]
        left += total
        if is_kept:
            rows.totals[number + 1] = left
            for slot in range(batch.size):
                potentials[slot] = batch.squares[slot]
    return left
