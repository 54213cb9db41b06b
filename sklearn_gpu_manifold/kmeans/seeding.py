"""Greedy k-means++: each centre is the best of a few rows drawn by weighted squared distance.

A row's weight times its squared distance to the nearest centre is its *potential*. Taken one at a
time, centres would cost a pass over the data each. Two things save that:

- A *round* draws the candidates for several centres at once and rates them all on the product tile.
  Rejection sampling then corrects each draw for the centres that the round has already picked.
- Rounds work on a *pool*, drawn by potential and weighted to stand for all rows. The whole input is
  read again only when the pool has lost most of its potential.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ..backend import Array, advance, kernel, select_device
from ..distance.euclidean import squared_distance
from .assignment import assign_once
from .bounds import Bounds, make_bounds
from .grouping import group_size
from .potentials import Potentials, draw, gains, measure_potentials
from .samples import Samples, Weights, copy_rows, make_centers, unit_weights

# Larger samples cost time in proportion, and bring the seeds closer to those from all rows.
_POOL_ROWS_PER_CLUSTER, _FEWEST_POOL_ROWS = 64, 2**14
_JUDGES_PER_CENTER, _FEWEST_JUDGES = 32, 2**11
_POOL_LIFE = 0.25  # the share of its potential at which a pool is drawn anew
_GROWTH = 0.25  # a round adds this share of the centres: more is faster, but rates them staler
_SPARE_DRAWS = 1.25  # to make up for rejections
_MOST_CANDIDATES = 1024
_CANDIDATE_VALUES = 2**18  # their dense copies may take this much, or as much as the centres
_EXTRA_TRIALS = 1.5  # to make up for stale and sampled ratings
# Up to these many values, and values times clusters, a round's launches cost more than its work.
_SMALL_VALUES, _SMALL_WORK = 2**17, 2**21


class _Pool(NamedTuple):
    rows: Array
    weights: Weights


def random_rows(samples: Samples, count: int, rng: np.random.RandomState) -> NDArray[Any]:
    """`count` different rows, drawn by weight."""
    if not samples.weights.step and samples.n_rows > _SMALL_VALUES:  # spares a pass over the rows
        return np.random.default_rng(rng.randint(2**31 - 1)).choice(samples.n_rows, count, False)
    weights = _host_weights(samples)
    if (n_weighted := np.count_nonzero(weights)) < count:
        raise ValueError(
            f"init='random' needs n_clusters={count} rows that carry weight, but has {n_weighted}."
        )
    return rng.choice(samples.n_rows, count, replace=False, p=weights / weights.sum())


def plus_plus_rows(samples: Samples, n_clusters: int, rng: np.random.RandomState) -> NDArray[Any]:
    """The rows that greedy k-means++ picks. Some repeat if too few rows differ."""
    n_trials = 2 + int(math.log(n_clusters))
    n_values = samples.n_rows * samples.rows.n_features
    if n_values <= min(_SMALL_VALUES, _SMALL_WORK // n_clusters):
        return _one_at_a_time(samples, n_clusters, n_trials, rng)

    n_trials = int(n_trials * _EXTRA_TRIALS)
    everything = _Pool(samples.device.arange(samples.n_rows), samples.weights)
    bounds = make_bounds(samples, n_clusters, group_size(samples, n_clusters, once=True))
    bounds.upper[:] = np.float32(1)
    chosen = list(draw(samples, _potentials(samples, bounds, everything), 1, rng)[1])
    bounds.upper[:] = np.float32(np.inf)
    n_applied = 0
    while len(chosen) < n_clusters:
        _bring_nearer(samples, bounds, everything, chosen[n_applied:])
        n_applied = len(chosen)
        pool = _draw_pool(samples, bounds, everything, n_clusters, rng)
        potentials = _potentials(samples, bounds, pool)
        if potentials.total == 0:
            break
        spent = 0.0 if pool is everything else _POOL_LIFE * potentials.total
        while potentials.total > spent:
            picks = _round(samples, bounds, potentials, len(chosen), n_clusters, n_trials, rng)
            chosen += picks
            if len(chosen) == n_clusters:
                break
            _bring_nearer(samples, bounds, pool, picks)
            potentials = _potentials(samples, bounds, pool)
    return np.resize(chosen, n_clusters)


def _host_weights(samples: Samples) -> NDArray[np.float64]:
    weights = samples.device.download(samples.weights.values).astype(np.float64)
    return np.broadcast_to(weights, samples.n_rows)


def _one_at_a_time(
    samples: Samples, n_clusters: int, n_trials: int, rng: np.random.RandomState
) -> NDArray[Any]:
    """The textbook loop, on the host. It uses `rng` as scikit-learn does, so it picks alike."""
    points = samples.device.download(copy_rows(samples, np.arange(samples.n_rows)))
    points, weights = points.astype(np.float64, copy=False), _host_weights(samples)
    chosen = [rng.choice(len(points), p=weights / weights.sum())]
    potentials = cdist(points[chosen], points, "sqeuclidean")[0] * weights
    while len(chosen) < n_clusters and (totals := potentials.cumsum())[-1] > 0:
        candidates = totals.searchsorted(rng.uniform(size=n_trials) * totals[-1])
        trials = np.minimum(cdist(points[candidates], points, "sqeuclidean") * weights, potentials)
        best = trials.sum(axis=1).argmin()
        chosen.append(candidates[best])
        potentials = trials[best]
    return np.resize(chosen, n_clusters)


def _potentials(samples: Samples, bounds: Bounds, pool: _Pool) -> Potentials:
    return measure_potentials(samples, pool.rows, pool.weights, bounds.upper)


def _bring_nearer(samples: Samples, bounds: Bounds, pool: _Pool, picks: list[int]) -> None:
    """Lower the pool's distances to those of any nearer new centre."""
    bounds.nearest[:] = np.int32(-1)
    centers = make_centers(samples, copy_rows(samples, np.array(picks)))
    assign_once(samples, centers, bounds, pool.rows)


def _draw_pool(
    samples: Samples, bounds: Bounds, everything: _Pool, n_clusters: int, rng: np.random.RandomState
) -> _Pool:
    size = max(_POOL_ROWS_PER_CLUSTER * n_clusters, _FEWEST_POOL_ROWS)
    if 2 * size > samples.n_rows:
        return everything
    potentials = _potentials(samples, bounds, everything)
    if potentials.total == 0:
        return everything
    rows, counts = np.unique(
        draw(samples, potentials, size, rng, ascending=True)[1], return_counts=True
    )
    on_device = samples.device.upload(rows)
    squared = samples.device.download(bounds.upper[on_device]).astype(np.float64) ** 2
    weights = counts / squared
    weights = np.minimum(weights / np.median(weights), 2.0**20)  # keeps float32 sums in range
    return _Pool(on_device, Weights(samples.device.upload(weights.astype(samples.dtype)), 1))


def _round(
    samples: Samples,
    bounds: Bounds,
    potentials: Potentials,
    n_chosen: int,
    n_clusters: int,
    n_trials: int,
    rng: np.random.RandomState,
) -> list[int]:
    """The rows of at least one more centre."""
    device = samples.device
    most = max(_CANDIDATE_VALUES // samples.rows.n_features, n_clusters, n_trials)
    n_wanted = min(max(int(n_chosen * _GROWTH), 1), n_clusters - n_chosen)
    n_candidates = min(
        n_trials + int((n_wanted - 1) * n_trials * _SPARE_DRAWS), most, _MOST_CANDIDATES
    )
    on_device, rows = draw(samples, potentials, n_candidates, rng)
    candidates = make_centers(samples, copy_rows(samples, rows))

    judges, masses, total = potentials.rows, Weights(potentials.values, 1), potentials.total
    if 2 * (n_judges := _JUDGES_PER_CENTER * n_chosen + _FEWEST_JUDGES) < judges.size:
        judges = draw(samples, potentials, n_judges, rng, ascending=True)[0]
        masses, total = unit_weights(device, samples.dtype), n_judges
    ratings = gains(samples, candidates, judges, masses, total, bounds.upper)

    before = device.download(bounds.upper[on_device]).astype(samples.dtype) ** 2
    points, picks = device.download(candidates.values), np.full(n_wanted, -1)
    draws = (rng.uniform(size=n_candidates).astype(samples.dtype), before, before.copy(), ratings)
    sizes = (*points.shape, n_trials, n_wanted)
    select_device("cpu").for_each(_pick, 1, points, *draws, *sizes, picks)
    return list(rows[picks[picks >= 0]])


@kernel
def _pick(
    _: int,
    points: Array,
    chances: Array,
    before: Array,
    squared: Array,
    ratings: Array,
    n_candidates: int,
    n_features: int,
    n_trials: int,
    n_wanted: int,
    picks: Array,
) -> None:
    """One item goes through the candidates, and picks the best of every `n_trials` that it accepts.

    A candidate is accepted by the share of its squared distance that the picks so far have left
    it. Its rating shrinks by that share twice: it now saves less, and for fewer rows.
    """
    n_picked = n_seen = best = 0
    best_rating = -before[0]
    for candidate in range(n_candidates):
        share = squared[candidate] / before[candidate]
        if n_picked > 0 and chances[candidate] >= share:
            continue
        rating = ratings[candidate] * share * share
        if n_seen == 0 or rating > best_rating:
            best, best_rating = candidate, rating
        n_seen += 1
        if n_seen == n_trials:
            picks[n_picked] = best
            n_picked, n_seen = n_picked + 1, 0
            if n_picked == n_wanted:
                return
            center = advance(points, best * n_features)
            for later in range(candidate + 1, n_candidates):
                point = advance(points, later * n_features)
                squared[later] = min(squared[later], squared_distance(point, center, n_features))
