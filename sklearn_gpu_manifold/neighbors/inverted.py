"""The index for sparse rows: for each feature, the list of rows that store it.

A query meets the rows that share a feature with it through those lists. Its distance to any other
row rises with one number of that row: its distance from zero or, if centred, its background.
Rows are ordered by that number, so the query walks them from one end and stops at its limit.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..backend import (
    Array,
    Item,
    Scalar,
    Team,
    advance,
    as_element,
    device_function,
    group_id,
    kernel,
    local_range,
    team_barrier,
    team_lane,
    team_min,
    team_share,
)
from ..distance.rows import SparseRows
from ..distance.space import Space
from ..matrices import Csr, DeviceMatrix, upload_csr
from .index import Index, offer_distance, wait_if_long

_QUERIES_PER_GROUP = 256  # in one launch, so that an interrupt is heard
_SCRATCH_SHARE = 0.1  # of the free memory, at most
_NO_LANE = 64
_FULL_SHARE = 0.2  # on a CPU, a list of more of the rows is quicker to read with all of them in it
_RUN = 32  # columns that a lone lane rules out at once, in vectors
_LONG_LIST, _MOST_MISSES = 256, 16  # looking for copies then adds little to a search


class SparseQueries(NamedTuple):
    rows: SparseRows
    floors: Array  # each row's squared norm less its rounding slack; -inf for other metrics
    order: Array


class Scratch(NamedTuple):
    """For each work-group and column, the dot product so far and the last query that met it."""

    products: Array
    stamps: Array
    n_groups: int


class InvertedIndex(Index[SparseQueries]):
    """For sparse rows under any metric that runs on the device."""

    space: Space

    def __init__(self, space: Space, data: DeviceMatrix) -> None:
        self.device, self.conversion, self.dtype = space.device, space.conversion, space.dtype
        self.space = space
        matrix, background = space.sparse(data)
        order = np.argsort(self._walk_keys(matrix, background), kind="stable").astype(np.int32)
        matrix, background = matrix[order], background[order]
        self.fitted = self._queries(matrix, background, order)
        lists = self._above(matrix, background).T.tocsr()
        if space.metric.is_euclidean and not self.device.is_wide:
            lists = _filled(lists)
        self._lists = upload_csr(self.device, lists)

    def place(self, data: DeviceMatrix) -> SparseQueries:
        return self._queries(*self.space.sparse(data), np.arange(data.shape[0], dtype=np.int32))

    def _scan(self, consumer: Any, positions: Array, queries: SparseQueries) -> None:
        device, n_columns = self.device, self.order.size
        affordable = int(_SCRATCH_SHARE * device.free_memory()) // (12 * n_columns)
        n_groups = max(min(4 * device.concurrency, positions.size, affordable), 1)
        shape = (n_groups, n_columns)
        scratch = Scratch(
            device.zeros(shape, self.dtype), device.full(shape, -1, np.int32), n_groups
        )
        for start in range(0, positions.size, n_groups * _QUERIES_PER_GROUP):
            batch = positions[start : start + n_groups * _QUERIES_PER_GROUP]
            device.for_each_group(
                _search,
                n_groups,
                *(batch, batch.size, queries, self.fitted, self._lists, scratch),
                *(self.conversion.farthest, consumer),
                lanes=device.max_team,
            )
            wait_if_long(self.device, positions.size * self.order.size)

    def _rows(self, matrix: Any, background: NDArray[Any]) -> SparseRows:
        uploaded = upload_csr(self.device, matrix), self.device.upload(background)
        return SparseRows(*uploaded, self.space.n_features, self.space.measure)

    def _walk_keys(self, matrix: Any, background: NDArray[Any]) -> NDArray[Any]:
        if background.any():
            return background
        zero = sparse.csr_matrix((1, matrix.shape[1]), dtype=self.dtype)
        rows, keys = self._rows(matrix, background), self.device.empty(len(background), self.dtype)
        self.device.for_each(_from_zero, keys.size, rows, self._rows(zero, background[:1]), keys)
        return self.device.download(keys)

    def _queries(self, matrix: Any, background: NDArray[Any], order: NDArray[Any]) -> SparseQueries:
        floors = np.full(len(order), -np.inf)
        if self.space.metric.is_euclidean:
            squares = np.ravel(self._above(matrix, background).astype(float).power(2).sum(axis=1))
            slack = (np.diff(matrix.indptr) + 8) * 4 * np.finfo(self.dtype).eps
            floors = squares * (1 - slack) - self.space.n_features * background.astype(float) ** 2
        uploaded = self.device.upload(floors.astype(self.dtype)), self.device.upload(order)
        return SparseQueries(self._rows(matrix, background), *uploaded)

    @staticmethod
    def _above(matrix: Any, background: NDArray[Any]) -> Any:
        """The stored values less the background. A centred row's sum to -features x background."""
        data = matrix.data[: matrix.nnz] - np.repeat(background, np.diff(matrix.indptr))
        return sparse.csr_matrix((data, matrix.indices[: matrix.nnz], matrix.indptr), matrix.shape)


def _filled(lists: Any) -> Any:
    """The same CSR matrix, in which the fuller rows store their zeros too."""
    n_columns, counts = lists.shape[1], np.diff(lists.indptr)
    is_full = counts > _FULL_SHARE * n_columns
    new_counts = np.where(is_full, n_columns, counts)
    was_kept, is_kept = np.repeat(~is_full, counts), np.repeat(~is_full, new_counts)
    indices, data = np.empty(is_kept.size, np.int32), np.empty(is_kept.size, lists.dtype)
    indices[is_kept], data[is_kept] = lists.indices[was_kept], lists.data[was_kept]
    indices[~is_kept] = np.tile(np.arange(n_columns, dtype=np.int32), is_full.sum())
    data[~is_kept] = lists[is_full].toarray().ravel()
    return sparse.csr_matrix((data, indices, np.append(0, new_counts.cumsum())), lists.shape)


@kernel
def _from_zero(row: int, rows: SparseRows, zero: SparseRows, distances: Array) -> None:
    """An item writes one row's distance from the zero row."""
    distances[row] = rows.reduced_distance(row, zero, 0)


@device_function
def _offer_copies(
    queries: SparseRows,
    row: int,
    rows: SparseRows,
    lists: Csr,
    stamps: Array,
    farthest: Scalar,
    consumer: Any,
) -> None:
    """If even the row's shortest list is long, it may be full of copies that end the search."""
    start = length = 0
    for entry in range(queries.matrix.indptr[row], queries.matrix.indptr[row + 1]):
        feature = queries.matrix.indices[entry]
        size = lists.indptr[feature + 1] - lists.indptr[feature]
        if entry == queries.matrix.indptr[row] or size < length:
            start, length = lists.indptr[feature], size
    n_misses = 0
    for place in range(start, start + length if length > _LONG_LIST else start):
        if lists.data[place] == 0:  # a filled list also holds the rows that lack the feature
            continue
        column = lists.indices[place]
        distance = queries.reduced_distance(row, rows, column)
        stamps[column] = row
        offer_distance(consumer, row, column, distance, farthest)
        n_misses += distance > 0 or not consumer.wants(row, column, column + 1)
        if n_misses > _MOST_MISSES or consumer.limit(row) <= 0:
            return


@device_function
def _add_products(team: Team, queries: SparseRows, row: int, lists: Csr, products: Array) -> int:
    """Return the number of products."""
    n_products = 0
    for entry in range(queries.matrix.indptr[row], queries.matrix.indptr[row + 1]):
        feature = queries.matrix.indices[entry]
        value = queries.matrix.data[entry] - queries.background[row]
        start, stop = lists.indptr[feature], lists.indptr[feature + 1]
        if stop - start == lists.n_columns:
            for column in team_share(team, 0, lists.n_columns):
                products[column] += value * lists.data[start + column]
        else:
            for place in team_share(team, start, stop):
                products[lists.indices[place]] += value * lists.data[place]
        n_products += stop - start
        team_barrier(team)
    return n_products


@device_function
def _offer_in_turn(
    team: Team, consumer: Any, row: int, column: int, distance: Scalar, farthest: Scalar
) -> None:
    """The lanes that hold a column, which is then not negative, offer it one after another."""
    turn = team_min(team, team_lane(team) if column >= 0 else _NO_LANE)
    while turn != _NO_LANE:
        if turn == team_lane(team):
            offer_distance(consumer, row, column, distance, farthest)
            column = -1
        team_barrier(team)
        turn = team_min(team, team_lane(team) if column >= 0 else _NO_LANE)


@device_function
def _may_be_near(
    queries: SparseQueries,
    row: int,
    fitted: SparseQueries,
    column: int,
    product: Scalar,
    limit: Scalar,
) -> bool:
    """Whether the dot product allows a reduced distance under the limit.

    Rows that the metric does not scale can overflow it. The bound is then NaN, and rules out none.
    """
    bound = queries.floors[row] + fitted.floors[column] - np.float32(2) * product
    tilt = np.float32(2 * queries.rows.n_features) * queries.rows.background[row]
    bound = bound + tilt * fitted.rows.background[column] if tilt != 0 else bound
    return not bound >= limit


@device_function
def _clear_far_runs(
    queries: SparseQueries,
    row: int,
    fitted: SparseQueries,
    products: Array,
    start: int,
    limit: Scalar,
) -> int:
    """Clear the products from `start` up to the first run with a bound under the limit.

    Return where that run starts.
    """
    while start + _RUN <= fitted.rows.matrix.n_rows:
        n_near = np.int32(0)
        for column in range(start, start + _RUN):
            is_near = _may_be_near(queries, row, fitted, column, products[column], limit)
            n_near = np.int32(n_near + np.int32(is_near))
        if n_near:
            break
        for column in range(start, start + _RUN):
            products[column] = as_element(products, 0)
        start += _RUN
    return start


@device_function
def _offer_met(
    team: Team,
    queries: SparseQueries,
    row: int,
    fitted: SparseQueries,
    lists: Csr,
    scratch: Scratch,
    takes_all: bool,
    farthest: Scalar,
    consumer: Any,
) -> None:
    """Offer each column that shares a feature with the row, once, and clear its product.

    With `takes_all`, one pass over every column stands in for the second walk of the lists.
    """
    matrix, zero = queries.rows.matrix, as_element(scratch.products, 0)
    first = matrix.indptr[row]
    for entry in range(first, first + 1 if takes_all else matrix.indptr[row + 1]):
        start = 0 if takes_all else lists.indptr[matrix.indices[entry]]
        stop = lists.n_columns if takes_all else lists.indptr[matrix.indices[entry] + 1]
        base = start
        while base < stop:
            if takes_all and team == 1 and base % _RUN == 0:
                limit = consumer.limit(row)
                base = _clear_far_runs(queries, row, fitted, scratch.products, base, limit)
            candidate, distance, place = -1, zero, base + team_lane(team)
            column, product = place if takes_all else lists.indices[min(place, stop - 1)], zero
            if place < stop:
                product, scratch.products[column] = scratch.products[column], zero
            if place < stop and scratch.stamps[column] != row:
                scratch.stamps[column] = row
                limit = consumer.limit(row)
                is_near = _may_be_near(queries, row, fitted, column, product, limit)
                if is_near and limit > 0 and consumer.wants(row, column, column + 1):
                    distance = queries.rows.reduced_distance(row, fitted.rows, column)
                    candidate = column if distance < limit or limit > farthest else -1
            _offer_in_turn(team, consumer, row, candidate, distance, farthest)
            base += team
        team_barrier(team)


@device_function
def _offer_unmet(
    queries: SparseRows, row: int, rows: SparseRows, stamps: Array, farthest: Scalar, consumer: Any
) -> None:
    """Walk the other columns, nearest first. Rounding can only disorder ties."""
    n_columns = rows.matrix.n_rows
    for step in range(n_columns):
        column = n_columns - 1 - step if queries.background[row] < 0 else step
        if stamps[column] != row and consumer.wants(row, column, column + 1):
            distance = queries.reduced_distance(row, rows, column)
            if distance >= consumer.limit(row):
                return
            offer_distance(consumer, row, column, distance, farthest)


@kernel
def _search(
    item: Item,
    positions: Array,
    n_positions: int,
    queries: SparseQueries,
    fitted: SparseQueries,
    lists: Csr,
    scratch: Scratch,
    farthest: Scalar,
    consumer: Any,
) -> None:
    """A group, which is one team, owns a row of the scratch arrays and takes queries in turn."""
    team, first = local_range(item), group_id(item) * lists.n_columns
    own = Scratch(advance(scratch.products, first), advance(scratch.stamps, first), 1)
    number = group_id(item)
    while number < n_positions:
        row = positions[number]
        if team_lane(team) == 0:
            _offer_copies(queries.rows, row, fitted.rows, lists, own.stamps, farthest, consumer)
        team_barrier(team)
        if team_min(team, np.int32(consumer.limit(row) > 0)):  # the lanes must agree
            takes_all = (
                _add_products(team, queries.rows, row, lists, own.products) >= lists.n_columns
            )
            _offer_met(team, queries, row, fitted, lists, own, takes_all, farthest, consumer)
            if team_lane(team) == 0 and not takes_all:
                _offer_unmet(queries.rows, row, fitted.rows, own.stamps, farthest, consumer)
        team_barrier(team)
        number += scratch.n_groups
