"""Condenses a dendrogram to the tree of clusters, on the host, in linear time.

One sweep down the edges builds a binary *draft*, as if no two weights were equal. Ties leave
drafts that last for no distance. Dissolving those gives what merging equal edges at once would.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, kernel
from .dendrogram import Dendrogram
from .linkage import SpanningTree, run_on_host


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
    """Binary clusters in the order that the sweep makes them: the root first, children later."""

    marks: Array  # for each edge: ~draft if it has enough rows, or the first such edge above it
    parents: Array
    lasts: Array  # the lowest edge of each draft
    count: Array


def condense(
    host: Device, tree: SpanningTree, dendrogram: Dendrogram, min_cluster_size: int
) -> Hierarchy:
    """The clusters of at least `min_cluster_size` rows, and where each row leaves them."""
    n_rows = len(tree.weights) + 1
    min_size = int(min(min_cluster_size, n_rows))
    most, count = 2 * (n_rows // min_size), np.zeros(1, np.int64)
    marks, parents, lasts = (np.empty(size, np.int32) for size in (n_rows - 1, most, most))
    draft = _Draft(marks, parents, lasts, count)
    run_on_host(_sweep, dendrogram, n_rows - 1, min_size, most - 1, draft)

    n_drafts = int(count[0])
    deaths = tree.weights[draft.lasts[:n_drafts]]
    found = Hierarchy(
        homes=np.empty(n_rows, np.int32),
        levels=np.empty(n_rows),
        parents=np.empty(n_drafts, np.int32),
        births=np.empty(n_drafts),
        deaths=np.empty(n_drafts),
        sizes=np.zeros(n_drafts, np.int64),
    )
    clusters, lasting, n_children = np.zeros((3, n_drafts), np.int32)
    run_on_host(_dissolve_ties, draft, deaths, lasting, n_children, clusters, found)
    host.for_each(
        _place_rows, n_rows, dendrogram.firsts, tree.weights, draft, deaths, clusters, found
    )
    return _in_standard_order(host, found, int(count[0]))


@kernel
def _sweep(
    _: int, dendrogram: Dendrogram, n_edges: int, min_size: int, spare: int, draft: _Draft
) -> None:
    """One item takes the edges from the root down, and writes the draft.

    Whether an edge has enough rows cannot be predicted, so the common cases take no branch: an edge
    with too few writes to the `spare` draft.
    """
    marks, sizes, count = draft.marks, dendrogram.sizes, 1
    marks[n_edges - 1], draft.parents[0], draft.lasts[0] = ~0, -1, n_edges - 1
    for edge in range(n_edges - 2, -1, -1):
        parent, size = dendrogram.parents[edge], sizes[edge]
        mark, is_large = np.int64(marks[parent]), size >= min_size
        if min(size, sizes[edge + is_large * (parent - edge)] - size) >= min_size:
            draft.parents[count], mark = ~mark, ~count
            count += 1
        marks[edge] = mark + (parent - mark) * ((mark < 0) > is_large)
        draft.lasts[spare + is_large * (~mark - spare)] = edge
    draft.count[0] = count


@kernel
def _dissolve_ties(
    _: int,
    draft: _Draft,
    deaths: Array,
    lasting: Array,
    n_children: Array,
    clusters: Array,
    found: Hierarchy,
) -> None:
    """One item writes each draft's cluster, the clusters' parents and births, and their count.

    A draft that is born and dies at one distance belongs to the `lasting` one above it. If that
    leaves a cluster with one child, there was no split, and the child goes on as the cluster.
    """
    for number in range(1, draft.count[0]):
        above = lasting[draft.parents[number]]
        if deaths[number] < deaths[above]:
            lasting[number] = number
            n_children[above] += 1
        else:
            lasting[number] = above

    found.parents[0], found.births[0], found.deaths[0] = -1, np.inf, deaths[0]
    n_clusters = 1
    for number in range(1, draft.count[0]):
        above = lasting[draft.parents[number]]
        clusters[number] = clusters[above]
        if lasting[number] == number:
            if n_children[above] > 1:
                clusters[number] = n_clusters
                found.parents[n_clusters] = clusters[above]
                found.births[n_clusters] = deaths[above]
                n_clusters += 1
            found.deaths[clusters[number]] = deaths[number]
    draft.count[0] = n_clusters


@kernel
def _place_rows(
    row: int,
    firsts: Array,
    weights: Array,
    draft: _Draft,
    deaths: Array,
    clusters: Array,
    found: Hierarchy,
) -> None:
    """An item writes a row's home and level. A row that leaves at a split leaves the parent."""
    edge = max(firsts[row], draft.marks[firsts[row]])
    number, level = ~draft.marks[edge], weights[edge]
    parent = max(draft.parents[number], 0)
    found.homes[row] = clusters[parent if deaths[parent] == level else number]
    found.levels[row] = level


def _in_standard_order(host: Device, found: Hierarchy, n_clusters: int) -> Hierarchy:
    """Renumber the clusters, so that the numbers do not depend on which of two tied edges won."""
    n_rows = len(found.homes)
    first_rows = np.full(n_clusters, n_rows, np.int32)
    run_on_host(_count_rows, found, n_rows, n_clusters, first_rows)
    order = np.append(0, 1 + np.lexsort((first_rows[1:], -found.births[1:n_clusters])))
    numbers = np.full(n_clusters + 1, -1, np.int32)  # the last is for the root's parent
    numbers[order] = np.arange(n_clusters)
    host.for_each(_renumber, n_rows, numbers, found.homes)
    return found._replace(
        parents=numbers[found.parents[order]],
        births=found.births[order],
        deaths=found.deaths[order],
        sizes=found.sizes[order],
    )


@kernel
def _renumber(row: int, numbers: Array, homes: Array) -> None:
    """An item writes the new number of a row's home."""
    homes[row] = numbers[homes[row]]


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
