"""The neighbour stage that the estimators share. It answers in the user's rows."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from .._sklearn import MetricNames, StrOptions
from ..backend import Array, Device, Team, advance, kernel, team_share
from ..distance.linear import fitted_space
from ..distance.metrics import METRICS
from ..distance.space import Conversion, plain_conversion
from ..matrices import DeviceMatrix
from .approximate import approximate_neighbors
from .cells import CellIndex
from .direct import DirectIndex
from .heap import Neighbors
from .index import Index
from .inverted import InvertedIndex
from .pairwise import MatrixIndex, PairwiseIndex
from .partition import is_partitioned
from .precomputed import check_distances, graph_neighbors
from .tree import WIDTHS, TreeIndex

METRIC_CONSTRAINT = [MetricNames({*METRICS, "precomputed", "pyfunc", "sokalmichener"}), callable]
SEARCH_CONSTRAINT = [StrOptions({"auto", "exact", "approximate"})]

# "auto" is exact up to this many rows² x features: about half a second if nothing is pruned.
# The keys say whether the device is a GPU, and whether the product tile screens the metric.
_AFFORDABLE_TERMS = {
    (False, True): 2e10,
    (False, False): 1e10,
    (True, True): 3e13,
    (True, False): 1e12,
}
_DENSIFIED_VALUES = 2**22  # sparse queries of a dense index are made dense this many at a time
_ROWS_PER_NEIGHBOR = 20  # with fewer, an approximate search would read most rows anyway

_logger = logging.getLogger(__name__)


class NeighborSearch:
    """The nearest neighbours among one data set's rows, for those rows or for new ones."""

    def __init__(
        self,
        device: Device,
        data: DeviceMatrix,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        search: str = "exact",
        seed: int = 0,
    ) -> None:
        self._device, self._data, self._search, self._seed = device, data, search, seed
        self._is_precomputed = metric == "precomputed"
        self._index: Index[Any] | None = None
        if not self._is_precomputed:
            self._index = build_index(device, data, metric, metric_params or {})
            return
        check_distances(data, data.shape[0])
        if not data.is_sparse:
            self._index = MatrixIndex(device, data)

    @property
    def n_rows(self) -> int:
        """The number of fitted rows."""
        return self._data.shape[0]

    @property
    def pending_bytes(self) -> int:
        """What the first search for new rows will add to the index."""
        return self._index.pending_bytes if self._index else 0

    @property
    def index(self) -> Index[Any]:
        """The exact index, for a caller with a consumer of its own."""
        if self._index is None:
            raise ValueError("A sparse graph of distances has no index.")
        return self._index

    def of_fitted(self, k: int) -> Neighbors:
        """Each fitted row's `k` nearest rows, nearest first, starting with the row itself."""
        self._check_count(k)
        if self._index is None:
            return self._from_graph(self._data, k, own=True)
        index = self._index
        if isinstance(index, CellIndex | DirectIndex) and self._approximates(index, k):
            found, order = approximate_neighbors(index, self._data, k, self._seed)
        else:
            _logger.info("Searching exactly for %d neighbours of each row.", k)
            found, order = index.nearest_once(k), index.order
        return self._in_rows(found, order, order, index.conversion, True)

    def of_new(self, data: DeviceMatrix, k: int) -> Neighbors:
        """Each new row's `k` nearest fitted rows, nearest first. Always exact."""
        self._check_count(k)
        if self._is_precomputed:
            check_distances(data, self._data.shape[0])
            if data.is_sparse:
                return self._from_graph(data, k, own=False)
        index = self._index or MatrixIndex(self._device, self._data)
        step = max(_DENSIFIED_VALUES // data.shape[1], 1)
        if data.is_sparse and not self._data.is_sparse and data.shape[0] > step:
            return self._of_new_in_parts(data, k, step)
        queries = index.place(data)
        found = index.nearest(k, queries)
        return self._in_rows(found, queries.order, index.order, index.conversion, False)

    def _of_new_in_parts(self, data: DeviceMatrix, k: int, step: int) -> Neighbors:
        shape = (data.shape[0], k)
        found = Neighbors(
            self._device.empty(shape, np.int32), self._device.empty(shape, self._data.dtype)
        )
        for start in range(0, data.shape[0], step):
            part = slice(start, start + step)
            found.indices[part], found.distances[part] = self.of_new(
                data.take(self._device, part), k
            )
        return found

    def _approximates(self, index: Index[Any], k: int) -> bool:
        n_rows, n_features = self._data.shape
        is_small = not is_partitioned(self._device, n_rows) or n_rows < _ROWS_PER_NEIGHBOR * k
        if self._search == "exact" or is_small or k == 1 or self._data.is_sparse:
            return False
        is_wide, is_screened = self._device.is_wide, isinstance(index, CellIndex)
        affordable = _AFFORDABLE_TERMS[is_wide, is_screened]
        return self._search == "approximate" or n_rows**2 * n_features > affordable

    def _check_count(self, k: int) -> None:
        if not 0 < k <= self._data.shape[0]:
            raise ValueError(
                f"Expected 0 < n_neighbors <= n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self._data.shape[0]}."
            )

    def _from_graph(self, data: DeviceMatrix, k: int, own: bool) -> Neighbors:
        found = graph_neighbors(self._device, data, k, own=own)
        rows, columns = map(self._device.arange, data.shape)
        return self._in_rows(found, rows, columns, plain_conversion(data.dtype), own)

    def _in_rows(
        self, found: Neighbors, rows: Array, columns: Array, conversion: Conversion, own: bool
    ) -> Neighbors:
        device, (n_rows, k) = self._device, found.indices.shape
        result = Neighbors(*(device.empty(array.shape, array.dtype) for array in found))
        device.for_each_team(_restore_row, n_rows, found, k, rows, columns, conversion, own, result)
        return result._replace(distances=device.contiguous(result.distances, self._data.dtype))


def build_index(
    device: Device, data: DeviceMatrix, metric: Any, parameters: dict[str, Any]
) -> Index[Any]:
    """The exact index that suits the metric, the kind of rows and their number of features."""
    space = fitted_space(device, data, metric, parameters)
    if space is None:
        return PairwiseIndex(device, data, metric, parameters)
    has_few_features = data.shape[1] + bool(space.metric.transform) <= WIDTHS[-1]
    if data.is_sparse and not has_few_features:
        return InvertedIndex(space, data)
    values = space.dense(data)
    if has_few_features and space.metric.is_norm:
        return TreeIndex(space, values)
    return CellIndex(space, values) if space.is_screenable else DirectIndex(space, values)


@kernel
def _restore_row(
    team: Team,
    position: int,
    found: Neighbors,
    k: int,
    rows: Array,
    columns: Array,
    conversion: Conversion,
    own: int,
    result: Neighbors,
) -> None:
    """A team writes one position's neighbours as rows and true distances.

    With `own` the row goes first, and the duplicates that stood before it move up one place.
    """
    listed, reduced = advance(found.indices, position * k), advance(found.distances, position * k)
    own_place = 0
    while own and own_place < k - 1 and listed[own_place] != position:
        own_place += 1
    first = rows[position] * k
    for place in team_share(team, 0, k):
        source = place - (0 < place <= own_place)
        is_own = own and place == 0
        result.indices[first + place] = columns[position if is_own else listed[source]]
        distance = np.float32(0) if is_own else conversion.to_distance(reduced[source])
        result.distances[first + place] = distance
