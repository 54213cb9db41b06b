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
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ..backend import Array, advance, kernel, select_device
from ..distance.euclidean import squared_distance
from .assignment import assign_once
from .bounds import Bounds, make_bounds
from .grouping import group_size
from .potentials import Potentials, draw, draw_targets, find_targets, gains, measure_potentials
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


class Pool(NamedTuple):
    """Weighted rows of `samples`, whose distances to the centres so far are `bounds.upper`."""

    samples: Samples
    bounds: Bounds
    rows: Array
    weights: Weights


class Population(Protocol):
    """All the rows, as seeding reads them between two pools. They may lie in chunks."""

    def measure(self, picks: list[int]) -> float:
        """The total potential once these rows are centres too. Before any, the total weight."""

    def find(self, targets: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[np.float32]]:
        """The rows at ascending points along that potential, and their distances."""

    def pool(
        self, rows: NDArray[Any], distances: NDArray[np.float32], weights: NDArray[Any]
    ) -> tuple[Pool, NDArray[Any]]:
        """A pool of these ascending rows, and what it calls them."""


class _InMemory:
    """A `Population` on one device."""

    def __init__(self, samples: Samples, n_clusters: int) -> None:
        self.everything = whole_pool(samples, n_clusters)

    def measure(self, picks: list[int]) -> float:
        if picks:
            bring_nearer(self.everything, copy_rows(self.everything.samples, np.array(picks)))
        self._potentials = pool_potentials(self.everything, has_centers=bool(picks))
        return self._potentials.total

    def find(self, targets: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[np.float32]]:
        samples, bounds = self.everything[:2]
        on_device, rows = find_targets(samples.device, self._potentials, targets)
        return rows, samples.device.download(bounds.upper[on_device])

    def pool(
        self, rows: NDArray[Any], distances: NDArray[np.float32], weights: NDArray[Any]
    ) -> tuple[Pool, NDArray[Any]]:
        samples, bounds = self.everything[:2]
        own = bounds._replace(upper=bounds.upper.copy())
        on_device = samples.device.upload(weights.astype(samples.dtype))
        return Pool(samples, own, samples.device.upload(rows), Weights(on_device, 1)), rows


def random_rows(samples: Samples, count: int, rng: np.random.RandomState) -> NDArray[Any]:
    """`count` different rows, drawn by weight."""
    weights = _host_weights(samples) if samples.weights.step else None
    return draw_different(samples.n_rows, weights, count, rng)


def draw_different(
    n_rows: int, weights: NDArray[np.float64] | None, count: int, rng: np.random.RandomState
) -> NDArray[Any]:
    """`count` different numbers below `n_rows`, drawn by weight."""
    if weights is None and n_rows > _SMALL_VALUES:  # spares a pass over the rows
        return np.random.default_rng(rng.randint(2**31 - 1)).choice(n_rows, count, False)
    weights = np.ones(n_rows) if weights is None else weights
    if (n_weighted := np.count_nonzero(weights)) < count:
        raise ValueError(
            f"init='random' needs n_clusters={count} rows that carry weight, but has {n_weighted}."
        )
    return rng.choice(n_rows, count, replace=False, p=weights / weights.sum())


def plus_plus_rows(samples: Samples, n_clusters: int, rng: np.random.RandomState) -> NDArray[Any]:
    """The rows that greedy k-means++ picks. Some repeat if too few rows differ."""
    shape = samples.n_rows, samples.rows.n_features
    if _is_small(shape, n_clusters):
        return _one_at_a_time(samples, n_clusters, _n_trials(n_clusters), rng)
    population = _InMemory(samples, n_clusters)
    if uses_pools(shape, n_clusters):
        return pooled_rows(population, n_clusters, rng)
    chosen = _first_row(population, rng)
    if n_clusters > 1:
        population.measure(chosen)
        chosen += _rounds(population.everything, 1, n_clusters, 0.0, rng)
    return np.resize(chosen, n_clusters)


def uses_pools(shape: tuple[int, int], n_clusters: int) -> bool:
    """Whether `plus_plus_rows` is `pooled_rows`, or works on all the rows at once."""
    return shape[0] >= 2 * _pool_size(n_clusters) and not _is_small(shape, n_clusters)


def pooled_rows(
    population: Population, n_clusters: int, rng: np.random.RandomState
) -> NDArray[Any]:
    """`plus_plus_rows`, reading all the rows only once for each pool."""
    chosen, n_measured = _first_row(population, rng), 0
    while len(chosen) < n_clusters and (total := population.measure(chosen[n_measured:])) > 0:
        n_measured = len(chosen)
        targets = draw_targets(total, _pool_size(n_clusters), rng, ascending=True)
        drawn, distances = population.find(targets)
        rows, firsts, counts = np.unique(drawn, return_index=True, return_counts=True)
        weights = counts / distances[firsts].astype(np.float64) ** 2
        weights = np.minimum(weights / np.median(weights), 2.0**20)  # keeps float32 sums in range
        pool, names = population.pool(rows, distances[firsts], weights)
        picks = _rounds(pool, len(chosen), n_clusters, _POOL_LIFE, rng)
        chosen += list(rows[names.searchsorted(picks)])
    return np.resize(chosen, n_clusters)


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
    assign_once(pool.samples, make_centers(pool.samples, centers), pool.bounds, pool.rows)


def _is_small(shape: tuple[int, int], n_clusters: int) -> bool:
    return shape[0] * shape[1] <= min(_SMALL_VALUES, _SMALL_WORK // n_clusters)


def _pool_size(n_clusters: int) -> int:
    return max(_POOL_ROWS_PER_CLUSTER * n_clusters, _FEWEST_POOL_ROWS)


def _n_trials(n_clusters: int) -> int:
    return 2 + int(math.log(n_clusters))


def _first_row(population: Population, rng: np.random.RandomState) -> list[int]:
    return list(population.find(draw_targets(population.measure([]), 1, rng))[0])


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


def _rounds(
    pool: Pool, n_chosen: int, n_clusters: int, life: float, rng: np.random.RandomState
) -> list[int]:
    """More centres, until there are enough or the pool is down to `life` of its potential."""
    n_trials, potentials = int(_n_trials(n_clusters) * _EXTRA_TRIALS), pool_potentials(pool)
    spent, chosen = life * potentials.total, list[int]()
    while potentials.total > spent:
        picks = _round(*pool[:2], potentials, n_chosen + len(chosen), n_clusters, n_trials, rng)
        chosen += picks
        if n_chosen + len(chosen) == n_clusters:
            break
        bring_nearer(pool, copy_rows(pool.samples, np.array(picks)))
        potentials = pool_potentials(pool)
    return chosen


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
