"""The exemplars of the flat clusters, and each row's distance to the nearest of every cluster."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Item,
    Local,
    Scalar,
    advance,
    as_element,
    device_function,
    group_id,
    group_share,
    kernel,
)
from ..distance.rows import DenseRows
from ..distance.space import Conversion, Space
from ..matrices import DeviceMatrix, HostMatrix, upload_matrix
from ..neighbors import Index
from .condense import Hierarchy, is_leaf
from .selection import NOISE, Selection

_GROUP_ROWS = 128  # more make longer vector loops; fewer keep their features in the nearest cache


def exemplar_labels(hierarchy: Hierarchy, selection: Selection) -> NDArray[np.int32]:
    """The label of each row that lasts longest in a leaf of a flat cluster; NOISE for the rest."""
    last_levels = np.where(is_leaf(hierarchy), hierarchy.deaths, -1)
    is_exemplar = hierarchy.levels == last_levels[hierarchy.homes]
    return np.where(is_exemplar, selection.labels[hierarchy.homes], np.int32(NOISE))


def without_duplicates(labels: NDArray[np.int32], hierarchy: Hierarchy) -> NDArray[np.int32]:
    """Keep one of a leaf's exemplars if they are at level 0: the rest would repeat its distance."""
    copies = np.flatnonzero(hierarchy.levels == 0)
    firsts = copies[np.unique(hierarchy.homes[copies], return_index=True)[1]]
    fewer = labels.copy()
    fewer[copies] = NOISE
    fewer[firsts] = labels[firsts]
    return fewer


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


class _Fold(NamedTuple):
    """A group's local memory: for each of its rows, a distance in the making and the least yet."""

    totals: Array
    extras: Array
    least: Array


class DenseExemplars:
    """For dense rows: the exemplars in segments by label, with a minimum taken over each."""

    def __init__(
        self, space: Space, rows: HostMatrix, labels: NDArray[np.int32], n_labels: int
    ) -> None:
        device, groups = space.device, rows_by_label(labels, n_labels)
        self._space, self._starts = space, device.upload(np.cumsum([0, *map(len, groups)]))
        values = space.dense(upload_matrix(device, rows[np.concatenate(groups)]))
        self._exemplars = DenseRows(values, values.shape[1], space.measure)

    def distances(self, data: DeviceMatrix) -> Array:
        """From each row to each label's nearest exemplar."""
        space, n_rows, n_labels = self._space, data.shape[0], self._starts.size - 1
        features = space.device.empty((self._exemplars.n_features, n_rows), space.dtype)
        features[:] = space.dense(data).T
        nearest = space.device.empty((n_rows, n_labels), space.dtype)
        space.device.for_each_group(
            _nearest_of_label,
            -(-n_rows // _GROUP_ROWS) * n_labels,
            *(features, n_rows, self._exemplars, self._starts, n_labels, space.conversion),
            *(_Fold._make([Local(space.dtype, _GROUP_ROWS)] * 3), nearest),
            lanes=_GROUP_ROWS,
        )
        return space.device.contiguous(nearest, data.dtype)


@device_function
def _compare(
    item: Item,
    features: Array,
    stride: int,
    count: int,
    exemplars: DenseRows,
    exemplar: int,
    fold: _Fold,
) -> None:
    """Lower the rows' least reduced distances to those to one exemplar."""
    totals, extras, least = fold.totals, fold.extras, fold.least
    measure, n_features = exemplars.measure, exemplars.n_features
    for slot in group_share(item, 0, count):
        totals[slot] = extras[slot] = as_element(totals, 0)
    for feature in range(n_features):
        values = advance(features, feature * stride)
        other = exemplars.values[exemplar * n_features + feature]
        for slot in group_share(item, 0, count):
            totals[slot], extras[slot] = measure.fold(
                totals[slot], extras[slot], values[slot], other
            )
    for slot in group_share(item, 0, count):
        reduced = measure.finish_fold(totals[slot], extras[slot], n_features)
        least[slot] = reduced if reduced < least[slot] else least[slot]


@kernel
def _nearest_of_label(
    item: Item,
    features: Array,
    n_rows: int,
    exemplars: DenseRows,
    starts: Array,
    n_labels: int,
    conversion: Conversion,
    fold: _Fold,
    nearest: Array,
) -> None:
    """A group owns some rows and one label. A lane keeps to its own rows, so needs no barrier."""
    first, label = group_id(item) // n_labels * _GROUP_ROWS, group_id(item) % n_labels
    count = min(_GROUP_ROWS, n_rows - first)
    for slot in group_share(item, 0, count):
        fold.least[slot] = np.float32(np.inf)
    for exemplar in range(starts[label], starts[label + 1]):
        _compare(item, advance(features, first), n_rows, count, exemplars, exemplar, fold)
    for slot in group_share(item, 0, count):
        nearest[(first + slot) * n_labels + label] = conversion.to_distance(fold.least[slot])
