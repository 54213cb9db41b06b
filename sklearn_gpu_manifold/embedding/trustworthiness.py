"""Ranks an embedding's neighbours by the original distances, in memory linear in the rows.

One scan of the index reads the distance to each neighbour. A second counts the rows that are no
farther, and so looks no farther than the worst neighbour. Where whole lines of distances are given,
or cheap to compute, they are counted directly.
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
from .lines import Lines, Ranks, ranks_in_lines
from .products import product_blocks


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
    n_fitted = data.shape[1] if index is None else index.order.size
    n_candidates, k = n_fitted - (not is_new), neighbors.shape[1]
    if index is not None:
        ranks = _ranks_in_index(index, data, neighbors, is_new)
    elif data.is_sparse:
        given = _offer_stored, len(neighbors), data.values, np.finfo(data.dtype).max
        scan = functools.partial(device.for_each_team, *given, width=1)
        ranks = _ranks_by_scans(device, scan, data.dtype, neighbors, n_fitted, is_new)
    else:
        lines = Lines(data.values, n_fitted)
        ranks = ranks_in_lines(device, lines, neighbors, None if is_new else 0)
    # Ranks beyond k are penalised. A tie has the mean penalty of the ranks that it spans.
    low, high = (np.maximum(counts - float(k), 0) for counts in ranks)
    penalties = (high - low) * (high + low + 1) / (2.0 * np.maximum(ranks.within - ranks.nearer, 1))
    return 1 - penalties.sum(axis=1) / (k * (2 * n_candidates - 3 * k + 1) / 2)


def _ranks_in_index(
    index: Index[Any], data: DeviceMatrix, neighbors: NDArray[Any], is_new: bool
) -> Ranks:
    device, n_fitted = index.device, index.order.size
    queries = index.place(data) if is_new else index.fitted
    rows = device.download(queries.order)
    columns = np.argsort(device.download(index.order))[neighbors[rows]]
    ranks = np.empty((2, *columns.shape), np.int32)
    if blocks := product_blocks(index, queries):
        for part, lines in blocks:
            first_own = None if is_new else part.start
            ranks[:, rows[part]] = ranks_in_lines(device, lines, columns[part], first_own)
    else:
        scan = functools.partial(index.scan, queries=queries)
        ranks[:, rows] = _ranks_by_scans(device, scan, index.dtype, columns, n_fitted, is_new)
    return Ranks(*ranks)


def _ranks_by_scans(
    device: Device,
    scan: Callable[[Any], None],
    dtype: np.dtype[Any],
    columns: NDArray[Any],
    n_fitted: int,
    is_new: bool,
) -> Ranks:
    """`scan` feeds a consumer. Columns that it never offers are tied last."""
    n_rows, k = columns.shape
    ascending = device.upload(np.sort(columns.astype(np.int32), axis=1))
    listed = _Listed(ascending, device.full(columns.shape, np.inf, dtype), k)
    scan(listed)
    distances = np.sort(device.download(listed.distances), axis=1)
    tally = _Tally(device.upload(distances), k, device.zeros((n_rows, 2 * k), np.int32), not is_new)
    scan(tally)

    totals = np.cumsum(device.download(tally.counts), axis=1, dtype=np.int32)
    is_first = np.ones(distances.shape, bool)  # of equal distances, the first has the counts
    is_first[:, 1:] = distances[:, 1:] != distances[:, :-1]
    nearer = np.maximum.accumulate(np.where(is_first, totals[:, ::2], 0), axis=1)
    within = np.maximum(totals[:, 1::2], nearer + 1)
    return Ranks(nearer, np.where(np.isinf(distances), n_fitted - (not is_new), within))


@kernel
def _offer_stored(_: Team, row: int, graph: Csr, farthest: Scalar, consumer: Any) -> None:
    """An item owns one row of a sparse matrix, and offers its entries."""
    for entry in range(graph.indptr[row], graph.indptr[row + 1]):
        offer_distance(consumer, row, graph.indices[entry], graph.data[entry], farthest)
