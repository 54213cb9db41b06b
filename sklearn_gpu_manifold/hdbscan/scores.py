"""What a hierarchy says beyond its labels: outliers, persistence and validity."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, kernel
from .condense import Hierarchy
from .host import run_on_host
from .linkage import SpanningTree
from .selection import NOISE, Selection, stabilities


def with_finite_densities(hierarchy: Hierarchy) -> Hierarchy:
    """Hold duplicate rows, at level 0, to be as dense as the densest other row of their cluster.

    Beside an infinite density, every other row would be a complete outlier. A cluster of nothing
    but duplicates dies at half its birth.
    """
    levels, births = hierarchy.levels, hierarchy.births
    if hierarchy.deaths.min() > 0:
        return hierarchy
    least = np.full(len(births), np.inf)
    np.minimum.at(least, hierarchy.homes, np.where(levels > 0, levels, np.inf))
    least = np.where(np.isfinite(least), least, np.where(np.isfinite(births), births / 2, 1))
    deaths = np.where(hierarchy.deaths > 0, hierarchy.deaths, least)
    return hierarchy._replace(levels=np.maximum(levels, deaths[hierarchy.homes]), deaths=deaths)


def outlier_scores(hierarchy: Hierarchy) -> NDArray[np.float64]:
    """GLOSH: how far a row's density falls short of the peak of the cluster that it leaves."""
    hierarchy = with_finite_densities(hierarchy)
    peaks = hierarchy.deaths.copy()
    run_on_host(_hand_up_least, hierarchy.parents, len(peaks), peaks)
    peaks, levels = peaks[hierarchy.homes], hierarchy.levels
    return 1 - np.divide(peaks, levels, out=np.ones(len(levels)), where=levels > peaks)


@kernel
def _hand_up_least(_: int, parents: Array, n_clusters: int, values: Array) -> None:
    """One item lowers each cluster's value to the least among its descendants."""
    for cluster in range(n_clusters - 1, 0, -1):
        values[parents[cluster]] = min(values[parents[cluster]], values[cluster])


def cluster_persistence(
    hierarchy: Hierarchy, selection: Selection, labels: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Each flat cluster's stability per finite row at birth, over the tree's greatest lambda."""
    hierarchy = with_finite_densities(hierarchy)
    sizes = np.minimum(hierarchy.sizes[selection.clusters], np.count_nonzero(labels >= NOISE))
    peak = hierarchy.deaths.min()
    if np.isinf(peak):
        return np.ones(len(sizes))
    return np.minimum(stabilities(hierarchy)[selection.clusters] * peak / sizes, 1)


def relative_validity(tree: SpanningTree, labels: NDArray[np.int64]) -> float:
    """DBCV (Moulavi et al., 2014), with separation and sparseness read from the spanning tree."""
    sizes = np.bincount(labels[labels >= 0])
    finite = np.isfinite(tree.weights)
    ends, weights = labels[np.stack([tree.sources, tree.targets])[:, finite]], tree.weights[finite]
    n_clustered_ends = (ends >= 0).sum(axis=0)
    within = (n_clustered_ends == 2) & (ends[0] == ends[1])
    between = (n_clustered_ends == 2) & ~within

    sparseness = np.zeros(len(sizes))
    np.maximum.at(sparseness, ends[0, within], weights[within])
    # A cluster with no edge to another counts as twice as far as the longest edge. A lone cluster
    # counts as twice as far as its nearest noise.
    farthest = weights.max(initial=0)
    if len(sizes) == 1:
        farthest = weights[n_clustered_ends == 1].min(initial=farthest)
    separation = np.full(len(sizes), 2 * farthest)
    for end in ends:
        np.minimum.at(separation, end[between], weights[between])

    scale = np.maximum(separation, sparseness)
    validity = np.divide(separation - sparseness, scale, out=np.zeros(len(sizes)), where=scale > 0)
    return float(sizes @ validity / np.count_nonzero(labels >= NOISE))
