"""Copies of large host arrays on all threads, where NumPy would use one."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .declarations import Array, Item, kernel
from .device import Device
from .selection import select_device
from .vocabulary import advance, as_element, group_id

_FEWEST_VALUES = 2**20  # fewer do not repay a compile
_BLOCK_BYTES = 2**17
_PAGE, _HUGE_PAGE = 2**12, 2**21
_TILE_ROWS, _TILE_COLUMNS = 256, 8  # more columns may all fall into one set of the cache


def mapped_empty(cpu: Device, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """`np.empty`, with its pages there. Threads that first wrote to one would each clear it."""
    array = np.empty(shape, dtype)
    skew = array.ctypes.data % _HUGE_PAGE
    n_pages, flat = -(-(skew + array.nbytes) // _HUGE_PAGE), array.reshape(-1).view(np.uint8)
    cpu.for_each_group(_touch_pages, n_pages, skew, flat.size, flat)
    return array


def copy_bytes(cpu: Device, source: NDArray[np.uint8], target: NDArray[np.uint8]) -> None:
    """Copy a vector to the start of another."""
    cpu.for_each_group(_copy_block, -(-source.size // _BLOCK_BYTES), source, source.size, target)


def in_c_order(matrix: NDArray[Any], dtype: DTypeLike, n_jobs: int | None) -> NDArray[Any]:
    """`np.ascontiguousarray`, which is slow for a data frame's columns."""
    is_by_column = matrix.flags.f_contiguous and not matrix.flags.c_contiguous
    is_plain = matrix.flags.aligned and matrix.dtype in (np.float32, np.float64, np.int64)
    if matrix.size < _FEWEST_VALUES or not (is_by_column and is_plain):
        return np.ascontiguousarray(matrix, dtype)
    cpu = select_device("cpu", n_jobs)
    rows = mapped_empty(cpu, matrix.shape, dtype)
    cpu.for_each_group(_transpose_rows, -(-len(rows) // _TILE_ROWS), matrix.T, *rows.shape, rows)
    return rows


@kernel
def _touch_pages(item: Item, skew: int, size: int, values: Array) -> None:
    """One lane owns a huge page. The array starts `skew` bytes into the first."""
    start = group_id(item) * _HUGE_PAGE - skew
    for index in range(max(start, 0), min(start + _HUGE_PAGE, size), _PAGE):
        values[index] = 0


@kernel
def _copy_block(item: Item, source: Array, size: int, target: Array) -> None:
    """One lane owns a block of bytes."""
    start = group_id(item) * _BLOCK_BYTES
    for index in range(start, min(start + _BLOCK_BYTES, size)):
        target[index] = source[index]


@kernel
def _transpose_rows(item: Item, columns: Array, n_rows: int, n_columns: int, rows: Array) -> None:
    """One lane owns a few rows, and fills them a tile at a time."""
    first = group_id(item) * _TILE_ROWS
    for start in range(0, n_columns, _TILE_COLUMNS):
        for row in range(first, min(first + _TILE_ROWS, n_rows)):
            own = advance(rows, row * n_columns)
            for column in range(start, min(start + _TILE_COLUMNS, n_columns)):
                own[column] = as_element(rows, columns[column * n_rows + row])
