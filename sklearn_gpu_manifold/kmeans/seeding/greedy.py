"""The textbook's greedy k-means++, a centre at a time, on the host. It suits a few rows."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backend import (
    Array,
    Item,
    Local,
    advance,
    as_element,
    device_function,
    group_id,
    kernel,
    select_device,
)
from ..batches import Batch, list_run, make_batch
from ..samples import Samples
from .trials import Points, Trials, trial_bytes

# Up to this much work for a centre, and in all, a round's launches take longer.
_WORK_PER_CENTER, _WORK = 2**19, 2**27
_WORK_PER_ROW = 3  # beside that of its features
# With few centres a larger input is quicker too: up to this many `trial_bytes` for all the trials.
# More would suit a CPU, but a GPU finishes the rounds first.
_RUN_BYTES = 375 * 10**6
_FEWEST_TRIALS = 32  # fewer count as this many, which bounds the rows that a GPU downloads


class _Run(NamedTuple):
    """What one run knows of the rows. A launch takes those of all its runs, end to end."""

    n_batches: int
    potentials: Array  # padded to whole batches with zeros
    totals: Array  # float64: running sums of the batches' potentials, from 0
    tried: Array  # the potentials that each trial would leave
    left: Array  # float64: their sums


class _Rater(NamedTuple):
    """Takes the squared distances from the trials to the batch that starts at the row `first`."""

    run: _Run
    weights: Array
    first: int

    @device_function
    def take_squares(self, batch: Batch, trial: int) -> None:
        """Write the potentials that the trial would leave, and add them to its sum."""
        run, first = self.run, self.first
        weights, potentials = advance(self.weights, first), advance(run.potentials, first)
        total = as_element(potentials, 0)
        for slot in range(batch.size):
            new, old = batch.squares[slot] * weights[slot], potentials[slot]
            batch.squares[slot] = new if new < old else old
            total += batch.squares[slot]
        run.left[trial] += total
        tried = advance(run.tried, trial * run.n_batches * batch.size + first)
        for slot in range(batch.size):
            tried[slot] = batch.squares[slot]


def trial_count(n_clusters: int) -> int:
    """How many candidates scikit-learn tries for each centre."""
    return 2 + int(math.log(n_clusters))


def suits_host(shape: tuple[int, int], count: int) -> bool:
    """Whether `greedy_picks` is the quickest way to pick `count` centres from such a matrix."""
    return shape[0] * (shape[1] + _WORK_PER_ROW) <= min(_WORK_PER_CENTER, _WORK // count)


def is_brief(samples: Samples, count: int) -> bool:
    """Whether `greedy_picks` takes these very rows so little time that it suits the host too."""
    return max(count * trial_count(count), _FEWEST_TRIALS) * trial_bytes(samples) <= _RUN_BYTES


def greedy_picks(
    points: Points,
    weights: NDArray[Any],
    potentials: NDArray[Any] | float,
    chances: NDArray[np.float64],
    n_jobs: int | None,
    life: float = 0.0,
    firsts: NDArray[Any] | int = -1,
) -> list[NDArray[np.int64]]:
    """The rows that each run picks, from the rows' `potentials` and its matrix of `chances`.

    That has a row for each centre, and a uniform draw for each trial. A run's first pick is not
    drawn if it is given in `firsts`. It stops once its potential is down to `life` of what it was.
    """
    (n_runs, count, n_trials), n_rows, dtype = chances.shape, len(weights), weights.dtype
    device, batch, size = select_device("cpu", n_jobs), make_batch(dtype), n_runs * n_trials
    n_batches = -(-n_rows // batch.size)
    padded = np.zeros((1 + n_runs, n_batches * batch.size), dtype)
    padded[0, :n_rows], padded[1:, :n_rows] = weights, potentials
    totals, tried = np.zeros((n_runs, n_batches + 1)), device.empty(size * padded.shape[1], dtype)
    runs = _Run(n_batches, padded[1:], totals, tried, np.empty(size))
    values, picks = np.zeros(size * points.n_features, dtype), np.full((n_runs, count), -1)
    trials = Trials(values, n_trials, np.empty(size), np.zeros(size, np.int64))
    picks[:, 0], listed = firsts, Local(np.int32, batch.size)
    rows = (points, n_rows, padded[0])
    arguments = (*rows, runs, trials, batch, listed, chances, count, life, picks)
    device.for_each_group(_pick, n_runs, *arguments)
    return [own[own >= 0] for own in picks]


@kernel
def _pick(
    item: Item,
    points: Points,
    n_rows: int,
    weights: Array,
    runs: _Run,
    all_trials: Trials,
    batch: Batch,
    listed: Array,
    chances: Array,
    count: int,
    life: float,
    picks: Array,
) -> None:
    """A lane owns a run, and picks its centres in turn: each the trial that leaves the least."""
    own, n_trials, n_padded = group_id(item), all_trials.size, runs.n_batches * batch.size
    run = _Run(
        runs.n_batches,
        advance(runs.potentials, own * n_padded),
        advance(runs.totals, own * (runs.n_batches + 1)),
        advance(runs.tried, own * n_trials * n_padded),
        advance(runs.left, own * n_trials),
    )
    values = advance(all_trials.values, own * n_trials * points.n_features)
    norms = advance(all_trials.norms, own * n_trials)
    rows = advance(all_trials.rows, own * n_trials)
    chances, picks = advance(chances, own * count * n_trials), advance(picks, own * count)
    _keep(run, batch, run.potentials)
    spent = life * run.totals[run.n_batches] if life else 0.0  # the total may be infinite
    for center in range(count):
        if run.totals[run.n_batches] <= spent:
            return
        given, best = picks[center], 0
        trials = Trials(values, n_trials if given < 0 else 1, norms, rows)
        for trial in range(trials.size):
            row = _draw(run, batch.size, chances[center * n_trials + trial]) if given < 0 else given
            points.place_trial(trials, trial, row)
            run.left[trial] = 0
        for first in range(0, n_rows, batch.size):
            n_listed = list_run(batch, listed, first, n_rows)
            points.measure_trials(batch, listed, n_listed, trials, _Rater(run, weights, first))
        for trial in range(trials.size):
            best = trial if run.left[trial] < run.left[best] else best
        picks[center] = rows[best]
        _keep(run, batch, advance(run.tried, best * n_padded))


@device_function
def _draw(run: _Run, size: int, chance: float) -> int:
    """The row at a share of the running potential. It is never one without potential."""
    target, number = chance * run.totals[run.n_batches], 0
    while run.totals[number + 1] <= target and number + 1 < run.n_batches:
        number += 1
    found, passed = number * size, run.totals[number]
    for row in range(number * size, (number + 1) * size):
        if run.potentials[row] > 0 and passed <= target:
            found, passed = row, passed + run.potentials[row]
    return found


@device_function
def _keep(run: _Run, batch: Batch, potentials: Array) -> None:
    """Make these the run's potentials, and add them up."""
    for number in range(run.n_batches):
        total = as_element(potentials, 0)
        for slot in range(batch.size):
            batch.squares[slot] = potentials[number * batch.size + slot]
            total += batch.squares[slot]
        for slot in range(batch.size):
            run.potentials[number * batch.size + slot] = batch.squares[slot]
        run.totals[number + 1] = run.totals[number] + total
