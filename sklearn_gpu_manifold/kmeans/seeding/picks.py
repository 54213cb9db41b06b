"""Greedy k-means++: each centre is the best of a few rows drawn by weighted squared distance.

A row's weight times its squared distance to the nearest centre is its *potential*. Taken one at a
time, centres would cost a pass over the data each. So they are picked in rounds, from a *pool* that
is drawn by potential and weighted to stand for all rows. The whole input is read again only when
the pool has lost most of its potential, or has become too small for the centres.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..centers import copy_rows
from ..samples import Samples, Weights
from .greedy import greedy_picks, is_brief, suits_host, trial_count
from .potentials import draw_targets, find_targets
from .rounds import Pool, add_centers, bring_nearer, pool_potentials, whole_pool
from .trials import host_points

# A larger pool costs time in proportion, and brings the seeds closer to those from all rows.
_POOL_ROWS_PER_CLUSTER, _FEWEST_POOL_CLUSTERS = 64, 256
# A pool is drawn anew at this share of its potential, or once the centres have grown so many times.
_POOL_LIFE, _POOL_GROWTH = 0.25, 8
# Up to this many, a pass over the rows is cheap enough to draw as scikit-learn does.
_FEW_ROWS = 2**17
# The runs that the host seeds at once hold this many. More would keep more threads busy.
_MOST_POTENTIALS = 2**19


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


def random_series(
    samples: Samples, count: int, n_runs: int, rng: np.random.RandomState
) -> list[NDArray[Any]]:
    """For each run, `count` different rows, drawn by weight."""
    weights = _host_weights(samples) if samples.weights.step else None
    return [draw_different(samples.n_rows, weights, count, rng) for _ in range(n_runs)]


def draw_different(
    n_rows: int, weights: NDArray[np.float64] | None, count: int, rng: np.random.RandomState
) -> NDArray[Any]:
    """`count` different numbers below `n_rows`, drawn by weight."""
    if weights is None and n_rows > _FEW_ROWS:  # spares a pass over the rows
        return np.random.default_rng(rng.randint(2**31 - 1)).choice(n_rows, count, False)
    weights = np.ones(n_rows) if weights is None else weights
    if (n_weighted := np.count_nonzero(weights)) < count:
        raise ValueError(
            f"init='random' needs n_clusters={count} rows that carry weight, but has {n_weighted}."
        )
    return rng.choice(n_rows, count, replace=False, p=weights / weights.sum())


def plus_plus_series(
    samples: Samples, n_clusters: int, n_runs: int, rng: np.random.RandomState
) -> Iterator[NDArray[Any]]:
    """`plus_plus_rows` for each run. It may draw from `rng` for later runs early."""
    if _stays_on_host(samples, n_clusters):
        return iter(_one_at_a_time(samples, n_clusters, n_runs, rng))
    return (plus_plus_rows(samples, n_clusters, rng) for _ in range(n_runs))


def plus_plus_rows(samples: Samples, n_clusters: int, rng: np.random.RandomState) -> NDArray[Any]:
    """The rows that greedy k-means++ picks. Some repeat if too few rows differ."""
    if _stays_on_host(samples, n_clusters):
        return _one_at_a_time(samples, n_clusters, 1, rng)[0]
    population = _InMemory(samples, n_clusters)
    if uses_pools((samples.n_rows, samples.rows.n_features), n_clusters):
        return pooled_rows(population, n_clusters, rng)
    chosen = _first_row(population, rng)
    if n_clusters > 1:
        population.measure(chosen)
        chosen += add_centers(
            population.everything, 1, n_clusters, trial_count(n_clusters), 0.0, rng
        )
    return np.resize(chosen, n_clusters)


def uses_pools(shape: tuple[int, int], n_clusters: int) -> bool:
    """Whether `plus_plus_rows` is `pooled_rows`, or works on all the rows at once."""
    return shape[0] >= 2 * _pool_size(n_clusters) and not suits_host(shape, n_clusters)


def pooled_rows(
    population: Population, n_clusters: int, rng: np.random.RandomState
) -> NDArray[Any]:
    """`plus_plus_rows`, reading all the rows only once for each pool."""
    chosen, n_measured = _first_row(population, rng), 0
    while len(chosen) < n_clusters and (total := population.measure(chosen[n_measured:])) > 0:
        n_measured = len(chosen)
        goal = min(max(_POOL_GROWTH * len(chosen), _FEWEST_POOL_CLUSTERS), n_clusters)
        targets = draw_targets(total, _pool_size(goal), rng)
        drawn, distances = population.find(targets)
        rows, firsts, counts = np.unique(drawn, return_index=True, return_counts=True)
        weights = counts / distances[firsts].astype(np.float64) ** 2
        weights = np.minimum(weights / np.median(weights), 2.0**100)  # within float32's range
        pool, names = population.pool(rows, distances[firsts], weights)
        picks = add_centers(pool, len(chosen), goal, trial_count(n_clusters), _POOL_LIFE, rng)
        chosen += list(rows[names.searchsorted(picks)])
    return np.resize(chosen, n_clusters)


def _stays_on_host(samples: Samples, n_clusters: int) -> bool:
    """Pools come first, since rows that lie in chunks choose them by their shape alone."""
    shape = samples.n_rows, samples.rows.n_features
    is_quick = suits_host(shape, n_clusters) or is_brief(samples, n_clusters)
    return is_quick and not uses_pools(shape, n_clusters)


def _pool_size(n_clusters: int) -> int:
    return _POOL_ROWS_PER_CLUSTER * max(n_clusters, _FEWEST_POOL_CLUSTERS)


def _first_row(population: Population, rng: np.random.RandomState) -> list[int]:
    return list(population.find(draw_targets(population.measure([]), 1, rng))[0])


def _host_weights(samples: Samples) -> NDArray[np.float64]:
    weights = samples.device.download(samples.weights.values).astype(np.float64)
    return np.broadcast_to(weights, samples.n_rows)


def _one_at_a_time(
    samples: Samples, n_clusters: int, n_runs: int, rng: np.random.RandomState
) -> list[NDArray[Any]]:
    """The picks of each run. It uses `rng` as scikit-learn does, so it picks alike."""
    weights, n_trials = _host_weights(samples), trial_count(n_clusters)
    points, shares = host_points(samples, n_trials), (weights / weights.sum()).cumsum()
    weights, n_jobs, chosen = weights.astype(samples.dtype), samples.device.n_jobs, []
    per_run = (n_trials + 1) * max(samples.n_rows, points.n_features)
    n_abreast = max(_MOST_POTENTIALS // per_run, 1)
    for done in range(0, n_runs, n_abreast):
        chances = np.zeros((min(n_abreast, n_runs - done), n_clusters, n_trials))
        draws = chances.reshape(len(chances), -1)[:, n_trials - 1 :]  # one for the first centre
        draws[:] = rng.uniform(size=draws.shape)
        firsts = (shares / shares[-1]).searchsorted(draws[:, 0], "right")  # as `rng.choice` does
        chosen += greedy_picks(points, weights, np.inf, chances, n_jobs, firsts=firsts)
    return [np.resize(picks, n_clusters) for picks in chosen]
