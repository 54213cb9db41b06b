"""Connected components, by a union-find that all edges update at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import Array, Device, Scalar, Team, atomic_max, device_function, kernel, team_share
from ..matrices import Csr


class Components(NamedTuple):
    """A partition of a graph's vertices."""

    labels: Array  # int32; components are numbered in the order of their first vertices
    n_components: int


def connected_components(device: Device, graph: Csr) -> Components:
    """The components of a square matrix. Every stored entry is an edge, in both directions."""
    size = graph.n_rows
    links, is_root = device.full(size, -1, np.int32), device.empty(size, np.int32)
    labels = device.empty(size, np.int32)
    device.for_each_team(_unite_edges, size, graph.indptr, graph.indices, size - 1, links, width=4)
    device.for_each(_find_roots, size, size - 1, links, labels, is_root)
    numbers = device.offsets(is_root)
    device.for_each(_number_roots, size, numbers, labels)
    return Components(labels, int(numbers[size]))


@device_function
def find_root(links: Array, node: Scalar) -> Scalar:
    """The root above `node` in a union-find whose roots have negative links. It halves the path.

    Items may do so at once: whatever link one reads, however stale, is still an ancestor.
    """
    root, above = np.int64(node), links[node]
    while above >= 0:
        beyond = links[above]
        if beyond < 0:
            return np.int64(above)
        links[root] = beyond
        root, above = np.int64(beyond), links[beyond]
    return root


@kernel
def _unite_edges(
    team: Team, row: int, indptr: Array, indices: Array, last: int, links: Array
) -> None:
    """A team owns a row's edges. Links point up and vertices count down, so a root is the first."""
    for entry in team_share(team, indptr[row], indptr[row + 1]):
        one, other = find_root(links, last - row), find_root(links, last - indices[entry])
        while one != other:
            low, high = min(one, other), max(one, other)
            displaced = atomic_max(links, low, np.int32(high))
            if displaced < 0:
                break
            # Another lane linked `low` first, so its parent is left to be joined.
            one, other = find_root(links, displaced), find_root(links, high)


@kernel
def _find_roots(vertex: int, last: int, links: Array, roots: Array, is_root: Array) -> None:
    """An item owns a vertex."""
    root = last - find_root(links, last - vertex)
    roots[vertex] = root
    is_root[vertex] = np.int32(root == vertex)


@kernel
def _number_roots(vertex: int, numbers: Array, labels: Array) -> None:
    """An item owns a vertex, and replaces its root by that root's rank."""
    labels[vertex] = numbers[labels[vertex]]
