"""The indexes whose distances come from outside: a given matrix, or scikit-learn's functions."""

from __future__ import annotations

from typing import Any, NamedTuple

import sklearn

from ..backend import Array, Device, Scalar, Team, advance, kernel
from ..distance.linear import fitted_parameters
from ..distance.space import plain_conversion
from ..matrices import DeviceMatrix
from .index import Index, offer_distance

_CHUNK_MIB = 128


class GivenQueries(NamedTuple):
    data: DeviceMatrix
    order: Array


class _GivenIndex(Index[GivenQueries]):
    def __init__(self, device: Device, data: DeviceMatrix) -> None:
        self.device, self.conversion, self.dtype = device, plain_conversion(data.dtype), data.dtype
        self.fitted = self.place(data)

    def place(self, data: DeviceMatrix) -> GivenQueries:
        return GivenQueries(data, self.device.arange(data.shape[0]))

    def _offer(self, consumer: Any, positions: Array, distances: Array, lines: Array) -> None:
        """Offer the row `lines[i]` of `distances` to `positions[i]`."""
        self.device.for_each_team(
            _offer_line,
            positions.size,
            *(positions, lines, distances.astype(self.dtype, copy=False), self.order.size),
            *(self.conversion.farthest, consumer),
            width=1,
        )


class MatrixIndex(_GivenIndex):
    """For a dense matrix of distances, whose columns are the fitted rows."""

    def _scan(self, consumer: Any, positions: Array, queries: GivenQueries) -> None:
        self._offer(consumer, positions, queries.data.values, positions)


class PairwiseIndex(_GivenIndex):
    """For callables and scikit-learn's other metrics, computed on the host a chunk at a time."""

    def __init__(
        self, device: Device, data: DeviceMatrix, metric: Any, parameters: dict[str, Any]
    ) -> None:
        super().__init__(device, data)
        self._metric, self._parameters = metric, fitted_parameters(metric, parameters, data.host)
        if metric == "pyfunc":
            self._metric = self._parameters.pop("func")
        elif metric == "sokalmichener":  # SciPy has dropped this name of it
            self._metric = "rogerstanimoto"

    def _scan(self, consumer: Any, positions: Array, queries: GivenQueries) -> None:
        asking = queries.data.host[self.device.download(positions)]
        chunks = sklearn.metrics.pairwise_distances_chunked(
            asking,
            self.fitted.data.host[:],
            metric=self._metric,
            working_memory=_CHUNK_MIB,
            **self._parameters,
        )
        start = 0
        for chunk in chunks:
            lines = self.device.arange(len(chunk))
            self._offer(
                consumer, positions[start : start + len(chunk)], self.device.upload(chunk), lines
            )
            start += len(chunk)


@kernel
def _offer_line(
    _: Team,
    number: int,
    positions: Array,
    lines: Array,
    distances: Array,
    n_columns: int,
    farthest: Scalar,
    consumer: Any,
) -> None:
    """An item owns one query, and reads its line of distances."""
    line = advance(distances, lines[number] * n_columns)
    for column in range(n_columns):
        offer_distance(consumer, positions[number], column, line[column], farthest)
