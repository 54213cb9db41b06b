"""Borůvka's merge step: every component takes its cheapest edge, and those that touch become one.

A component is named by one of its rows. The edge that it takes is stored under that name, which is
then never used again, so no two items contend for a place in the list of edges.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Scalar,
    as_element,
    atomic_add,
    atomic_max,
    atomic_min,
    bits_float,
    device_function,
    float_bits,
    kernel,
    scramble,
)
from ..graph.components import find_root

NO_ROW = 2**31 - 1
LARGEST_SIZE, IDLE_COMPONENT, HAS_GROWN = range(3)


class Forest(NamedTuple):
    """The edges so far. Weights that meet in atomics are held as their bits, which keep order."""

    components: Array  # for each row
    weights: Array  # for each row, of the cheapest edge that it knows out of its component
    partners: Array  # for each row, the other end of that edge
    floors: Array  # for each row: no edge out of its component that its list lacks is cheaper
    sizes: Array  # from here on, for each component
    links: Array  # the component that it has joined, or -1
    cheapest: Array  # the bits of its least weight in this round
    sources: Array  # its first row with that weight, or NO_ROW
    targets: Array  # once it has joined another, the other end of the edge
    status: Array  # at LARGEST_SIZE, IDLE_COMPONENT and HAS_GROWN


def infinite_bits(device: Device, size: int, dtype: np.dtype[Any]) -> Array:
    """An integer array that holds the bits of infinity in `dtype`."""
    bits = np.array(np.inf, dtype).view(f"int{8 * dtype.itemsize}")
    return device.full(size, int(bits), bits.dtype)


def single_rows(device: Device, floors: Array) -> Forest:
    """The forest with no edges."""
    n_rows, dtype = floors.size, floors.dtype
    numbers = partial(device.empty, n_rows, np.int32)
    forest = Forest(
        components=numbers(),
        weights=device.empty(n_rows, dtype),
        partners=numbers(),
        floors=floors,
        sizes=numbers(),
        links=numbers(),
        cheapest=device.empty(n_rows, f"int{8 * dtype.itemsize}"),
        sources=numbers(),
        targets=numbers(),
        status=device.empty(3, np.int32),
    )
    device.for_each(_plant, n_rows, forest)
    return forest


def merging_step(device: Device, forest: Forest) -> Callable[[], bool]:
    """A step that joins each component by its cheapest edge, and says if another can do more."""
    n_rows = forest.components.size

    def launches(recorder: Device) -> None:
        for phase in (_find_cheapest, _find_source, _hook, _rename):
            recorder.for_each(phase, n_rows, forest)

    replay = device.record_launches(launches)

    def merge() -> bool:
        replay()
        status = device.download(forest.status)
        return bool(status[HAS_GROWN] and status[LARGEST_SIZE] < n_rows)

    return merge


def sorted_edges(device: Device, forest: Forest, names: Array) -> tuple[Array, Array, Array]:
    """Sources, targets and weights, by ascending weight, with each row given by its `names`.

    Components that no edge connects are joined at an infinite weight.
    """
    n_edges = forest.components.size - 1
    ends = device.empty(n_edges, np.int32), device.empty(n_edges, np.int32)
    edges = *ends, device.empty(n_edges, forest.weights.dtype)
    order = device.argsort(forest.cheapest)
    device.for_each(_gather_edge, n_edges, forest, order, n_edges, names, *edges)
    return edges


@device_function
def lower(array: Array, index: int, value: Scalar) -> None:
    """`atomic_min`, spared where it would change nothing: a component's rows share one element."""
    if value < array[index]:
        atomic_min(array, index, value)


@kernel
def _plant(row: int, forest: Forest) -> None:
    """An item makes its row a component."""
    forest.components[row], forest.sizes[row], forest.links[row] = row, 1, -1
    forest.weights[row], forest.partners[row] = np.float32(np.inf), row
    _clear_choice(forest, row)
    if row == 0:
        status = forest.status
        status[LARGEST_SIZE], status[IDLE_COMPONENT], status[HAS_GROWN] = 1, NO_ROW, 0


@device_function
def _clear_choice(forest: Forest, component: int) -> None:
    forest.cheapest[component] = float_bits(as_element(forest.weights, np.float32(np.inf)))
    forest.sources[component] = NO_ROW


@kernel
def _find_cheapest(row: int, forest: Forest) -> None:
    """An item lowers its component's least weight to its row's."""
    lower(forest.cheapest, forest.components[row], float_bits(forest.weights[row]))
    if row == 0:
        forest.status[HAS_GROWN] = 0


@kernel
def _find_source(row: int, forest: Forest) -> None:
    """An item raises its row's floor, and bids for its component if it has the least weight."""
    component = forest.components[row]
    if component != forest.status[IDLE_COMPONENT]:
        cheapest = bits_float(forest.cheapest[component])
        forest.floors[row] = max(forest.floors[row], cheapest)
        if forest.weights[row] == cheapest and cheapest < np.float32(np.inf):
            lower(forest.sources, component, row)


@device_function
def _successor(forest: Forest, component: Scalar) -> Scalar:
    """The component that this one's edge leads to, or itself if it has none."""
    source = forest.sources[component]
    return np.int32(component) if source == NO_ROW else forest.components[forest.partners[source]]


@device_function
def _leads_its_cycle(forest: Forest, component: int) -> bool:
    """Whether the edges lead back to `component`, through none that ranks before it.

    Equal weights can close a cycle of any length, and one edge of each must go. Ranks are hashed,
    so most walks end within a few steps. A moving mark (Brent) ends one that enters another cycle.
    """
    rank, mark = scramble(component), np.int32(component)
    walker, steps = _successor(forest, component), 1
    while walker != mark and scramble(walker) > rank:
        if steps & (steps - 1) == 0:
            mark = walker
        walker = _successor(forest, walker)
        steps += 1
    return walker == component


@kernel
def _hook(row: int, forest: Forest) -> None:
    """An item owns the component named by its row, if any, and links it along its edge."""
    if forest.components[row] == row and not _leads_its_cycle(forest, row):
        forest.targets[row] = forest.partners[forest.sources[row]]
        forest.links[row] = _successor(forest, row)
        if forest.status[HAS_GROWN] == 0:
            forest.status[HAS_GROWN] = 1


@kernel
def _rename(row: int, forest: Forest) -> None:
    """An item writes its row's new component. One that named a component hands on its size."""
    before = forest.components[row]
    root = find_root(forest.links, before)
    forest.components[row] = root
    if root == row:
        _clear_choice(forest, row)
    elif before == row:
        size = atomic_add(forest.sizes, root, forest.sizes[row]) + forest.sizes[row]
        if size > forest.status[LARGEST_SIZE]:
            atomic_max(forest.status, LARGEST_SIZE, size)
    if row == 0:
        forest.status[IDLE_COMPONENT] = NO_ROW


@kernel
def _gather_edge(
    edge: int,
    forest: Forest,
    order: Array,
    n_edges: int,
    names: Array,
    sources: Array,
    targets: Array,
    weights: Array,
) -> None:
    """An item writes one edge. Components that joined no other are last in `order`."""
    component = order[edge]
    has_edge = forest.links[component] >= 0
    sources[edge] = names[forest.sources[component] if has_edge else component]
    targets[edge] = names[forest.targets[component] if has_edge else order[n_edges]]
    weights[edge] = bits_float(forest.cheapest[component])
