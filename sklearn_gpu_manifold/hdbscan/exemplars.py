"""The exemplars of the flat clusters, and each row's distance to the nearest of every cluster."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Item,
    Scalar,
    advance,
    as_element,
    bits_float,
    device_function,
    float_bits,
    group_id,
    group_share,
    kernel,
    private_array,
)
from ..distance.rows import DenseRows
from ..distance.space import Conversion, Space
from ..matrices import DeviceMatrix, HostMatrix, upload_matrix
from ..neighbors import Index
from .condense import Hierarchy, is_leaf
from .selection import NOISE, Selection

_BLOCK = 32  # distances in flight: more fill the vectors, and pad small clusters further
_GROUP_ROWS = 64  # rows that read a label's exemplars while those are in the nearest cache


def exemplar_labels(hierarchy: Hierarchy, selection: Selection) -> NDArray[np.int32]:
    """The label of each row that lasts longest in a leaf of a flat cluster; NOISE for the rest."""
    last_levels = np.where(is_leaf(hierarchy), hierarchy.deaths, -1)
    is_exemplar = hierarchy.levels == last_levels[hierarchy.homes]
    return np.where(is_exemplar, selection.labels[hierarchy.homes], np.int32(NOISE))


def rows_by_label(labels: NDArray[np.int32], n_labels: int) -> list[NDArray[np.intp]]:
    """The rows that have each label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(n_labels)))[1:]


class _NearestExemplars(NamedTuple):
    """A consumer that keeps, for each row and label, the least distance to an exemplar."""

    labels: Array  # for each column
    counts: Array  # the exemplars before each column
    rows: Array  # for each position that asks, its row of the result
    n_labels: int
    nearest: Array

    @device_function
    def limit(self, row: int) -> Scalar:
        return np.float32(np.inf)

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        return self.counts[start] < self.counts[stop]

    @device_function
    def offer(self, row: int, column: int, reduced: Scalar) -> None:
        place = self.rows[row] * self.n_labels + self.labels[column]
        self.nearest[place] = min(self.nearest[place], reduced)


class IndexedExemplars:
    """For sparse rows and metrics of the host: a scan of the fitted rows that skips the others."""

    def __init__(self, index: Index[Any], labels: NDArray[np.int32], n_labels: int) -> None:
        self._index, self._n_labels = index, n_labels
        labels = labels[index.device.download(index.order)]
        self._labels = index.device.upload(labels)
        self._counts = index.device.upload(np.append(0, np.cumsum(labels != NOISE)))

    def distances(self, data: DeviceMatrix) -> Array:
        """From each row to each label's nearest exemplar."""
        index, n_labels = self._index, self._n_labels
        queries = index.place(data)
        nearest = index.device.full((data.shape[0], n_labels), np.inf, index.dtype)
        consumer = _NearestExemplars(self._labels, self._counts, queries.order, n_labels, nearest)
        index.scan(consumer, None, queries)
        return index.to_distances(nearest)


class GivenExemplars(NamedTuple):
    """For precomputed distances."""

    device: Device
    labels: NDArray[np.int32]
    n_labels: int

    def distances(self, data: DeviceMatrix) -> Array:
        """From each row to each label's nearest exemplar: infinite if a sparse row stores none."""
        nearest = np.full((data.shape[0], self.n_labels), np.inf, data.dtype)
        if data.is_sparse:
            entries = data.host.tocoo()
            labels = self.labels[entries.col]
            used = labels != NOISE
            np.minimum.at(nearest, (entries.row[used], labels[used]), entries.data[used])
        else:
            for label, columns in enumerate(rows_by_label(self.labels, self.n_labels)):
                nearest[:, label] = data.host[:, columns].min(axis=1)
        return self.device.upload(nearest)


class DenseExemplars:
    """For dense rows: a CSR of blocks by label, in which a feature's values are contiguous."""

    def __init__(
        self, space: Space, rows: HostMatrix, labels: NDArray[np.int32], n_labels: int
    ) -> None:
        self._space, device = space, space.device
        # A label's last block is filled with repeats, which cannot change a minimum.
        groups = [
            np.resize(g, -(-len(g) // _BLOCK) * _BLOCK) for g in rows_by_label(labels, n_labels)
        ]
        self._starts = device.upload(np.cumsum([0, *map(len, groups)]) // _BLOCK)
        values = device.download(space.dense(upload_matrix(device, rows[np.concatenate(groups)])))
        self._blocks = device.upload(values.reshape(-1, _BLOCK, values.shape[1]).transpose(0, 2, 1))

    def distances(self, data: DeviceMatrix) -> Array:
        """From each row to each label's nearest exemplar."""
        space, n_rows, n_labels = self._space, data.shape[0], self._starts.size - 1
        rows = DenseRows(space.dense(data), self._blocks.shape[1], space.measure)
        nearest = space.device.empty((n_rows, n_labels), space.dtype)
        space.device.for_each_group(
            _nearest_of_label,
            -(-n_rows // _GROUP_ROWS) * n_labels,
            *(rows, n_rows, self._blocks, self._starts, n_labels, space.conversion, nearest),
            lanes=_GROUP_ROWS,
        )
        return nearest


@device_function
def _least_reduced(rows: DenseRows, row: int, blocks: Array, start: int, stop: int) -> Scalar:
    """The least reduced distance from a row to the exemplars of some blocks."""
    totals, extras = private_array(_BLOCK, blocks), private_array(_BLOCK, blocks)
    n_features, measure = rows.n_features, rows.measure
    least = float_bits(as_element(blocks, np.float32(np.inf)))  # a minimum of integers vectorises
    for block in range(start, stop):
        for slot in range(_BLOCK):
            totals[slot] = extras[slot] = as_element(blocks, 0)
        for feature in range(n_features):
            value = rows.values[row * n_features + feature]
            others = advance(blocks, (block * n_features + feature) * _BLOCK)
            for slot in range(_BLOCK):
                totals[slot], extras[slot] = measure.fold(
                    totals[slot], extras[slot], value, others[slot]
                )
        for slot in range(_BLOCK):
            least = min(
                least, float_bits(abs(measure.finish_fold(totals[slot], extras[slot], n_features)))
            )
    return bits_float(least)


@kernel
def _nearest_of_label(
    item: Item,
    rows: DenseRows,
    n_rows: int,
    blocks: Array,
    starts: Array,
    n_labels: int,
    conversion: Conversion,
    nearest: Array,
) -> None:
    """A group owns some rows and one label, and writes their distances to its nearest exemplar."""
    first, label = group_id(item) // n_labels * _GROUP_ROWS, group_id(item) % n_labels
    for row in group_share(item, first, min(first + _GROUP_ROWS, n_rows)):
        reduced = _least_reduced(rows, row, blocks, starts[label], starts[label + 1])
        nearest[row * n_labels + label] = conversion.to_distance(reduced)
