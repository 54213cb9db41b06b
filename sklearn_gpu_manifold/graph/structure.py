"""Builds a CSR matrix and rearranges its entries, in an order that no thread count changes."""

from __future__ import annotations

import numpy as np

from ..backend import (
    Array,
    Device,
    Item,
    Team,
    advance,
    atomic_add,
    group_id,
    kernel,
    prefetch,
    team_share,
)
from ..matrices import Csr

# Ranking a row is quadratic but stays in cache. Past this length, two transposes are quicker.
_LONGEST_RANKED_ROW = 256
# Entries between a prefetch and its use: enough to hide a miss, few enough to stay in cache.
_LOOKAHEAD = 16
_MOST_SORTED_ENTRIES = 2**31 - 1


def from_neighbors(device: Device, indices: Array, weights: Array, n_columns: int = 0) -> Csr:
    """A view of (n, k) neighbour lists as a CSR matrix, square unless `n_columns` is given."""
    n_rows, n_neighbors = indices.shape
    indptr = device.arange(n_rows + 1, np.int64) * n_neighbors
    return Csr(indptr, indices.reshape(-1), weights.reshape(-1), n_rows, n_columns or n_rows)


def transposed(device: Device, matrix: Csr) -> Csr:
    """The transpose, with sorted rows. Repeated entries and stored zeros are kept."""
    # On a CPU, a long sequential loop for each core beats a sort.
    if not device.is_wide or matrix.indices.size > _MOST_SORTED_ENTRIES:
        return _transposed_by_counting(device, matrix)
    return _transposed_by_sorting(device, matrix)


def sort_rows(device: Device, matrix: Csr, longest_row: int | None = None) -> Csr:
    """A copy with each row in column order. Repeated entries keep their order.

    Giving the length of the `longest_row` saves looking for it.
    """
    if matrix.indices.size == 0:
        return matrix
    if (longest_row or int((matrix.indptr[1:] - matrix.indptr[:-1]).max())) > _LONGEST_RANKED_ROW:
        return transposed(device, transposed(device, matrix))
    result = _like(device, matrix, matrix.indptr, matrix.n_rows, matrix.n_columns)
    device.for_each_team(_rank_row, matrix.n_rows, matrix, result, width=16)
    return result


def _like(device: Device, matrix: Csr, indptr: Array, n_rows: int, n_columns: int) -> Csr:
    size = matrix.indices.size
    entries = device.empty(size, np.int32), device.empty(size, matrix.data.dtype)
    return Csr(indptr, *entries, n_rows, n_columns)


@kernel
def _rank_row(team: Team, row: int, matrix: Csr, result: Csr) -> None:
    """A team owns a row, and writes each entry at the count of those that precede it."""
    start = matrix.indptr[row]
    length = matrix.indptr[row + 1] - start
    columns = advance(matrix.indices, start)
    for entry in team_share(team, 0, length):
        column, rank = columns[entry], np.int32(0)
        for other in range(length):  # an equal column counts only from an earlier place
            bound = np.int32(column + np.int32(np.int32(other) < np.int32(entry)))
            rank = np.int32(rank + np.int32(columns[other] < bound))
        result.indices[start + rank] = column
        result.data[start + rank] = matrix.data[start + entry]


def _transposed_by_counting(device: Device, matrix: Csr) -> Csr:
    """A counting sort, in which each block of rows has its own cursor into each column."""
    n_columns = matrix.n_columns
    if matrix.indices.size == 0:
        return _like(
            device, matrix, device.zeros(n_columns + 1, np.int64), n_columns, matrix.n_rows
        )
    n_blocks = max(1, min(device.concurrency, matrix.indices.size // n_columns))
    block_rows = -(-matrix.n_rows // n_blocks)
    counts = device.zeros((n_blocks, n_columns), np.int32)
    device.for_each_group(_count_columns, n_blocks, matrix, block_rows, counts, lanes=1)
    starts = device.offsets(counts.T.copy().reshape(-1))
    result = _like(device, matrix, starts[::n_blocks].copy(), n_columns, matrix.n_rows)
    cursors = starts[:-1].reshape(n_columns, n_blocks).T.copy()
    device.for_each_group(_deal_entries, n_blocks, matrix, block_rows, cursors, result, lanes=1)
    return result


@kernel
def _count_columns(item: Item, matrix: Csr, block_rows: int, counts: Array) -> None:
    """One lane owns a block of rows, and counts its entries in each column."""
    first = min(group_id(item) * block_rows, matrix.n_rows)
    own = advance(counts, group_id(item) * matrix.n_columns)
    for entry in range(matrix.indptr[first], matrix.indptr[min(first + block_rows, matrix.n_rows)]):
        own[matrix.indices[entry]] += 1


@kernel
def _deal_entries(item: Item, matrix: Csr, block_rows: int, cursors: Array, result: Csr) -> None:
    """One lane owns a block of rows, and appends each entry to its column."""
    first = group_id(item) * block_rows
    own = advance(cursors, group_id(item) * matrix.n_columns)
    last_entry = matrix.indptr[matrix.n_rows] - 1
    for row in range(first, min(first + block_rows, matrix.n_rows)):
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            prefetch(own, matrix.indices[min(entry + 2 * _LOOKAHEAD, last_entry)])
            soon = own[matrix.indices[min(entry + _LOOKAHEAD, last_entry)]]
            prefetch(result.indices, soon)
            prefetch(result.data, soon)
            column = matrix.indices[entry]
            place = own[column]
            own[column] = place + 1
            result.indices[place] = row
            result.data[place] = matrix.data[entry]


def _transposed_by_sorting(device: Device, matrix: Csr) -> Csr:
    order = device.argsort(matrix.indices)
    rows = device.empty(order.size, np.int32)
    counts = device.zeros(matrix.n_columns, np.int32)
    device.for_each_team(_label_entries, matrix.n_rows, matrix, rows, counts, width=16)
    result = _like(device, matrix, device.offsets(counts), matrix.n_columns, matrix.n_rows)
    device.for_each(_gather_entries, order.size, order, rows, matrix.data, result)
    return result


@kernel
def _label_entries(team: Team, row: int, matrix: Csr, rows: Array, counts: Array) -> None:
    """A team owns a row: it marks the row's entries, and counts them by column."""
    for entry in team_share(team, matrix.indptr[row], matrix.indptr[row + 1]):
        rows[entry] = row
        atomic_add(counts, matrix.indices[entry], 1)


@kernel
def _gather_entries(place: int, order: Array, rows: Array, data: Array, result: Csr) -> None:
    """An item owns one entry of the transpose."""
    result.indices[place] = rows[order[place]]
    result.data[place] = data[order[place]]
