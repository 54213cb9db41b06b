"""The private attributes of umap-learn's estimator that `umap.plot` and its users read."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from numpy.typing import NDArray
from scipy import sparse


class UmapLearnAttributes:
    """A mixin of `UMAP`. Neighbour lists are found when read, so that models stay small."""

    _small_data = False  # makes umap.plot ask `_knn_search_index`, not build all distances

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
            search, k = self._search(device), self._n_neighbors
            return self._cached("lists", lambda: tuple(map(device.download, search.of_fitted(k))))
