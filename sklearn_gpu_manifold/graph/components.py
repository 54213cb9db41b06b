"""Connected components, by a union-find that all edges update at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import Array, Device, Scalar, Team, atomic_min, device_function, kernel, team_share
from ..matrices import Csr


class Components(NamedTuple):
    """A partition of a graph's vertices."""

    labels: Array  # int32; components are numbered in the order of their first vertices
    n_components: int


def connected_components(device: Device, graph: Csr) -> Components:
    """The components of a square matrix. Every stored entry is an edge, in both directions."""
    size = graph.n_rows
    parents, is_root = device.arange(size), device.empty(size, np.int32)
    labels = device.empty(size, np.int32)
    device.for_each_team(_unite_edges, size, graph.indptr, graph.indices, parents, width=4)
    device.for_each(_find_roots, size, parents, labels, is_root)
    numbers = device.offsets(is_root)
    device.for_each(_number_roots, size, numbers, labels)
    return Components(labels, int(numbers[size]))


@device_function
def _root(parents: Array, start: Scalar) -> Scalar:
    """Climb to a root, halving the path. A stale read is harmless: it is still an ancestor."""
    vertex = np.int32(start)
    parent = parents[vertex]
    while parent != vertex:
        grandparent = parents[parent]
        if grandparent != parent:
            parents[vertex] = grandparent
        vertex, parent = parent, grandparent
    return vertex


@kernel
def _unite_edges(team: Team, row: int, indptr: Array, indices: Array, parents: Array) -> None:
    """A team owns a row's edges. Links point to lower vertices, so a root is its set's lowest."""
    for entry in team_share(team, indptr[row], indptr[row + 1]):
        one, other = _root(parents, row), _root(parents, indices[entry])
        while one != other:
            low, high = min(one, other), max(one, other)
            displaced = atomic_min(parents, high, low)
            if displaced == high:
                break
            # Another lane linked `high` first, so its parent is left to be joined.
            one, other = _root(parents, displaced), _root(parents, low)


@kernel
def _find_roots(vertex: int, parents: Array, roots: Array, is_root: Array) -> None:
    """An item owns a vertex."""
    root = _root(parents, vertex)
    roots[vertex] = root
    is_root[vertex] = np.int32(root == vertex)


@kernel
def _number_roots(vertex: int, numbers: Array, labels: Array) -> None:
    """An item owns a vertex, and replaces its root by that root's rank."""
    labels[vertex] = numbers[labels[vertex]]
