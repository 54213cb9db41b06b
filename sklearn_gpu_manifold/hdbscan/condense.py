"""Condenses a dendrogram to the tree of clusters. The edges and rows are read on the device.

The edges with enough rows form a binary *draft*, as if no two weights were equal. Ties leave drafts
that last for no distance. Dissolving those gives what merging equal edges at once would.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, kernel
from ..graph.components import find_root
from .dendrogram import NO_EDGE, Dendrogram
from .host import one_core, run_on_host
from .linkage import SpanningTree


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


class _Paths(NamedTuple):
    """For each edge, union-finds that lead up the dendrogram. *Large* edges have enough rows."""

    marks: Array  # from a small edge to the first large one; at a large edge, ~draft
    stems: Array  # from a large edge to the top of its draft; there, ~draft
    goes_on: Array  # whether the edge's draft has a lower edge


class _Draft(NamedTuple):
    """Binary clusters: the root first, children later."""

    parents: Array
    deaths: Array


def condense(
    device: Device, tree: SpanningTree, dendrogram: Dendrogram, min_cluster_size: int
) -> Hierarchy:
    """The clusters of at least `min_cluster_size` rows, and where each row leaves them.

    `dendrogram` is on `device`, which needs float64. The result is on the host.
    """
    n_rows, weights = len(tree.weights) + 1, device.upload(tree.weights)
    marks, draft = _draw_up(device, dendrogram, weights, int(min(min_cluster_size, n_rows)))

    n_drafts, count = draft.parents.size, np.zeros(1, np.int64)
    clusters, lasting, n_children, parents = np.zeros((4, n_drafts), np.int32)
    births, deaths = np.empty((2, n_drafts))
    on_host = _Draft(*map(device.download, draft)), n_drafts, lasting, n_children
    run_on_host(_dissolve_ties, *on_host, clusters, parents, births, deaths, count)

    homes, levels = device.empty(n_rows, np.int32), device.empty(n_rows, np.float64)
    given = dendrogram.firsts, weights, marks, draft, device.upload(clusters)
    device.for_each(_place_rows, n_rows, *given, homes, levels)
    places = device.download(homes), device.download(levels)
    found = Hierarchy(*places, parents, births, deaths, np.zeros(n_drafts, np.int64))
    return _in_standard_order(found, int(count[0]))


def _draw_up(
    device: Device, dendrogram: Dendrogram, weights: Array, min_size: int
) -> tuple[Array, _Draft]:
    """Each edge's mark, and the draft."""
    n_edges = weights.size
    links = device.empty(n_edges, np.int32), device.empty(n_edges, np.int32)
    paths, is_top = _Paths(*links, device.zeros(n_edges, np.uint8)), device.empty(n_edges, np.uint8)
    device.for_each(_link_up, n_edges, dendrogram, min_size, paths, is_top)
    tops = device.flatnonzero(is_top)
    device.for_each(_number_top, tops.size, tops, tops.size, paths.stems)
    draft = _Draft(device.empty(tops.size, np.int32), device.empty(tops.size, np.float64))
    device.for_each(_follow_links, n_edges, n_edges, dendrogram.parents, weights, paths, draft)
    return paths.marks, draft


@kernel
def _link_up(
    edge: int, dendrogram: Dendrogram, min_size: int, paths: _Paths, is_top: Array
) -> None:
    """An item writes an edge's links. A large edge tops a draft if its sibling is large too."""
    parent, size = dendrogram.parents[edge], dendrogram.sizes[edge]
    paths.marks[edge], paths.stems[edge], is_top[edge] = -1, -1, 0
    if size < min_size:
        paths.marks[edge] = parent
    elif parent == NO_EDGE or dendrogram.sizes[parent] - size >= min_size:
        is_top[edge] = 1
    else:
        paths.stems[edge], paths.goes_on[parent] = parent, 1


@kernel
def _number_top(number: int, tops: Array, n_drafts: int, stems: Array) -> None:
    """An item writes one draft's number at its top."""
    stems[tops[n_drafts - 1 - number]] = ~number


@kernel
def _follow_links(
    step: int, n_edges: int, parents: Array, weights: Array, paths: _Paths, draft: _Draft
) -> None:
    """An item writes an edge's mark, and what it knows of its draft.

    Higher edges go first, so that most paths are short by the time that they are followed.
    """
    edge, marks, stems = n_edges - 1 - step, paths.marks, paths.stems
    if marks[edge] >= 0:
        marks[edge] = find_root(marks, edge)
        return
    top = find_root(stems, edge)
    marks[edge] = mark = stems[top]
    if top != edge:
        stems[edge] = top
    else:
        draft.parents[~mark] = ~stems[find_root(stems, parents[edge])] if step else -1
    if not paths.goes_on[edge]:
        draft.deaths[~mark] = weights[edge]


@kernel
def _dissolve_ties(
    _: int,
    draft: _Draft,
    n_drafts: int,
    lasting: Array,
    n_children: Array,
    clusters: Array,
    parents: Array,
    births: Array,
    deaths: Array,
    count: Array,
) -> None:
    """One item writes each draft's cluster, the clusters' parents and spans, and their count.

    A draft that is born and dies at one distance belongs to the `lasting` one above it. If that
    leaves a cluster with one child, there was no split, and the child goes on as the cluster.
    """
    for number in range(1, n_drafts):
        above = lasting[draft.parents[number]]
        if draft.deaths[number] < draft.deaths[above]:
            lasting[number] = number
            n_children[above] += 1
        else:
            lasting[number] = above

    parents[0], births[0], deaths[0] = -1, np.inf, draft.deaths[0]
    n_clusters = 1
    for number in range(1, n_drafts):
        above = lasting[draft.parents[number]]
        clusters[number] = clusters[above]
        if lasting[number] == number:
            if n_children[above] > 1:
                clusters[number] = n_clusters
                parents[n_clusters], births[n_clusters] = clusters[above], draft.deaths[above]
                n_clusters += 1
            deaths[clusters[number]] = draft.deaths[number]
    count[0] = n_clusters


@kernel
def _place_rows(
    row: int,
    firsts: Array,
    weights: Array,
    marks: Array,
    draft: _Draft,
    clusters: Array,
    homes: Array,
    levels: Array,
) -> None:
    """An item writes a row's home and level. A row that leaves at a split leaves the parent."""
    edge = find_root(marks, firsts[row])
    number, level = ~marks[edge], weights[edge]
    parent = max(draft.parents[number], 0)
    homes[row] = clusters[parent if draft.deaths[parent] == level else number]
    levels[row] = level


def _in_standard_order(found: Hierarchy, n_clusters: int) -> Hierarchy:
    """Renumber the clusters, so that the numbers do not depend on which of two tied edges won."""
    n_rows = len(found.homes)
    first_rows = np.full(n_clusters, n_rows, np.int32)
    run_on_host(_count_rows, found, n_rows, n_clusters, first_rows)
    order = np.append(0, 1 + np.lexsort((first_rows[1:], -found.births[1:n_clusters])))
    numbers = np.full(n_clusters + 1, -1, np.int32)  # the last is for the root's parent
    numbers[order] = np.arange(n_clusters)
    one_core().for_each(_renumber, n_rows, numbers, found.homes)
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
