"""Condenses a spanning tree to the tree of clusters, on the host, in linear time.

One sweep up the sorted edges builds a binary *draft*, as if no two weights were equal. Ties leave
drafts that last for no distance. Dissolving those gives what merging equal edges at once would.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, device_function, kernel, prefetch
from .linkage import SpanningTree, find_root, run_on_host

# Edges ahead whose rows are fetched: enough to hide a read from memory, few enough to stay cached.
_LOOKAHEAD = 16


class Hierarchy(NamedTuple):
    """The condensed tree. Heights are distances, the inverse of the paper's lambda.

    Cluster 0 is the root. The rest are numbered by falling birth, and siblings by their first rows,
    so a parent comes before its children.
    """

    homes: Array  # for each row, the last cluster that holds it
    levels: Array  # for each row, the distance at which it leaves that cluster
    parents: Array  # -1 for the root
    births: Array  # the distance under which a cluster stands apart
    deaths: Array  # the distance under which it has split or has no rows left
    sizes: Array  # its rows at birth


class _Draft(NamedTuple):
    """Binary clusters in the order that the sweep makes them: children first, the root last."""

    parents: Array
    deaths: Array
    links: Array  # union-find, to the draft that holds this one by now
    count: Array


class _Groups(NamedTuple):
    """Rows in groups too small to be clusters. A group is closed once a draft takes it in."""

    links: Array  # at a root: minus the size if open, and -(min_size + draft) if closed
    levels: Array  # at a closed root, the weight of the edge that closed it
    min_size: int


def condense(host: Device, tree: SpanningTree, min_cluster_size: int) -> Hierarchy:
    """The clusters of at least `min_cluster_size` rows, and where each row leaves them."""
    n_rows = len(tree.weights) + 1
    min_size = int(min(min_cluster_size, n_rows))
    groups = _Groups(np.full(n_rows, -1, np.int32), np.empty(n_rows), min_size)
    most = 2 * (n_rows // min_size)
    count = np.zeros(1, np.int64)
    draft = _Draft(np.empty(most, np.int32), np.empty(most), np.full(most, -1, np.int32), count)
    run_on_host(_sweep, tree, n_rows - 1, groups, draft)

    n_drafts = int(count[0])
    found = Hierarchy(
        homes=np.empty(n_rows, np.int32),
        levels=np.empty(n_rows),
        parents=np.empty(n_drafts, np.int32),
        births=np.empty(n_drafts),
        deaths=np.empty(n_drafts),
        sizes=np.zeros(n_drafts, np.int64),
    )
    clusters, lasting, n_children = np.zeros((3, n_drafts), np.int32)
    run_on_host(_dissolve_ties, draft, lasting, n_children, clusters, found)
    host.for_each(_place_rows, n_rows, groups, draft, clusters, found)
    return _in_standard_order(found, int(count[0]))


@device_function
def _new_draft(draft: _Draft, weight: float) -> int:
    number = draft.count[0]
    draft.count[0] = number + 1
    draft.parents[number] = -1
    draft.deaths[number] = weight
    return number


@device_function
def _draft_of(groups: _Groups, draft: _Draft, root: int) -> int:
    return find_root(draft.links, -groups.links[root] - groups.min_size)


@device_function
def _close(groups: _Groups, root: int, number: int, weight: float) -> None:
    groups.links[root] = -(groups.min_size + number)
    groups.levels[root] = weight


@kernel
def _sweep(_: int, tree: SpanningTree, n_edges: int, groups: _Groups, draft: _Draft) -> None:
    """One item takes the edges in order, and writes the groups and the draft."""
    links = groups.links
    for edge in range(n_edges):
        ahead = min(edge + _LOOKAHEAD, n_edges - 1)
        prefetch(links, tree.sources[ahead])
        prefetch(links, tree.targets[ahead])
        weight = tree.weights[edge]
        large, small = find_root(links, tree.sources[edge]), find_root(links, tree.targets[edge])
        if links[large] > links[small]:
            large, small = small, large
        if -links[small] >= groups.min_size:
            left, right = _draft_of(groups, draft, large), _draft_of(groups, draft, small)
            parent = _new_draft(draft, weight)
            draft.parents[left] = draft.links[left] = parent
            draft.parents[right] = draft.links[right] = parent
        elif -links[large] >= groups.min_size:
            _close(groups, small, _draft_of(groups, draft, large), weight)
        else:
            links[large] += links[small]
            links[small] = large
            if -links[large] >= groups.min_size:
                _close(groups, large, _new_draft(draft, weight), weight)


@kernel
def _dissolve_ties(
    _: int, draft: _Draft, lasting: Array, n_children: Array, clusters: Array, found: Hierarchy
) -> None:
    """One item writes each draft's cluster, the clusters' parents and births, and their count.

    A draft that is born and dies at one distance belongs to the `lasting` one above it. If that
    leaves a cluster with one child, there was no split, and the child goes on as the cluster.
    """
    root = draft.count[0] - 1
    lasting[root] = root
    for number in range(root - 1, -1, -1):
        above = lasting[draft.parents[number]]
        if draft.deaths[number] < draft.deaths[above]:
            lasting[number] = number
            n_children[above] += 1
        else:
            lasting[number] = above

    found.parents[0], found.births[0], found.deaths[0] = -1, np.inf, draft.deaths[root]
    n_clusters = 1
    for number in range(root - 1, -1, -1):
        above = lasting[draft.parents[number]]
        clusters[number] = clusters[above]
        if lasting[number] == number:
            if n_children[above] > 1:
                clusters[number] = n_clusters
                found.parents[n_clusters] = clusters[above]
                found.births[n_clusters] = draft.deaths[above]
                n_clusters += 1
            found.deaths[clusters[number]] = draft.deaths[number]
    draft.count[0] = n_clusters


@kernel
def _place_rows(
    row: int, groups: _Groups, draft: _Draft, clusters: Array, found: Hierarchy
) -> None:
    """An item writes a row's home and level. A row that leaves at a split leaves the parent."""
    root = row
    while groups.links[root] >= 0:
        root = groups.links[root]
    number, level = -groups.links[root] - groups.min_size, groups.levels[root]
    parent = draft.parents[number]
    if parent >= 0 and draft.deaths[parent] == level:
        number = parent
    found.homes[row] = clusters[number]
    found.levels[row] = level


def _in_standard_order(found: Hierarchy, n_clusters: int) -> Hierarchy:
    """Renumber the clusters, so that the numbers do not depend on which of two tied edges won."""
    n_rows = len(found.homes)
    first_rows = np.full(n_clusters, n_rows, np.int32)
    run_on_host(_count_rows, found, n_rows, n_clusters, first_rows)
    order = np.append(0, 1 + np.lexsort((first_rows[1:], -found.births[1:n_clusters])))
    numbers = np.full(n_clusters + 1, -1, np.int32)  # the last is for the root's parent
    numbers[order] = np.arange(n_clusters)
    return Hierarchy(
        homes=numbers.take(found.homes),
        levels=found.levels,
        parents=numbers[found.parents[order]],
        births=found.births[order],
        deaths=found.deaths[order],
        sizes=found.sizes[order],
    )


@kernel
def _count_rows(_: int, found: Hierarchy, n_rows: int, n_clusters: int, first_rows: Array) -> None:
    """One item writes each cluster's size and first row, those of its descendants included."""
    for row in range(n_rows - 1, -1, -1):
        found.sizes[found.homes[row]] += 1
        first_rows[found.homes[row]] = row
    for cluster in range(n_clusters - 1, 0, -1):
        parent = found.parents[cluster]
        found.sizes[parent] += found.sizes[cluster]
        first_rows[parent] = min(first_rows[parent], first_rows[cluster])


def is_leaf(hierarchy: Hierarchy) -> NDArray[np.bool_]:
    """For each cluster, whether it never splits."""
    return np.bincount(hierarchy.parents[1:], minlength=len(hierarchy.parents)) == 0
