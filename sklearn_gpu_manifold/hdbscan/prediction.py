"""Answers questions about rows from a fitted clustering, on the device, in bounded batches."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device
from ..distance.linear import fitted_parameters
from ..matrices import DeviceMatrix, upload_matrix
from ..mirror import Mirror
from ..neighbors import NeighborSearch
from .condense import Hierarchy
from .exclusions import find_exclusions, mark_exclusions
from .exemplars import (
    DenseExemplars,
    GivenExemplars,
    IndexedExemplars,
    exemplar_labels,
    without_duplicates,
)
from .host import one_core
from .membership import ClusterTree, cluster_tree, memberships
from .placement import Places, n_candidates, place_rows, upload_hierarchy
from .scores import with_finite_densities
from .selection import Selection, label_rows
from .validity import validity

# Rows x (neighbours + clusters) in a batch: it bounds the working memory, to a few hundred MB.
_BATCH_VALUES = 2**24
_ASSUMED_DIMENSION = 2  # of data that is known only by its distances


class Predictor:
    """A fitted clustering on a device.

    `kept` lists the finite fitted rows, and `rows`, `cores` and `hierarchy` hold only those.
    """

    def __init__(
        self,
        device: Device,
        rows: DeviceMatrix,
        kept: NDArray[np.intp],
        cores: NDArray[Any],
        hierarchy: Hierarchy,
        selection: Selection,
        settings: dict[str, Any],
    ) -> None:
        self._device, self._rows, self._kept = device, rows, kept
        self._hierarchy, self._selection = hierarchy, selection
        self._min_samples, self._alpha = settings["min_samples"], settings["alpha"]
        self._metric = settings["metric"], settings["metric_params"]
        self._is_precomputed = settings["metric"] == "precomputed"
        self._dtype, self._n_labels = cores.dtype, len(selection.clusters)
        self._finite = with_finite_densities(hierarchy)
        self._cores = device.upload(cores)
        self._scales = device.upload(self._finite.levels.astype(cores.dtype))
        self._tree = upload_hierarchy(device, hierarchy, cores.dtype)

    @functools.cached_property
    def search(self) -> NeighborSearch:
        """The search among the finite fitted rows."""
        return NeighborSearch(self._device, self._rows, *self._metric)

    def predict(self, data: DeviceMatrix) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each new row's label, its probability, and the fitted row that it joins by, or -1."""
        exclusions = self._exclusions(data)
        homes, levels = np.zeros(len(exclusions), np.int32), np.full(len(exclusions), np.inf)
        anchors = np.full(len(exclusions), -1, np.intp)
        for rows, batch in self._batches(data, exclusions, 0):
            homes[rows], levels[rows], found = map(self._device.download, self._place(batch))
            anchors[rows] = self._kept[found]
        placed = self._hierarchy._replace(homes=homes, levels=levels)
        labels, probabilities = label_rows(one_core(), placed, self._selection)
        mark_exclusions(exclusions, labels, probabilities)
        return labels, probabilities, anchors

    def shares(self, data: DeviceMatrix, *, is_fitted: bool = False) -> Array:
        """Each row's membership of each flat cluster, and last of noise.

        The result is on the device if new rows came on it, and otherwise on the host.
        """
        device, start = self._device, 0
        stays = isinstance(data.host, Mirror) and not is_fitted
        zeros: Any = device.zeros if stays else np.zeros
        result = zeros((data.shape[0], self._n_labels + 1), self._dtype)
        exclusions = self._exclusions(data)
        if self._n_labels == 0 or exclusions.any():
            result[:, -1] = 1
        if self._n_labels == 0:
            return result
        for rows, batch in self._batches(data, exclusions, self._n_labels):
            if is_fitted:
                homes, levels = (array[start : start + len(rows)] for array in self._tree[:2])
                start += len(rows)
            else:
                homes, levels, _ = self._place(batch)
            distances = self._exemplars.distances(batch)
            found = memberships(device, self._clusters, homes, levels, distances, is_fitted)
            found = found if stays else device.download(found)
            if batch is data:
                return found
            result[device.upload(rows) if stays else rows] = found
        return result

    def validity(self, data: DeviceMatrix) -> float:
        """The DBCV score of new rows under their predicted labels."""
        if self._is_precomputed and data.is_sparse:
            raise ValueError("score needs every distance, so precomputed ones cannot be sparse.")
        labels = self.predict(data)[0]
        rows, dimension = np.flatnonzero(labels >= 0), data.shape[1]
        if len(rows) < 2:
            return 0.0
        if self._is_precomputed:
            data = upload_matrix(self._device, _distances_among(data.host[rows]))
            dimension = _ASSUMED_DIMENSION
        elif len(rows) < len(labels):
            data = data.take(self._device, rows)
        metric, parameters = self._metric
        parameters = fitted_parameters(metric, parameters, self._rows.host)
        index = NeighborSearch(self._device, data, metric, parameters).index
        return validity(index, labels[rows], dimension)[0] * len(rows) / len(labels)

    @functools.cached_property
    def _clusters(self) -> ClusterTree:
        return cluster_tree(self._device, self._finite, self._selection, self._dtype)

    @functools.cached_property
    def _exemplars(self) -> DenseExemplars | GivenExemplars | IndexedExemplars:
        every = exemplar_labels(self._hierarchy, self._selection)
        if self._is_precomputed:
            return GivenExemplars(self._device, every, self._n_labels)
        labels = without_duplicates(every, self._hierarchy), self._n_labels
        index = self.search.index
        if index.space is None or self._rows.is_sparse:
            return IndexedExemplars(index, *labels)
        return DenseExemplars(index.space, self._rows.host, *labels)

    def _exclusions(self, data: DeviceMatrix) -> NDArray[np.int8]:
        if not self._is_precomputed:
            return find_exclusions(data)
        if np.isnan(data.magnitude):
            raise ValueError("np.nan values found in precomputed distances.")
        return np.zeros(data.shape[0], np.int8)

    def _place(self, batch: DeviceMatrix) -> Places:
        k = n_candidates(self._min_samples, len(self._kept))
        if self._is_precomputed and batch.is_sparse:
            k = self._min_samples  # all that a graph must hold
        neighbors = self.search.of_new(batch, k)
        fitted = self._tree, self._cores, self._scales
        return place_rows(self._device, *fitted, neighbors, self._min_samples, self._alpha)

    def _batches(
        self, data: DeviceMatrix, exclusions: NDArray[np.int8], n_columns: int
    ) -> Iterator[tuple[NDArray[np.intp], DeviceMatrix]]:
        rows = np.flatnonzero(exclusions == 0)
        size = max(_BATCH_VALUES // (2 * self._min_samples + n_columns), 1)
        if len(rows) == data.shape[0] <= size:
            yield rows, data
            return
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            yield part, data.take(self._device, part)


def _distances_among(to_fitted: NDArray[Any]) -> NDArray[Any]:
    """Between new rows: the shorter way through the fitted row that is nearest to either."""
    through = to_fitted[:, to_fitted.argmin(axis=1)] + to_fitted.min(axis=1)
    return np.minimum(through, through.T)
