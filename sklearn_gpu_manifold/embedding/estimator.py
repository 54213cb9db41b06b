"""What the estimators that embed rows share: their tags, and a score for held-out rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ..backend import Array, Device, to_host
from ..base import DeviceEstimator
from ..matrices import DeviceMatrix, upload_matrix
from ..neighbors import NeighborSearch
from .trustworthiness import trust_of_rows

_SCORED_NEIGHBORS = 5  # as in scikit-learn's trustworthiness
_SCORE_BYTES = 1024  # for each row: its neighbours' distances, counts and ranks


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DeviceEstimator):
    """An estimator with a `metric`, which places new rows among its training rows."""

    metric: Any

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Place new rows, and measure the trustworthiness of their places.

        The 5 training rows nearest to each place are ranked by the row's own distances to all
        training rows. So a row's score does not depend on the other new rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_rows, n_features)
            Held-out rows, or their distances to the training rows if `metric="precomputed"`.
        y : None
            Ignored.

        Returns
        -------
        float
            From 0 to 1, which is best. A random embedding scores about 0.5.
        """
        trust = self._rowwise(X, self._trust, lambda: self._bytes_to_place() + _SCORE_BYTES)
        return float(to_host(trust).mean(dtype=np.float64))

    def _trust(self, device: Device, data: DeviceMatrix) -> NDArray[np.float32]:
        """Each new row's score: 0 if it has no place."""
        places = device.download(self._place(device, data))
        fitted, is_placed = self._searched_places(), np.isfinite(places).all(axis=1)
        kept = np.flatnonzero(np.isfinite(fitted).all(axis=1))
        k = min(_SCORED_NEIGHBORS, len(kept) // 2)
        if k == 0:  # no neighbour can be wrong
            return is_placed.astype(np.float32)
        search = NeighborSearch(device, upload_matrix(device, fitted[kept]))
        found = search.of_new(upload_matrix(device, np.nan_to_num(places)), k)
        index = None if self._is_precomputed else self._search(device).index
        neighbors = kept[device.download(found.indices)]
        trust = trust_of_rows(device, index, data, neighbors, is_new=True)
        return (trust * is_placed).astype(np.float32)

    def _search(self, device: Device) -> NeighborSearch:
        """The search among the training rows."""
        raise NotImplementedError

    def _searched_places(self) -> NDArray[np.float32]:
        """The place of each row of that search."""
        raise NotImplementedError

    def _place(self, device: Device, data: DeviceMatrix) -> Array:
        """The places of new rows."""
        raise NotImplementedError

    def _bytes_to_place(self) -> int:
        """The memory that `_place` takes for each row."""
        raise NotImplementedError

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.metric, str) and self.metric == "precomputed"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self._is_precomputed
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
