"""Density-based clustering validation (Moulavi et al., 2014), in memory linear in the rows.

Three kinds of scan of one index: core distances within each cluster, Borůvka's rounds for each
cluster's spanning tree, and the cheapest edge between the inner rows of different clusters.

Most edges weigh a core distance, so a cluster has many minimum trees, and their leaves differ.
Among equal weights the edge between the first rows is taken, which gives the tree that Prim's
algorithm finds in the `hdbscan` package.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Scalar, as_element, bits_float, device_function, float_bits, kernel
from ..distance.space import Conversion
from ..neighbors import Index
from .boruvka import cheapest_edges_out
from .forest import NO_ROW, Forest, infinite_bits, lower, merging_step, single_rows
from .members import Members, upload_members


class _Densities(NamedTuple):
    """A consumer that sums `(nearest / distance) ** dimension` over a row's cluster.

    Taken relative to the nearest row so far, no power overflows. Copies of the row add nothing.
    """

    members: Members
    conversion: Conversion
    dimension: int
    horizon: Scalar  # rows this many times as far as the nearest add less than rounding, together
    nearest: Array
    limits: Array
    sums: Array

    @device_function
    def limit(self, row: int) -> Scalar:
        return self.limits[row]

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        return self.members.share_cluster(row, start, stop)

    @device_function
    def offer(self, row: int, column: int, reduced: Scalar) -> None:
        distance, nearest = self.conversion.to_distance(reduced), self.nearest[row]
        if column == row or not 0 < distance < np.float32(np.inf):
            return
        if distance >= nearest:
            self.sums[row] += _power(nearest / distance, self.dimension)
        else:
            self.sums[row] *= _power(distance / nearest, self.dimension)
            self.sums[row] += np.float32(1)
            self.nearest[row] = distance
            margin = np.float32(1.01)  # since a bounded metric's distances stop at its diameter
            self.limits[row] = self.conversion.to_reduced(distance * self.horizon) * margin


@device_function
def _power(base: Scalar, exponent: int) -> Scalar:
    """A whole, positive power of a number up to 1. Tiny results are 0, as subnormals are slow."""
    result, square, left = base, base, exponent - 1
    while left:
        if square < np.float32(2.0**-60):
            return square - square
        result *= square if left & 1 else np.float32(1)
        square *= square
        left >>= 1
    return result


class _FirstEdges(NamedTuple):
    """A consumer that finds each row's cheapest edge to another component of its cluster.

    Among equal weights it keeps the edge to the first row.
    """

    forest: Forest
    members: Members
    cores: Array
    rows: Array  # the row at each position
    ceilings: Array  # for each component, the bits of the weight from which on edges are of no use

    @device_function
    def limit(self, row: int) -> Scalar:
        ceiling = bits_float(self.ceilings[self.forest.components[row]])
        return ceiling if self.cores[row] < ceiling else as_element(self.cores, 0)

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        if stop - start > 1:
            return self.members.share_cluster(row, start, stop)
        return (
            self.forest.components[start] != self.forest.components[row]
            and self.members.labels[start] == self.members.labels[row]
            and self.comes_first(row, start, max(self.cores[row], self.cores[start]))
        )

    @device_function
    def offer(self, row: int, column: int, reduced: Scalar) -> None:
        weight = abs(max(reduced, max(self.cores[row], self.cores[column])))  # not -0.0
        if self.comes_first(row, column, weight):
            self.forest.weights[row], self.forest.partners[row] = weight, column
            lower(self.ceilings, self.forest.components[row], float_bits(weight) + 1)

    @device_function
    def comes_first(self, row: int, column: int, weight: Scalar) -> bool:
        """Whether an edge of this weight would go before the row's best so far."""
        best = self.forest.weights[row]
        if weight == best:
            return self.rows[column] < self.rows[self.forest.partners[row]]
        return weight < best


def validity(
    index: Index[Any], labels: NDArray[Any], dimension: int | None
) -> tuple[float, NDArray[np.float64]]:
    """The score of the index's rows, and that of each distinct label that is not negative.

    A cluster of one row counts as noise. Without a `dimension`, every core distance is zero.
    """
    names, sizes = np.unique(labels[labels >= 0], return_counts=True)
    scores, is_cluster = np.zeros(len(names)), sizes > 1
    if is_cluster.sum() > 1:
        labels = labels[index.device.download(index.order)]
        names = names[is_cluster]
        labels = np.where(np.isin(labels, names), np.searchsorted(names, labels), -1)
        scores[is_cluster] = _cluster_scores(index, labels, sizes[is_cluster], dimension)
    return float(scores @ sizes / len(labels)), scores


def _cluster_scores(
    index: Index[Any], labels: NDArray[np.intp], sizes: NDArray[np.intp], dimension: int | None
) -> NDArray[np.float64]:
    """From here on, rows are the index's positions and distances are reduced."""
    device = index.device
    members, clustered = upload_members(device, labels)
    cores = device.zeros(len(labels), index.dtype)
    if dimension:
        cores = _core_distances(index, members, clustered, sizes[labels], dimension)
    forest = _spanning_trees(index, members, cores)
    is_inner, sparseness = _inner_parts(index, forest, labels, len(sizes))

    # Other rows are infinitely far. With the label before them they break no run of one label.
    filled = labels[np.maximum.accumulate(np.arange(len(labels)) * is_inner)].clip(0)
    cores = np.where(is_inner, device.download(cores), np.inf).astype(index.dtype)
    separation = cheapest_edges_out(index, filled, cores)

    both = device.upload(np.stack([separation, sparseness]))
    separation, sparseness = device.download(index.to_distances(both)).astype(float)
    low, high = np.minimum(separation, sparseness), np.maximum(separation, sparseness)
    gap = 1 - np.divide(low, high, out=np.ones(len(sizes)), where=low < high)
    return np.where(separation < sparseness, -gap, gap)


def _core_distances(
    index: Index[Any], members: Members, clustered: Array, sizes: NDArray[np.intp], dimension: int
) -> Array:
    """Each row's power mean, of the order `-dimension`, of its distances within its cluster."""
    device, dtype = index.device, index.dtype
    horizon = dtype.type((sizes.max() / np.finfo(dtype).eps) ** (1 / dimension))
    nearest, limits = (device.full(sizes.size, np.inf, dtype) for _ in range(2))
    sums = device.zeros(sizes.size, np.float64 if device.has_float64 else np.float32)
    consumer = _Densities(members, index.conversion, dimension, horizon, nearest, limits, sums)
    index.scan(consumer, clustered)
    sums, cores = device.download(sums), np.zeros(sizes.size, dtype)
    found = sums > 0
    means = sums[found] / (sizes[found] - 1)
    cores[found] = device.download(nearest)[found] * means ** (-1 / dimension)
    return index.to_reduced(device.upload(cores))


def _spanning_trees(index: Index[Any], members: Members, cores: Array) -> Forest:
    """The minimum spanning tree of mutual reachability of every cluster."""
    device, n_rows = index.device, cores.size
    forest, asks = single_rows(device, cores.copy()), device.empty(n_rows, np.uint8)
    merge = merging_step(device, forest)
    while True:
        ceilings = infinite_bits(device, n_rows, cores.dtype)
        search = _FirstEdges(forest, members, cores, index.order, ceilings)
        device.for_each(_begin_round, n_rows, search, asks)
        index.scan(search, device.flatnonzero(asks))
        for by_low_end in (True, False):
            firsts = device.full(n_rows, NO_ROW, np.int32)
            for is_bid in (True, False):
                device.for_each(_break_tie, n_rows, search, by_low_end, is_bid, firsts)
        if not merge():
            return forest


@kernel
def _begin_round(row: int, search: _FirstEdges, asks: Array) -> None:
    """An item clears its row's edge. More than half a cluster is reached by the rest's edges."""
    forest, starts, label = search.forest, search.members.starts, search.members.labels[row]
    forest.weights[row], forest.partners[row] = np.float32(np.inf), row
    size = forest.sizes[forest.components[row]]
    asks[row] = label >= 0 and 2 * size <= starts[label + 1] - starts[label]


@kernel
def _break_tie(
    row: int, search: _FirstEdges, by_low_end: bool, is_bid: bool, firsts: Array
) -> None:
    """An item bids one end of its row's edge for its component, or drops an edge that has lost."""
    forest, component = search.forest, search.forest.components[row]
    ends = search.rows[row], search.rows[forest.partners[row]]
    end = min(ends[0], ends[1]) if by_low_end else max(ends[0], ends[1])
    if is_bid:
        if float_bits(forest.weights[row]) < search.ceilings[component]:
            lower(firsts, component, end)
    elif end != firsts[component]:
        forest.weights[row] = np.float32(np.inf)


def _inner_parts(
    index: Index[Any], forest: Forest, labels: NDArray[np.intp], n_labels: int
) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    """Which rows are no leaves, and each cluster's longest edge between two of those.

    A pair's first row stands for it, and where there is no such edge the longest of all does.
    """
    download = index.device.download
    has_edge, rows = download(forest.links) >= 0, download(index.order)
    sources, targets = download(forest.sources)[has_edge], download(forest.targets)[has_edge]
    weights, owners = download(forest.cheapest)[has_edge].view(index.dtype), labels[sources]
    is_inner = np.bincount(np.append(sources, targets), minlength=len(labels)) > 1
    is_between = is_inner[sources] & is_inner[targets]
    is_used = is_between | (np.bincount(owners, is_between, n_labels) == 0)[owners]
    sparseness = np.zeros(n_labels, index.dtype)
    np.maximum.at(sparseness, owners[is_used], weights[is_used])

    is_pair = ~is_inner[sources] & ~is_inner[targets]
    is_inner[np.where(rows[sources] < rows[targets], sources, targets)[is_pair]] = True
    return is_inner, sparseness
