"""The order in which a spanning tree's edges merge its rows: all that condensing needs of it.

A CPU takes the edges one by one. A GPU contracts the tree level by level instead (Sao, Prokopenko
and Lebrun-Grandié, 2024). At each level every *group* of rows joins along its first edge, as in
Borůvka's rounds. The edges inside a group that come before its first edge out form one chain of the
dendrogram, which hangs from that edge. The others wait for a larger group.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ..backend import Array, Device, Scalar, atomic_add, device_function, kernel, prefetch
from ..graph.components import find_root
from .forest import lower
from .host import run_on_host
from .linkage import SpanningTree

NO_EDGE = 2**31 - 1

# Edges ahead whose rows are fetched: enough to hide a read from memory, few enough to stay cached.
_LOOKAHEAD = 16


class Dendrogram(NamedTuple):
    """A binary tree whose inner nodes are the spanning tree's edges. The last is the root."""

    firsts: Array  # for each row, the first edge that merges it
    parents: Array  # for each edge, the next that merges its rows; NO_EDGE for the root
    sizes: Array  # for each edge, the rows under it


def build_dendrogram(device: Device, tree: SpanningTree) -> Dendrogram:
    """The dendrogram on the device, by the way that suits it."""
    if device.is_wide:
        return by_contraction(device, tree)
    return Dendrogram(*map(device.upload, by_sweep(tree)))


def single_linkage(tree: SpanningTree) -> Array:
    """The merges in SciPy's format. Edges of equal weight are consecutive merges at one height."""
    dendrogram = by_sweep(tree)
    children = np.argsort(np.append(dendrogram.firsts, dendrogram.parents[:-1]), kind="stable")
    return np.column_stack([children.reshape(-1, 2), tree.weights, dendrogram.sizes])


def by_sweep(tree: SpanningTree) -> Dendrogram:
    """The dendrogram on the host, by a union-find on one core."""
    n_edges = len(tree.weights)
    found = Dendrogram(*(np.empty(size, np.int32) for size in (n_edges + 1, n_edges, n_edges)))
    run_on_host(_merge_in_order, tree, n_edges, np.full(n_edges + 1, -1, np.int32), found)
    found.parents[-1] = NO_EDGE
    return found


@device_function
def _hang(found: Dendrogram, links: Array, root: int, edge: int) -> int:
    """Put a set of rows under an edge, and give its size."""
    last = -2 - links[root]
    if last < 0:
        found.firsts[root] = edge
        return 1
    found.parents[last] = edge
    return int(found.sizes[last])


@kernel
def _merge_in_order(
    _: int, tree: SpanningTree, n_edges: int, links: Array, found: Dendrogram
) -> None:
    """One item writes every merge. A root's link is -1 for a lone row, or -2 - its last edge."""
    for edge in range(n_edges):
        ahead = min(edge + _LOOKAHEAD, n_edges - 1)
        prefetch(links, tree.sources[ahead])
        prefetch(links, tree.targets[ahead])
        one, other = find_root(links, tree.sources[edge]), find_root(links, tree.targets[edge])
        size, other_size = _hang(found, links, one, edge), _hang(found, links, other, edge)
        found.sizes[edge] = size + other_size
        large = one if size >= other_size else other
        links[one + other - large], links[large] = large, -2 - edge


class _Contraction(NamedTuple):
    """Groups are rows at first. Later ones are numbered `n_rows` + the first edge inside them."""

    n_rows: int
    ends: Array  # for each edge, its two groups at this level; equal once it is inside one
    links: Array  # for each edge, union-find to the first edge of the group that it forms
    chains: Array  # for each edge, the first edge of its chain, or -1 while it waits
    hanging: Array  # for each edge, the rows under it that are not under its chain's earlier edges
    exits: Array  # for each group, its first edge out
    totals: Array  # for each group, the rows under its chain
    is_waiting: Array


def by_contraction(device: Device, tree: SpanningTree) -> Dendrogram:
    """The dendrogram on the device, in two passes over the edges for each level of groups."""
    n_edges = len(tree.weights)
    n_rows = n_edges + 1
    state = _Contraction(
        n_rows,
        ends=device.empty(2 * n_edges, np.int64),
        links=device.full(n_edges, -1, np.int32),
        chains=device.full(n_edges, -1, np.int32),
        hanging=device.zeros(n_edges, np.int32),
        exits=device.full(n_rows + n_edges, NO_EDGE, np.int32),
        totals=device.zeros(n_rows + n_edges, np.int32),
        is_waiting=device.zeros(1, np.int32),
    )
    state.totals[:n_rows] = 1
    device.for_each(
        _begin, n_edges, device.upload(tree.sources), device.upload(tree.targets), state
    )
    for level in itertools.count(1):
        device.for_each(_link_or_settle, n_edges, state, level)
        if device.download(state.is_waiting)[0] != level:
            break
        device.for_each(_move_up, n_edges, state)

    order = device.argsort(state.chains)
    running = device.offsets(state.hanging[order]), device.offsets(state.totals[n_rows:])
    found = Dendrogram(state.exits[:n_rows].copy(), state.links, state.hanging)
    device.for_each(_read_chains, n_edges, state, order, *running, found)
    return found


@device_function
def _set_ends(state: _Contraction, edge: int, one: Scalar, other: Scalar) -> None:
    state.ends[2 * edge], state.ends[2 * edge + 1] = one, other
    if one != other:
        lower(state.exits, one, np.int32(edge))
        lower(state.exits, other, np.int32(edge))


@kernel
def _begin(edge: int, sources: Array, targets: Array, state: _Contraction) -> None:
    """An item writes its edge's ends, and bids to be their first edge out."""
    _set_ends(state, edge, np.int64(sources[edge]), np.int64(targets[edge]))


@kernel
def _link_or_settle(edge: int, state: _Contraction, level: int) -> None:
    """An item joins its edge to its group's chain if it can, or links it if it forms a group."""
    if state.chains[edge] >= 0:
        return
    one, other = state.ends[2 * edge], state.ends[2 * edge + 1]
    exits = state.exits[one], state.exits[other]
    if one == other and edge < exits[0]:
        state.chains[edge] = one - state.n_rows
        atomic_add(state.totals, one, state.hanging[edge])
        return
    if max(exits[0], exits[1]) == edge and exits[0] != exits[1]:
        state.links[edge] = min(exits[0], exits[1])
    if state.is_waiting[0] != level:
        state.is_waiting[0] = level


@device_function
def _next_group(state: _Contraction, edge: int, group: int) -> int:
    """The group that takes this one in. If it does so by `edge`, its chain hangs from there."""
    if state.exits[group] == edge:
        state.hanging[edge] += state.totals[group]
    return state.n_rows + find_root(state.links, state.exits[group])


@kernel
def _move_up(edge: int, state: _Contraction) -> None:
    """An item writes its edge's ends at the next level, and bids to be their first edge out."""
    if state.chains[edge] < 0:
        one = _next_group(state, edge, state.ends[2 * edge])
        _set_ends(state, edge, one, _next_group(state, edge, state.ends[2 * edge + 1]))


@kernel
def _read_chains(
    place: int, state: _Contraction, order: Array, running: Array, bases: Array, found: Dendrogram
) -> None:
    """An item writes the parent and the size of one edge, which are in `order` by chain."""
    edge, after = order[place], order[min(place + 1, state.n_rows - 2)]
    chain = state.chains[edge]
    goes_on = after != edge and state.chains[after] == chain
    found.parents[edge] = after if goes_on else state.exits[state.n_rows + chain]
    found.sizes[edge] = running[place + 1] - bases[chain]
