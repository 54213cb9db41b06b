"""What a fitted HDBSCAN holds, and everything that is worked out from it on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from ..backend import Device
from ..base import DeviceEstimator
from ..matrices import DeviceMatrix, HostMatrix, upload_matrix
from ..neighbors import NEIGHBOR_BYTES
from . import scores
from .centers import centroids, dense_rows, medoid_rows
from .condense import Hierarchy
from .exclusions import INFINITE, MISSING
from .exemplars import exemplar_labels, rows_by_label
from .linkage import SpanningTree
from .prediction import Predictor
from .selection import Selection
from .trees import CondensedTree, MinimumSpanningTree, SingleLinkageTree

Result = TypeVar("Result")

_PLACE_BYTES = 64  # a new row's place in the tree, its label and its probability


def on_first_use(build: Callable[[Any], Result]) -> Any:
    """A read-only attribute of a fitted estimator that is computed once, and is not pickled."""

    def get(self: FittedTrees) -> Result:
        check_is_fitted(self, "labels_")
        return self._cached(build.__name__, lambda: build(self))

    return property(get, doc=build.__doc__)


class FittedTrees(DeviceEstimator):
    """The state of :class:`HDBSCAN`. Records are held as dicts, so that pickles name no class."""

    labels_: NDArray[np.int64]
    probabilities_: NDArray[np.float64]
    _rows: HostMatrix  # the fitted matrix itself; for precomputed distances, an empty stand-in
    _exclusions: NDArray[np.int8]
    _settings: dict[str, Any]  # the parameters that the spanning tree depends on, as fitted
    _stored_tree: dict[str, Any]
    _stored_hierarchy: dict[str, Any]
    _condensed_size: int  # the min_cluster_size of that hierarchy
    _stored_selection: dict[str, Any]

    @on_first_use
    def condensed_tree_(self) -> CondensedTree:
        """The tree of clusters."""
        return CondensedTree(self._hierarchy(), self._selection().clusters)

    @on_first_use
    def single_linkage_tree_(self) -> SingleLinkageTree:
        """The dendrogram of mutual reachability."""
        return SingleLinkageTree(self._tree())

    @on_first_use
    def minimum_spanning_tree_(self) -> MinimumSpanningTree:
        """The minimum spanning tree of mutual reachability."""
        return MinimumSpanningTree(self._tree(), None if self._is_precomputed() else self._rows)

    @on_first_use
    def outlier_scores_(self) -> NDArray[np.float64]:
        """Each row's GLOSH score."""
        found = scores.outlier_scores(self._hierarchy())
        found[self._exclusions == INFINITE], found[self._exclusions == MISSING] = 1, np.nan
        return found

    @on_first_use
    def exemplars_(self) -> list[HostMatrix]:
        """For each cluster, the rows at the peaks of its density."""
        if self._is_precomputed():
            raise AttributeError("exemplars_ are rows, and precomputed distances have none.")
        selection = self._selection()
        labels = exemplar_labels(self._hierarchy(), selection)
        labels[self._exclusions != 0] = -1
        return [self._rows[rows] for rows in rows_by_label(labels, len(selection.clusters))]

    @on_first_use
    def cluster_persistence_(self) -> NDArray[np.float64]:
        """Each cluster's stability, from 0 to 1."""
        return scores.cluster_persistence(self._hierarchy(), self._selection(), self.labels_)

    @on_first_use
    def relative_validity_(self) -> float:
        """The DBCV score, estimated from the spanning tree."""
        return scores.relative_validity(self._tree(), self.labels_)

    def _tree(self) -> SpanningTree:
        return SpanningTree(**self._stored_tree)

    def _hierarchy(self) -> Hierarchy:
        return Hierarchy(**self._stored_hierarchy)

    def _selection(self) -> Selection:
        return Selection(**self._stored_selection)

    def _is_precomputed(self) -> bool:
        return bool(self._settings["metric"] == "precomputed")

    def _store_centers(self, kind: str | None) -> None:
        for name in ("centroids_", "medoids_"):
            self.__dict__.pop(name, None)
        if kind in ("centroid", "both"):
            self.centroids_ = centroids(self._rows[:], self.labels_, self.probabilities_)
        if kind in ("medoid", "both"):
            kept = np.flatnonzero(self._exclusions == 0)
            with self._fitted_device() as device:
                weighted = self.labels_[kept], self.probabilities_[kept]
                rows = kept[medoid_rows(self._predictor(device).search.index, *weighted)]
            self.medoids_ = dense_rows(self._rows[rows])

    def _predictor(self, device: Device) -> Predictor:
        def build() -> Predictor:
            kept, tree = np.flatnonzero(self._exclusions == 0), self._hierarchy()
            tree = tree._replace(homes=tree.homes[kept], levels=tree.levels[kept])
            cores = self._tree().core_distances[kept].astype(self._rows.dtype)
            state = kept, cores, tree, self._selection(), self._settings
            rows = self._rows[kept] if self._exclusions.any() else self._rows
            return Predictor(device, upload_matrix(device, rows), *state)

        return self._cached("predictor", build)

    def _predict(self, X: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        return self._answer(X, Predictor.predict, lambda: _PLACE_BYTES)

    def _shares(self, X: Any) -> NDArray[Any]:
        return self._answer(X, Predictor.shares, lambda: 16 * len(self._selection().clusters))

    def _validity(self, X: Any) -> float:
        check_is_fitted(self, "labels_")
        with self._applying(X, finite=False, dtype=self._rows.dtype) as (device, data):
            return self._predictor(device).validity(data)

    def _answer(
        self, X: Any, ask: Callable[[Predictor, DeviceMatrix], Any], row_bytes: Callable[[], int]
    ) -> Any:
        check_is_fitted(self, "labels_")
        return self._rowwise(
            X,
            lambda device, data: ask(self._predictor(device), data),
            lambda: row_bytes() + 2 * self._settings["min_samples"] * NEIGHBOR_BYTES,
            finite=False,
            dtype=self._rows.dtype,
        )

    def _fitted_shares(self) -> NDArray[Any]:
        with self._fitted_device() as device:
            if self._is_precomputed():
                raise ValueError(
                    "Precomputed distances are not kept. Pass them to transform or "
                    "membership_vector."
                )
            return self._predictor(device).shares(upload_matrix(device, self._rows), is_fitted=True)
