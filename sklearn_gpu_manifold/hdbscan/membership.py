"""Soft clustering: each row's share in every flat cluster, and in noise.

A cluster's share grows with the density at which the row meets it in the hierarchy, and with the
row's nearness to its exemplars. The formulas are those of the `hdbscan` package, which has one for
fitted rows and another for new ones.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    advance,
    as_element,
    device_function,
    kernel,
    team_barrier,
    team_lane,
    team_max,
    team_share,
    team_sum,
)
from .condense import Hierarchy
from .host import run_on_host
from .selection import NOISE, Selection, lambda_share

# Bounds a new row's score where it meets a cluster at that cluster's own peak.
_LEAST_GAP = 1e-8


class ClusterTree(NamedTuple):
    """The hierarchy's clusters. Labels are ranked depth first, so a subtree's are consecutive."""

    parents: Array
    deaths: Array
    starts: Array  # the ranks of the flat clusters that are above or below each cluster
    stops: Array
    peaks: Array  # the death of the flat cluster with the lowest label among those
    labels: Array  # for each rank
    n_labels: int


def cluster_tree(
    device: Device, hierarchy: Hierarchy, selection: Selection, dtype: np.dtype[Any]
) -> ClusterTree:
    """What memberships need of a hierarchy with finite densities, on the device."""
    n_clusters, n_labels = len(hierarchy.parents), len(selection.clusters)
    starts, counts, lowest = np.zeros((3, n_clusters), np.int32)
    counts[selection.clusters] = 1
    lowest[:] = np.where(selection.labels == NOISE, n_labels - 1, selection.labels)
    arrays = hierarchy.parents, selection.labels, starts, counts, lowest
    run_on_host(_rank_labels, n_clusters, *arrays, np.zeros(n_clusters, np.int32))
    labels = np.argsort(starts[selection.clusters]).astype(np.int32)
    deaths = hierarchy.deaths.astype(dtype)
    peaks = deaths[selection.clusters[lowest]]
    tree = hierarchy.parents, deaths, starts, starts + counts, peaks, labels
    return ClusterTree(*map(device.upload, tree), n_labels)  # type: ignore[call-arg]


@kernel
def _rank_labels(
    _: int,
    n_clusters: int,
    parents: Array,
    labels: Array,
    starts: Array,
    counts: Array,
    lowest: Array,
    taken: Array,
) -> None:
    """One item counts flat clusters up the tree, then deals out their ranks down it."""
    for cluster in range(n_clusters - 1, 0, -1):
        parent = parents[cluster]
        counts[parent] += counts[cluster]
        lowest[parent] = min(lowest[parent], lowest[cluster])
    for cluster in range(1, n_clusters):
        parent = parents[cluster]
        starts[cluster] = starts[parent] + taken[parent]
        taken[parent] += counts[cluster]
        if labels[parent] != NOISE:
            counts[cluster] = 1


def memberships(
    device: Device,
    tree: ClusterTree,
    homes: Array,
    levels: Array,
    distances: Array,
    is_fitted: bool,
) -> Array:
    """Shares by label and then in noise, from each row's distance to each label's exemplars."""
    shares = device.empty((homes.size, tree.n_labels + 1), levels.dtype)
    limits = np.finfo(levels.dtype)
    arguments = tree, homes, levels, distances, limits.tiny, limits.max, is_fitted, shares
    device.for_each_team(_share_row, homes.size, *arguments, width=32)
    return shares


@device_function
def _score(tree: ClusterTree, height: Scalar, death: Scalar, is_fitted: bool) -> Scalar:
    """The logarithm of a cluster's weight, from the distance at which the row meets it."""
    share = lambda_share(tree.deaths, height, death)
    if is_fitted:
        return math.exp(np.float32(-1) / share)
    return np.float32(2) / max(np.float32(1) - share, np.float32(_LEAST_GAP))


@device_function
def _write_scores(
    team: Team, tree: ClusterTree, home: int, level: Scalar, is_fitted: bool, scores: Array
) -> Scalar:
    """Climb from `home`, scoring flat clusters as they are met. Give the share outside noise."""
    cluster, height, death = home, level, tree.deaths[home]
    while tree.starts[cluster] == tree.stops[cluster]:
        cluster = tree.parents[cluster]
        height = tree.deaths[cluster]
    clustered = lambda_share(tree.deaths, height, min(level, tree.peaks[cluster]))
    best = _score(tree, height, death, is_fitted)
    start = stop = tree.starts[cluster]
    while stop - start < tree.n_labels:
        score = _score(tree, height, death, is_fitted) - best
        for rank in team_share(team, tree.starts[cluster], start):
            scores[tree.labels[rank]] = score
        for rank in team_share(team, stop, tree.stops[cluster]):
            scores[tree.labels[rank]] = score
        start, stop = tree.starts[cluster], tree.stops[cluster]
        cluster = max(tree.parents[cluster], 0)
        height = tree.deaths[cluster]
    team_barrier(team)
    return clustered


@kernel
def _share_row(
    team: Team,
    row: int,
    tree: ClusterTree,
    homes: Array,
    levels: Array,
    distances: Array,
    tiny: float,
    huge: float,
    is_fitted: bool,
    result: Array,
) -> None:
    """A team owns a row of the result: scores, then their softmax, less the share of noise."""
    n_labels = tree.n_labels
    shares, nearest = advance(result, row * (n_labels + 1)), advance(distances, row * n_labels)
    clustered = _write_scores(team, tree, homes[row], levels[row], is_fitted, shares)

    power = np.float32(1) if is_fitted else np.float32(0.5)
    largest, total = -huge, as_element(result, 0)
    for label in team_share(team, 0, n_labels):
        shares[label] -= power * math.log(min(max(nearest[label], tiny), huge))
        largest = max(largest, shares[label])
    largest = team_max(team, largest)
    for label in team_share(team, 0, n_labels):
        shares[label] = math.exp(shares[label] - largest)
        total += shares[label]
    scale = clustered / team_sum(team, total)
    for label in team_share(team, 0, n_labels):
        shares[label] *= scale
    if team_lane(team) == 0:
        shares[n_labels] = np.float32(1) - clustered
