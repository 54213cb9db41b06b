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
    group_id,
    kernel,
    select_device,
)
from ..batches import Batch, make_batch, measure_columns

# Up to this much work for a centre, and in all, a round's launches take longer.
_WORK_PER_CENTER, _WORK = 2**19, 2**27
_WORK_PER_ROW = 3  # beside that of its features


class BatchedRows(NamedTuple):
    """Rows in batches, padded with rows of no weight."""

    points: Array
    n_features: int
    n_batches: int
    columns: Array
    weights: Array


class _Run(NamedTuple):
    """What one run knows of the rows. A launch takes those of all its runs, end to end."""

    potentials: Array
    totals: Array  # float64: running sums of the batches' potentials, from 0


def trial_count(n_clusters: int) -> int:
    """How many candidates scikit-learn tries for each centre."""
    return 2 + int(math.log(n_clusters))


def suits_host(shape: tuple[int, int], count: int) -> bool:
    """Whether `greedy_picks` is the quickest way to pick `count` centres from such a matrix."""
    return shape[0] * (shape[1] + _WORK_PER_ROW) <= min(_WORK_PER_CENTER, _WORK // count)


def in_batches(points: NDArray[Any], weights: NDArray[Any]) -> BatchedRows:
    """Weighted rows, laid out for `greedy_picks`."""
    size, n_features = make_batch(points.dtype).size, points.shape[1]
    n_batches = -(-len(points) // size)
    padded = np.zeros((n_batches * size, n_features), points.dtype)
    padded_weights = np.zeros(len(padded), points.dtype)
    padded[: len(points)], padded_weights[: len(points)] = points, weights
    columns = padded.reshape(n_batches, size, n_features).transpose(0, 2, 1).copy()
    return BatchedRows(points, n_features, n_batches, columns, padded_weights)


def greedy_picks(
    rows: BatchedRows,
    potentials: NDArray[Any],
    chances: NDArray[np.float64],
    n_jobs: int | None,
    life: float = 0.0,
) -> list[NDArray[np.int64]]:
    """The rows that each run picks, from its `potentials` and its matrix of `chances`.

    That has a row for each centre, and a uniform draw for each trial. A run stops early once its
    potential is down to `life` of what it was.
    """
    (n_runs, count, n_trials), dtype = chances.shape, rows.points.dtype
    padded = np.zeros((n_runs, rows.weights.size), dtype)
    padded[:, : len(rows.points)] = potentials
    runs, picks = _Run(padded, np.zeros((n_runs, rows.n_batches + 1))), np.full((n_runs, count), -1)
    arguments = (rows, runs, make_batch(dtype), chances, count, n_trials, life, picks)
    select_device("cpu", n_jobs).for_each_group(_pick, n_runs, *arguments)
    return [own[own >= 0] for own in picks]


@kernel
def _pick(
    item: Item,
    rows: BatchedRows,
    runs: _Run,
    batch: Batch,
    chances: Array,
    count: int,
    n_trials: int,
    life: float,
    picks: Array,
) -> None:
    """A lane owns a run, and picks its centres in turn: each the trial that leaves the least."""
    own = group_id(item)
    run = _Run(
        advance(runs.potentials, own * rows.n_batches * batch.size),
        advance(runs.totals, own * (rows.n_batches + 1)),
    )
    chances, picks = advance(chances, own * count * n_trials), advance(picks, own * count)
    for number in range(rows.n_batches):
        total = as_element(run.potentials, 0)
        for slot in range(batch.size):
            total += run.potentials[number * batch.size + slot]
        run.totals[number + 1] = run.totals[number] + total
    spent = life * run.totals[rows.n_batches]
    for center in range(count):
        if run.totals[rows.n_batches] <= spent:
            return
        least = np.inf
        for trial in range(n_trials):
            row = _draw(rows, run, batch.size, chances[center * n_trials + trial])
            left = _potential_left(rows, run, batch, row, False)
            if trial == 0 or left < least:
                picks[center], least = row, left
        _potential_left(rows, run, batch, picks[center], True)


@device_function
def _draw(rows: BatchedRows, run: _Run, size: int, chance: float) -> int:
    """The row at a share of the running potential. It is never one without potential."""
    target, number = chance * run.totals[rows.n_batches], 0
    while run.totals[number + 1] <= target and number + 1 < rows.n_batches:
        number += 1
    found, passed = number * size, run.totals[number]
    for row in range(number * size, (number + 1) * size):
        if run.potentials[row] > 0 and passed <= target:
            found, passed = row, passed + run.potentials[row]
    return found


@device_function
def _potential_left(rows: BatchedRows, run: _Run, batch: Batch, row: int, is_kept: bool) -> Scalar:
    """The total potential with one more centre, at `row`."""
    center, left = advance(rows.points, row * rows.n_features), 0.0
    for number in range(rows.n_batches):
        first = number * batch.size
        columns = advance(rows.columns, first * rows.n_features)
        measure_columns(batch, columns, center, rows.n_features)
        weights, potentials = advance(rows.weights, first), advance(run.potentials, first)
        total = as_element(potentials, 0)
        for slot in range(batch.size):
            new, old = batch.squares[slot] * weights[slot], potentials[slot]
            batch.squares[slot] = new if new < old else old
            total += batch.squares[slot]
        left += total
        if is_kept:
            run.totals[number + 1] = left
            for slot in range(batch.size):
                potentials[slot] = batch.squares[slot]
    return left
