"""Greedy k-means++ on a pool of rows, many centres at a time.

A *round* draws the candidates for many centres at once, rates them all on the product tile, and
picks the best of every few. It then drops a pick by chance, the more surely the nearer an earlier
pick of the round is to it. Among many centres a candidate saves only the rows near it, so
the pool is divided into *regions*, and a candidate is rated within its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backend import Array
from ..assignment.bounds import Bounds, make_bounds
from ..assignment.grouping import group_size
from ..assignment.routes import assign_once, routed_centers
from ..centers import copy_rows, make_centers
from ..samples import Samples, Weights, unit_weights
from .greedy import greedy_picks, suits_host
from .potentials import Potentials, draw, measure_potentials
from .ratings import Judges, Regions, gains, shares_left
from .trials import dense_points

# More of either cost time in proportion, and bring the ratings closer to those from all rows.
_JUDGES_PER_CENTER, _FEWEST_JUDGES = 32, 2**11
_CENTERS_PER_REGION = 32
_GROWTH = 0.5  # a round adds this share of the centres: more is faster, but rates them staler
# The candidates' dense copies may take this many values, or as many as the centres.
_CANDIDATE_VALUES = 2**18
_EXTRA_TRIALS = 1.5  # to make up for stale and sampled ratings
# A pick is kept with the share of its potential that earlier ones leave it, to this power. Drawn
# afterwards it would be rarer, save less, and seldom be the best of its trials. More drops more.
_SHARE_POWER = 8


class Pool(NamedTuple):
    """Weighted rows of `samples`, whose distances to the centres so far are `bounds.upper`."""

    samples: Samples
    bounds: Bounds
    rows: Array
    weights: Weights


def whole_pool(samples: Samples, n_clusters: int) -> Pool:
    """All the rows, with no centre yet."""
    bounds = make_bounds(samples, n_clusters, group_size(samples, n_clusters, once=True))
    return Pool(samples, bounds, samples.device.arange(samples.n_rows), samples.weights)


def pool_potentials(pool: Pool, has_centers: bool = True) -> Potentials:
    """The potentials of a pool's rows. Before the first centre they are the weights."""
    samples, distances = pool.samples, pool.bounds.upper
    if not has_centers:
        distances = samples.device.full(distances.size, 1, np.float32)
    return measure_potentials(samples, pool.rows, pool.weights, distances)


def bring_nearer(pool: Pool, centers: Array) -> None:
    """Lower the pool's distances to those of any nearer one of these new centres."""
    pool.bounds.nearest[:] = np.int32(-1)
    subset = pool.rows if pool.rows.size < pool.samples.n_rows else None  # in any order
    routed = routed_centers(pool.samples, centers, None, once=True)
    assign_once(pool.samples, routed, pool.bounds, subset)


def add_centers(
    pool: Pool, n_chosen: int, goal: int, n_trials: int, life: float, rng: np.random.RandomState
) -> list[int]:
    """More centres, until there are `goal` or the pool is down to `life` of its potential."""
    samples, potentials = pool.samples, pool_potentials(pool)
    if suits_host((pool.rows.size, samples.rows.n_features), goal - n_chosen):
        return _on_host(pool, potentials, rng.uniform(size=(goal - n_chosen, n_trials)), life)
    regions = Regions(samples.device.zeros(1, np.int32), 0, 1)
    spent, chosen = life * potentials.total, list[int]()
    while potentials.total > spent:
        count = n_chosen + len(chosen)
        if (n_regions := count // _CENTERS_PER_REGION) >= 2 * regions.n_regions:
            pool, regions = _divide(pool, draw(samples, potentials, n_regions, rng)[1])
            potentials = pool_potentials(pool)
        picks = _round(pool, potentials, regions, count, goal, int(n_trials * _EXTRA_TRIALS), rng)
        chosen += picks.tolist()
        if count + len(picks) == goal:
            break
        bring_nearer(pool, copy_rows(samples, picks))
        potentials = pool_potentials(pool)
    return chosen


def _on_host(
    pool: Pool, potentials: Potentials, chances: NDArray[np.float64], life: float
) -> list[int]:
    download = pool.samples.device.download
    rows, values = download(pool.rows), download(potentials.values)
    points = dense_points(download(copy_rows(pool.samples, rows)), chances.shape[1])
    weights = np.broadcast_to(download(pool.weights.values), len(rows))
    (picks,) = greedy_picks(points, weights, values, chances[None], 1, life)
    return list(rows[picks])


def _divide(pool: Pool, middles: NDArray[np.int32]) -> tuple[Pool, Regions]:
    """The pool in the order of the regions around these rows, and the regions."""
    samples, weights = pool.samples, pool.weights
    bounds = make_bounds(samples, len(middles), group_size(samples, len(middles), once=True))
    bring_nearer(pool._replace(bounds=bounds), copy_rows(samples, middles))
    order = samples.device.argsort(bounds.nearest[pool.rows])
    weights = Weights(weights.values[order], 1) if weights.step else weights
    ordered = pool._replace(rows=pool.rows[order], weights=weights)
    return ordered, Regions(bounds.nearest, 1, len(middles))


def _round(
    pool: Pool,
    potentials: Potentials,
    regions: Regions,
    n_chosen: int,
    goal: int,
    n_trials: int,
    rng: np.random.RandomState,
) -> NDArray[np.int32]:
    """The rows of at least one more centre."""
    samples, distances, n_missing = pool.samples, pool.bounds.upper, goal - n_chosen
    room = max(_CANDIDATE_VALUES // samples.rows.n_features, goal)
    n_picks = max(min(int(n_chosen * _GROWTH), 2 * n_missing - 1, room // n_trials), 1)
    listed, rows = draw(samples, potentials, n_picks * n_trials, rng)
    candidates = make_centers(samples, copy_rows(samples, rows))
    judges = _judges(samples, potentials, n_chosen, rng)
    ratings = gains(samples, listed, candidates, judges, regions, distances)

    trials = rng.permutation(len(rows)).reshape(n_picks, n_trials)
    picks = trials[np.arange(n_picks), ratings[trials].argmax(axis=1)]
    if n_picks > 1:
        shares = shares_left(samples, listed, candidates, picks, distances)
        picks = picks[rng.uniform(size=n_picks) < shares**_SHARE_POWER]
    return rows[picks[:n_missing]]


def _judges(
    samples: Samples, potentials: Potentials, n_chosen: int, rng: np.random.RandomState
) -> Judges:
    """The whole pool, or a sample of it while there are few centres."""
    size, real = _JUDGES_PER_CENTER * n_chosen + _FEWEST_JUDGES, samples.dtype.type
    if 2 * size >= potentials.rows.size:
        return Judges(potentials.rows, Weights(potentials.values, 1), real(potentials.total))
    masses = unit_weights(samples.device, samples.dtype)
    return Judges(draw(samples, potentials, size, rng)[0], masses, real(size))
