"""The exemplars of the flat clusters, and each row's distance to the nearest of every cluster."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Scalar, device_function
from ..matrices import DeviceMatrix
from ..neighbors import Index
from .condense import Hierarchy, is_leaf
from .selection import NOISE, Selection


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


def measured_distances(
    index: Index[Any], labels: NDArray[np.int32], n_labels: int, data: DeviceMatrix
) -> Array:
    """From each row of `data` to each label's exemplars, which are among the index's rows."""
    device, queries = index.device, index.place(data)
    labels = labels[device.download(index.order)]
    columns = device.upload(labels), device.upload(np.append(0, np.cumsum(labels != NOISE)))
    nearest = device.full((data.shape[0], n_labels), np.inf, index.dtype)
    index.scan(_NearestExemplars(*columns, queries.order, n_labels, nearest), None, queries)
    return index.to_distances(nearest)


def given_distances(labels: NDArray[np.int32], n_labels: int, data: DeviceMatrix) -> NDArray[Any]:
    """The same from precomputed distances. Those that a sparse row lacks are infinite."""
    nearest = np.full((data.shape[0], n_labels), np.inf, data.dtype)
    if data.is_sparse:
        entries = data.host.tocoo()
        used = labels[entries.col] != NOISE
        np.minimum.at(nearest, (entries.row[used], labels[entries.col[used]]), entries.data[used])
    else:
        for label, columns in enumerate(rows_by_label(labels, n_labels)):
            nearest[:, label] = data.host[:, columns].min(axis=1)
    return nearest
