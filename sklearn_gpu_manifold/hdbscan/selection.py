"""Chooses flat clusters from the hierarchy, and labels rows by them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, Scalar, as_element, device_function, kernel
from .condense import Hierarchy, is_leaf
from .host import run_on_host

NOISE = -1

# Children must beat their parent by more than the rounding of a sum, which row order changes.
_CLEAR_WIN = 1 + 1e-10


class Selection(NamedTuple):
    """The flat clusters."""

    clusters: Array  # for each label, its cluster in the hierarchy
    labels: Array  # for each cluster, the label of itself or of a chosen ancestor, or NOISE
    reach: np.float64  # rows that leave above this distance are noise; finite if the root is chosen


def stabilities(hierarchy: Hierarchy) -> NDArray[np.float64]:
    """For each cluster, the sum over its rows of the span of lambda for which it holds them."""
    totals, starts = np.zeros(len(hierarchy.parents)), 1 / hierarchy.births
    run_on_host(_sum_lifetimes, hierarchy, len(hierarchy.homes), len(totals), starts, totals)
    return totals


@kernel
def _sum_lifetimes(
    _: int, tree: Hierarchy, n_rows: int, n_clusters: int, starts: Array, totals: Array
) -> None:
    """One item writes every stability. Duplicate rows, at level 0, make theirs infinite."""
    for row in range(n_rows):
        home = tree.homes[row]
        totals[home] += 1 / tree.levels[row] - starts[home]
    for child in range(1, n_clusters):
        parent = tree.parents[child]
        totals[parent] += tree.sizes[child] * (starts[child] - starts[parent])


def select_clusters(
    hierarchy: Hierarchy,
    method: str,
    epsilon: float,
    max_cluster_size: int | None,
    allow_single_cluster: bool,
) -> Selection:
    """Choose by excess of mass (`"eom"`) or take the leaves, then undo splits under `epsilon`."""
    n_clusters = len(hierarchy.parents)
    if method == "eom":
        chosen = _excess_of_mass(hierarchy, max_cluster_size, allow_single_cluster)
    else:
        chosen = is_leaf(hierarchy)
        chosen[0] = False
    clusters, labels = _topmost(hierarchy, chosen)

    if epsilon > 0:
        merged = np.zeros(n_clusters, np.int32)
        arguments = n_clusters, np.float64(epsilon), bool(allow_single_cluster), merged
        run_on_host(_ancestors_past_epsilon, hierarchy, *arguments)
        chosen[:] = False
        chosen[np.where(hierarchy.births[clusters] < epsilon, merged[clusters], clusters)] = True
        clusters, labels = _topmost(hierarchy, chosen)

    reach = (epsilon or hierarchy.deaths[0]) if chosen[0] else np.inf
    if reach < hierarchy.deaths.min():  # the root would be a cluster of no rows
        clusters, labels = _topmost(hierarchy, np.zeros(n_clusters, bool))
    return Selection(clusters, labels, np.float64(reach))


def _excess_of_mass(
    hierarchy: Hierarchy, max_cluster_size: int | None, allow_single_cluster: bool
) -> NDArray[np.bool_]:
    """For each cluster, whether it is allowed and as stable as the best choice below it."""
    chosen = np.ones(len(hierarchy.parents), bool)
    if max_cluster_size is not None:
        chosen = hierarchy.sizes <= max_cluster_size
        # Rows that leave the root before it splits are noise, and do not count.
        chosen[0] = hierarchy.sizes[hierarchy.parents == 0].sum() <= max_cluster_size
    chosen[0] &= allow_single_cluster
    below = np.zeros(len(chosen))
    run_on_host(_weigh, hierarchy.parents, len(chosen), stabilities(hierarchy), below, chosen)
    return chosen


@kernel
def _weigh(
    _: int, parents: Array, n_clusters: int, stability: Array, below: Array, chosen: Array
) -> None:
    """One item goes up the tree, and clears each cluster that its descendants outweigh."""
    for cluster in range(n_clusters - 1, -1, -1):
        if below[cluster] > stability[cluster] * _CLEAR_WIN:
            chosen[cluster] = False
        if cluster > 0:
            below[parents[cluster]] += stability[cluster] if chosen[cluster] else below[cluster]


@kernel
def _ancestors_past_epsilon(
    _: int, tree: Hierarchy, n_clusters: int, epsilon: float, allow_root: bool, merged: Array
) -> None:
    """One item writes each cluster's nearest ancestor born above `epsilon`, or the highest."""
    for cluster in range(1, n_clusters):
        parent = tree.parents[cluster]
        if parent == 0:
            merged[cluster] = 0 if allow_root else cluster
        else:
            merged[cluster] = parent if tree.births[parent] > epsilon else merged[parent]


def _topmost(hierarchy: Hierarchy, chosen: NDArray[np.bool_]) -> tuple[Array, Array]:
    """The chosen clusters with no chosen ancestor, and every cluster's label under them."""
    clusters, labels = np.full((2, len(chosen)), NOISE, np.int32)
    run_on_host(_hand_down_labels, hierarchy.parents, len(chosen), chosen, clusters, labels)
    return clusters[: labels.max() + 1].copy(), labels.copy()


@kernel
def _hand_down_labels(
    _: int, parents: Array, n_clusters: int, chosen: Array, clusters: Array, labels: Array
) -> None:
    """One item goes down the tree, and writes each cluster's label and each label's cluster."""
    n_labels = 0
    for cluster in range(n_clusters):
        if cluster > 0 and labels[parents[cluster]] != NOISE:
            labels[cluster] = labels[parents[cluster]]
        elif chosen[cluster]:
            labels[cluster], clusters[n_labels] = n_labels, cluster
            n_labels += 1


def label_rows(
    host: Device, hierarchy: Hierarchy, selection: Selection
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The label and the strength of membership of each row in `hierarchy`."""
    n_rows = len(hierarchy.homes)
    labels, probabilities = np.empty(n_rows, np.int64), np.empty(n_rows)
    host.for_each(_label_row, n_rows, hierarchy, selection, labels, probabilities)
    return labels, probabilities


@device_function
def lambda_share(heights: Array, level: Scalar, death: Scalar) -> Scalar:
    """Lambda at `level` over lambda at `death`, at most 1, in the type of `heights`."""
    return as_element(heights, 1) if level <= death else death / level


@kernel
def _label_row(
    row: int, tree: Hierarchy, selection: Selection, labels: Array, probabilities: Array
) -> None:
    """An item writes a row's label and probability."""
    label, level = selection.labels[tree.homes[row]], tree.levels[row]
    if label == NOISE or level > selection.reach:
        labels[row], probabilities[row] = NOISE, 0
    else:
        labels[row] = label
        death = tree.deaths[selection.clusters[label]]
        probabilities[row] = lambda_share(tree.levels, level, death)
