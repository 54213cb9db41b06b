"""The exact minimum spanning tree of mutual reachability, by Borůvka's rounds on the device.

In a round, each row first takes the cheapest edge that its neighbour list offers. Only rows that
could still beat their component's best then ask the index. Weights are in the index's reduced
distances, and rows are its positions, until the tree is read out.

Which rows ask, and how far they look, depends on timing. The tree does not: a bound that rests on
timing never hides an edge that ties with it.

An edge found from its other end, or in an earlier round, is a bound only if it will be found again
with the same bits. Distances from the host's functions do not promise that.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Scalar,
    as_element,
    bits_float,
    device_function,
    float_bits,
    kernel,
)
from ..distance.space import Conversion
from ..matrices import Csr, DeviceMatrix
from ..neighbors import Index
from ..neighbors.pairwise import PairwiseIndex
from .forest import (
    IDLE_COMPONENT,
    LARGEST_SIZE,
    Forest,
    infinite_bits,
    lower,
    merging_step,
    single_rows,
    sorted_edges,
)
from .linkage import SpanningTree
from .lists import Lists, neighbor_lists, unread_lists


class _Search(NamedTuple):
    """Each row's hunt for an edge out of its component. It is the consumer of the index's scan."""

    forest: Forest
    cores: Array
    ceilings: Array  # for each component, the bits of the weight from which on edges are of no use
    runs: Array  # for each row, how often the component changes before it
    repeatable: bool  # whether a pair's distance has the same bits every time, from either end

    @device_function
    def limit(self, row: int) -> Scalar:
        """The weight to beat, or 0 if the row cannot."""
        ceiling = bits_float(self.ceilings[self.forest.components[row]])
        bound = min(self.forest.weights[row], ceiling)
        return bound if self.forest.floors[row] < bound else as_element(self.cores, 0)

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        """Whether any of these columns is in another component."""
        components = self.forest.components
        return components[start] != components[row] or self.runs[start] != self.runs[stop - 1]

    @device_function
    def offer(self, row: int, column: int, reduced: Scalar) -> None:
        """Keep the edge if it is the row's best, and tell the components of it."""
        forest = self.forest
        weight = max(reduced, max(self.cores[row], self.cores[column]))
        if weight < forest.weights[row] and forest.components[column] != forest.components[row]:
            forest.weights[row], forest.partners[row] = weight, column
            lower(self.ceilings, forest.components[row], float_bits(weight) + 1)
            if self.repeatable:
                lower(self.ceilings, forest.components[column], float_bits(weight) + 1)


def tree_of_index(
    index: Index[Any], data: DeviceMatrix, min_samples: int, alpha: float
) -> SpanningTree:
    """The tree over all pairs of rows, at `max(distance / alpha, either core distance)`."""
    device = index.device
    lists, cores, reaches = neighbor_lists(index, data, min_samples, alpha)
    forest = single_rows(device, floors=reaches)
    _grow(device, forest, lists, cores if alpha == 1 else _stretched(index, cores, alpha), index)
    del lists  # or they would be held beside the sorted edges
    core_distances = device.empty(cores.size, data.dtype)  # an index may measure more finely
    device.for_each(_restore_core, cores.size, cores, index.conversion, index.order, core_distances)
    sources, targets, reduced = sorted_edges(device, forest, index.order)
    lengths = device.contiguous(index.to_distances(reduced), data.dtype)
    tree = _on_host(device, sources, targets, lengths, core_distances)
    if alpha == 1:
        return tree
    floors = np.maximum(tree.core_distances[tree.sources], tree.core_distances[tree.targets])
    weights = np.maximum((tree.weights / alpha).astype(data.dtype), floors)
    return tree._replace(weights=np.maximum.accumulate(weights))  # rounding must not reorder


def _stretched(index: Index[Any], cores: Array, alpha: float) -> Array:
    """Reduced distances `alpha` times as long, which stay in order past a metric's diameter."""
    device = index.device
    wanted = index.to_distances(cores) * cores.dtype.type(alpha)
    reduced = index.to_reduced(wanted)
    wanted, reached, reduced = map(device.download, (wanted, index.to_distances(reduced), reduced))
    is_past = reached < wanted * (1 - np.sqrt(np.finfo(cores.dtype).eps))
    return device.upload(np.where(is_past, reduced + wanted, reduced))


def tree_of_graph(device: Device, graph: Csr, cores: Array) -> SpanningTree:
    """The tree over the entries of a symmetric graph, at `max(entry, either core distance)`."""
    forest = single_rows(device, floors=cores.copy())
    _grow(device, forest, unread_lists(device, graph), cores, index=None)
    return _on_host(device, *sorted_edges(device, forest, device.arange(cores.size)), cores)


def cheapest_edges_out(
    index: Index[Any], groups: NDArray[Any], cores: NDArray[Any]
) -> NDArray[Any]:
    """The reduced weight of the cheapest edge from each group of positions to any other."""
    device, n_groups = index.device, groups.max() + 1
    on_device = device.upload(cores)
    forest = single_rows(device, on_device)._replace(
        components=device.upload(groups.astype(np.int32))
    )
    ceilings = infinite_bits(device, n_groups, cores.dtype)
    runs = device.upload(np.append(0, np.cumsum(groups[1:] != groups[:-1])))
    askers = device.upload(np.flatnonzero(np.isfinite(cores)).astype(np.int32))
    index.scan(_Search(forest, on_device, ceilings, runs, _is_repeatable(index)), askers)
    bits = device.download(ceilings)  # each is one above its least weight, if it has one
    return (bits - np.isfinite(bits.view(cores.dtype))).view(cores.dtype)


def _is_repeatable(index: Index[Any] | None) -> bool:
    return not isinstance(index, PairwiseIndex)


def _on_host(device: Device, *arrays: Array) -> SpanningTree:
    sources, targets, weights, cores = map(device.download, arrays)
    return SpanningTree(sources, targets, np.asarray(weights, float), np.asarray(cores, float))


def _grow(
    device: Device, forest: Forest, lists: Lists, cores: Array, index: Index[Any] | None
) -> None:
    """Run rounds until one component is left, or no finite edge joins two."""
    n_rows = cores.size
    asks, changes = device.empty(n_rows, np.uint8), device.empty(n_rows, np.uint8)
    repeatable, ceilings = _is_repeatable(index), device.empty(n_rows, forest.cheapest.dtype)

    def launches(recorder: Device) -> None:
        recorder.for_each(_read_list, n_rows, forest, lists, cores, repeatable, ceilings)
        if index is not None:
            recorder.for_each(_mark_askers, n_rows, forest, ceilings, n_rows, asks, changes)

    read_lists, merge = device.record_launches(launches), merging_step(device, forest)
    while True:
        ceilings[:] = forest.cheapest  # which is infinite for every component between rounds
        read_lists()
        if index is not None and (askers := device.flatnonzero(asks)).size:
            runs = device.offsets(changes)
            index.scan(_Search(forest, cores, ceilings, runs, repeatable), askers)
            del runs, askers  # or two rounds' would be held at once
        if not merge():
            return


@kernel
def _restore_core(
    position: int, cores: Array, conversion: Conversion, rows: Array, by_row: Array
) -> None:
    """An item writes one position's core distance, as its row's and in the metric's terms."""
    by_row[rows[position]] = as_element(by_row, conversion.to_distance(cores[position]))


@kernel
def _read_list(
    row: int, forest: Forest, lists: Lists, cores: Array, repeatable: bool, ceilings: Array
) -> None:
    """An item writes its row's best listed edge, and lowers its component's ceiling to it.

    The largest component is named idle: the others' edges reach it, so it need not search.
    """
    components, component = forest.components, forest.components[row]
    if repeatable and components[forest.partners[row]] != component:  # last round's still leads out
        lower(ceilings, component, float_bits(forest.weights[row]) + 1)
    entry = lists.cheapest_entry(row, components, cores)
    if entry >= 0:
        weight = lists.listed_weight(row, entry, cores)
        forest.weights[row], forest.partners[row] = weight, lists.edges.indices[entry]
        lower(ceilings, component, float_bits(weight))
    else:
        forest.weights[row], forest.partners[row] = np.float32(np.inf), row
    forest.floors[row] = max(forest.floors[row], cores[row])
    if component == row and forest.sizes[row] == forest.status[LARGEST_SIZE]:
        lower(forest.status, IDLE_COMPONENT, row)


@kernel
def _mark_askers(
    row: int, forest: Forest, ceilings: Array, n_rows: int, asks: Array, changes: Array
) -> None:
    """An item writes whether its row must scan, and whether the next is in another component."""
    component = forest.components[row]
    is_idle = component == forest.status[IDLE_COMPONENT]
    asks[row] = not is_idle and forest.floors[row] < bits_float(ceilings[component])
    changes[row] = component != forest.components[min(row + 1, n_rows - 1)]
