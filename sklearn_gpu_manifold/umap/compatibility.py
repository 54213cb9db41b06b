"""The attributes of umap-learn's estimator that `umap.plot` and its users read."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

from numpy.typing import NDArray
from scipy import sparse

from ..backend import Device
from ..matrices import upload_matrix
from .neighborhoods import distance_graph


class UmapLearnAttributes:
    """A mixin of `UMAP`. Neighbour lists are found when read, so that models stay small."""

    _small_data = False  # makes umap.plot ask `_knn_search_index`, not build all distances

    @property
    def graph_dists_(self: Any) -> sparse.csr_matrix:
        """The symmetric distances between neighbours."""
        return distance_graph(self._knn_indices, self._knn_dists, self._disconnection_distance)

    @property
    def _sparse_data(self: Any) -> bool:
        return sparse.issparse(self._raw_data)

    @property
    def _metric_kwds(self: Any) -> dict[str, Any]:
        return self.metric_kwds or {}

    @property
    def _knn_search_index(self) -> SimpleNamespace:
        return SimpleNamespace(query=self._query)

    @property
    def _knn_indices(self) -> NDArray[Any]:
        return self._own_neighbors()[0]

    @property
    def _knn_dists(self) -> NDArray[Any]:
        return self._own_neighbors()[1]

    def _query(self: Any, X: Any, k: int = 10) -> tuple[NDArray[Any], ...]:
        with self._applying(X) as (device, data):
            return tuple(map(device.download, self._search(device).of_new(data, k)))

    def _own_neighbors(self: Any) -> tuple[NDArray[Any], ...]:
        with self._fitted_device() as device:
            return self._cached("lists", functools.partial(self._find_own_neighbors, device))

    def _find_own_neighbors(self: Any, device: Device) -> tuple[NDArray[Any], ...]:
        data = upload_matrix(device, self._distinct(self._raw_data))
        return tuple(map(device.download, self._neighborhoods(device, data)))
