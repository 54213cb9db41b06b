"""Every squared Euclidean distance from some rows to an index's, by dot products, in blocks.

Dense rows give estimates, with a bound on their error. For sparse rows many distances tie, and a
merge costs a step for each value that either row stores. So a product stands for the distance
wherever little cancels, and only near pairs are merged.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Team,
    advance,
    as_element,
    kernel,
    team_barrier,
    team_lane,
    team_share,
    team_sum,
)
from ..distance.euclidean import SAMPLED_ROWS, median_row
from ..distance.metrics import SquaredEuclidean
from ..distance.rows import OrderedRows, SparseRows
from ..graph import segment_sum, transposed
from ..matrices import Csr
from ..neighbors import Index
from ..neighbors.cells import CellIndex
from ..neighbors.inverted import InvertedIndex
from .lines import Estimates, Lines

_MOST_DENSE_ROWS = 20_000  # among more, the cells of the index prune enough to win
_LEAST_SHARE = 0.25  # of the two squared norms: a lesser distance would lose over two bits
_ROWS_PER_WORKER = 256  # in a block: more hide its launches, fewer stay in cache
_MOST_VALUES = 2**27  # in a block
_MEMORY_SHARE = 0.1  # of the free memory, at most

Blocks = Iterator[tuple[slice, Lines | Estimates]]


class _Normed(NamedTuple):
    rows: SparseRows
    squares: Array  # each row's squared norm


def product_blocks(index: Index[Any], queries: Any) -> Blocks | None:
    """Runs of the queries' positions with their lines, or None if a scan is the better way."""
    if isinstance(index, CellIndex) and index.order.size <= _MOST_DENSE_ROWS:
        return _dense_blocks(index, queries.rows, index.fitted.rows)
    if isinstance(index, InvertedIndex) and isinstance(queries.rows.measure, SquaredEuclidean):
        sides = queries.rows, index.fitted.rows
        if not any(bool((rows.background != 0).any()) for rows in sides):
            return _sparse_blocks(index, *sides)
    return None


def _runs(index: Index[Any], n_rows: int) -> Iterator[slice]:
    device, n_columns = index.device, index.order.size
    size = min(_ROWS_PER_WORKER * device.concurrency * n_columns, _MOST_VALUES)
    share = device.share_that_fits(2 * size * index.dtype.itemsize / _MEMORY_SHARE)
    step = max(int(size * share) // n_columns, 1)
    return (slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step))


def _dense_blocks(index: CellIndex, queries: OrderedRows, fitted: OrderedRows) -> Blocks:
    device, values = index.device, fitted.rows.values
    origin, _ = median_row(device.download(values[:: -(-values.shape[0] // SAMPLED_ROWS)]))
    (left, squares), (right, _) = (
        _factors(device, rows, device.upload(origin), is_left)
        for rows, is_left in ((queries, True), (fitted, False))
    )
    # Each term of a sum may add eps / 2 of it, all one way where values repeat. The product, both
    # norms and the measured distance d add up to 2|x|² + 3|y|² + d, and |y|² <= 2|x|² + 2d.
    error = index.dtype.type(4 * (values.shape[1] + 8) * np.finfo(index.dtype).eps)
    for run in _runs(index, queries.order.size):
        lines = Lines(device.contiguous(left[run] @ right.T, index.dtype), index.order.size)
        yield run, Estimates(lines, run.start, queries, fitted, squares, error)


def _factors(
    device: Device, rows: OrderedRows, origin: Array, is_left: bool
) -> tuple[Array, Array]:
    """One side of the product that gives `Estimates`, and the centred rows' squared norms."""
    factors = device.empty((rows.order.size, origin.size + 1), origin.dtype)
    squares = device.empty(rows.order.size, origin.dtype)
    device.for_each_team(_write_factor, squares.size, rows, origin, is_left, factors, squares)
    return factors, squares


@kernel
def _write_factor(
    team: Team,
    position: int,
    rows: OrderedRows,
    origin: Array,
    is_left: bool,
    factors: Array,
    squares: Array,
) -> None:
    """A team owns a row x, and writes (-2x, 1) for the left or (x, |x|²) for the right, centred."""
    n_features = rows.rows.n_features
    row = advance(rows.rows.values, rows.order[position] * n_features)
    factor, square = advance(factors, position * (n_features + 1)), as_element(factors, 0)
    for feature in team_share(team, 0, n_features):
        value = row[feature] - origin[feature]
        factor[feature] = value * np.float32(-2 if is_left else 1)
        square += value * value
    square = team_sum(team, square)
    if team_lane(team) == 0:
        factor[n_features] = as_element(factors, 1) if is_left else square
        squares[position] = square


def _sparse_blocks(index: InvertedIndex, queries: SparseRows, fitted: SparseRows) -> Blocks:
    device, n_columns = index.device, index.order.size
    sides = [
        _Normed(rows, segment_sum(device, rows.matrix.indptr, rows.matrix.data * rows.matrix.data))
        for rows in (queries, fitted)
    ]
    lists = transposed(device, fitted.matrix)
    for run in _runs(index, queries.matrix.n_rows):
        block = device.empty((run.stop - run.start, n_columns), index.dtype)
        device.for_each_team(_measure_row, len(block), run.start, *sides, lists, block, width=32)
        yield run, Lines(block, n_columns)


@kernel
def _measure_row(
    team: Team, line: int, first: int, queries: _Normed, fitted: _Normed, lists: Csr, block: Array
) -> None:
    """A team owns a line of the block. It sums the query's products there, then makes distances."""
    row, matrix, found = first + line, queries.rows.matrix, advance(block, line * lists.n_columns)
    for column in team_share(team, 0, lists.n_columns):
        found[column] = as_element(found, 0)
    team_barrier(team)
    for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
        feature, value = matrix.indices[entry], matrix.data[entry]
        for place in team_share(team, lists.indptr[feature], lists.indptr[feature + 1]):
            found[lists.indices[place]] += value * lists.data[place]
        team_barrier(team)
    for column in team_share(team, 0, lists.n_columns):
        squares = queries.squares[row] + fitted.squares[column]
        found[column] = squares - np.float32(2) * found[column]
        if found[column] < squares * np.float32(_LEAST_SHARE):
            found[column] = queries.rows.reduced_distance(row, fitted.rows, column)
