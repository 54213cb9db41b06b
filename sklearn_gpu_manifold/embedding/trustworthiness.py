"""Ranks an embedding's neighbours by the original distances, in memory linear in the rows.

One scan of the index reads the distance to each neighbour. A second counts the rows that are no
farther, and so looks no farther than the worst neighbour.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, Scalar, Team, device_function, kernel
from ..graph.bisection import first_not_below, holds_any
from ..matrices import Csr, DeviceMatrix
from ..neighbors import Index
from ..neighbors.index import offer_distance


class _Listed(NamedTuple):
    """A consumer that reads each row's distances to `k` given columns."""

    columns: Array  # ascending in each row
    distances: Array
    k: int

    @device_function
    def limit(self, row: int) -> Scalar:
        return np.float32(np.inf)

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        return holds_any(self.columns, row * self.k, (row + 1) * self.k, start, stop)

    @device_function
    def offer(self, row: int, column: int, distance: Scalar) -> None:
        place = first_not_below(self.columns, row * self.k, (row + 1) * self.k, column)
        self.distances[place] = distance


class _Tally(NamedTuple):
    """A consumer that counts each row's columns between, and at, its `k` ascending distances."""

    distances: Array
    k: int
    counts: Array  # for each of those distances: the columns since the one before, and those at it
    skips_own: bool

    @device_function
    def limit(self, row: int) -> Scalar:
        farthest = self.distances[(row + 1) * self.k - 1]
        return farthest * np.float32(1 + 2.0**-18) + np.float32(2.0**-126)  # ties must be seen

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        return not (self.skips_own and start == row and stop == row + 1)

    @device_function
    def offer(self, row: int, column: int, distance: Scalar) -> None:
        stop = (row + 1) * self.k
        place = first_not_below(self.distances, row * self.k, stop, distance)
        if place < stop:
            self.counts[2 * place + (self.distances[place] == distance)] += 1


def trust_of_rows(
    device: Device,
    index: Index[Any] | None,
    data: DeviceMatrix,
    neighbors: NDArray[Any],
    *,
    is_new: bool,
) -> NDArray[np.float64]:
    """For each row, 1 if its `neighbors` are its nearest fitted rows, down to 0 for the farthest.

    `data` holds the index's own rows, unless `is_new`. With no index it holds distances, and those
    that a sparse matrix does not store are tied beyond all that it does.
    """
    scan: Callable[[Any], None]
    if index is None:
        rows, dtype, n_fitted = np.arange(data.shape[0]), data.dtype, data.shape[1]
        offer = _offer_stored if data.is_sparse else _offer_all
        given = rows.size, data.values, n_fitted, np.finfo(dtype).max
        scan = functools.partial(device.for_each_team, offer, *given, width=1)
    else:
        queries = index.place(data) if is_new else index.fitted
        rows, dtype, n_fitted = device.download(queries.order), index.dtype, index.order.size
        neighbors = np.argsort(device.download(index.order))[neighbors[rows]]
        scan = functools.partial(index.scan, queries=queries)

    k, n_candidates = neighbors.shape[1], n_fitted - (not is_new)
    columns = device.upload(np.sort(neighbors.astype(np.int32), axis=1))
    listed = _Listed(columns, device.full(columns.shape, np.inf, dtype), k)
    scan(listed)
    distances = np.sort(device.download(listed.distances), axis=1)
    tally = _Tally(
        device.upload(distances), k, device.zeros((rows.size, 2 * k), np.int32), not is_new
    )
    scan(tally)
    trust = np.empty(rows.size)
    trust[rows] = _trust(distances, device.download(tally.counts), n_candidates)
    return trust


def _trust(distances: NDArray[Any], counts: NDArray[Any], n_candidates: int) -> NDArray[np.float64]:
    """Penalise ranks beyond `k`. A tie has the mean penalty of the ranks that it spans."""
    k = distances.shape[1]
    totals = np.cumsum(counts, axis=1, dtype=np.float64)
    is_first = np.ones(distances.shape, bool)  # of equal distances, the first has the counts
    is_first[:, 1:] = distances[:, 1:] != distances[:, :-1]
    nearer = np.maximum.accumulate(np.where(is_first, totals[:, ::2], 0), axis=1)
    within = np.where(np.isinf(distances), n_candidates, np.maximum(totals[:, 1::2], nearer + 1))
    low, high = np.maximum(nearer - k, 0), np.maximum(within - k, 0)
    penalties = (high - low) * (high + low + 1) / (2 * (within - nearer))
    return 1 - penalties.sum(axis=1) / (k * (2 * n_candidates - 3 * k + 1) / 2)


@kernel
def _offer_all(
    _: Team, row: int, distances: Array, n_columns: int, farthest: Scalar, consumer: Any
) -> None:
    """An item owns one row of a dense matrix, and offers its entries."""
    for column in range(n_columns):
        offer_distance(consumer, row, column, distances[row * n_columns + column], farthest)


@kernel
def _offer_stored(
    _: Team, row: int, graph: Csr, n_columns: int, farthest: Scalar, consumer: Any
) -> None:
    """An item owns one row of a sparse matrix, and offers its entries."""
    for entry in range(graph.indptr[row], graph.indptr[row + 1]):
        offer_distance(consumer, row, graph.indices[entry], graph.data[entry], farthest)
