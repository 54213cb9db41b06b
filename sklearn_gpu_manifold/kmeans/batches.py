"""How a CPU measures a *batch* of dense rows against every centre, with its sums in registers.

As a rule the rows are turned into columns, so that each is one element of a vector. That goes a
*span* of features at a time, which stays in the nearest cache while the centres pass over it. Where
too few centres would repay the turning, a row is read in place against four of them at once.

It is all the work of one lane, so only for devices that `has_batches` accepts.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Local,
    Static,
    advance,
    as_element,
    device_function,
    prefetch,
)
from .rows import Centers, DenseRows

# By the bytes of a value. The sums fit AVX2's registers. LLVM unrolls fewer before it vectorises.
_BATCH_ROWS = {4: 64, 8: 48}
_SPAN = 32  # a longer one leaves room for fewer partial sums
_BATCH_BYTES = 26 * 2**10  # most of the nearest cache
_BLOCK_WORK = 2**19  # differences. Fewer share out more evenly, but threads queue for the blocks.
_FEATURES_PER_FOUR = 32  # turning this many takes as long as adding up four centres' vectors


class Batch(NamedTuple):
    """Rows that are measured together."""

    size: int
    columns: Array  # a span of their values, a feature after another
    squares: Array  # their squared distances to the last centre
    n_partials: int
    partials: Array  # for that many centres, the sums over the earlier spans


def has_batches(device: Device) -> bool:
    """Whether one lane can be a core. Shared among lanes, a batch is several times slower."""
    return not device.is_wide


def make_batch(dtype: np.dtype[Any]) -> Batch:
    """A batch in local memory, as a kernel's argument."""
    size = _BATCH_ROWS[dtype.itemsize]
    n_partials = _BATCH_BYTES // (size * dtype.itemsize) - _SPAN
    columns, squares, partials = (Local(dtype, size * n) for n in (_SPAN, 1, n_partials))
    return Batch(Static(size), columns, squares, Static(n_partials), partials)


def block_size(batch: Batch, centers: Centers) -> int:
    """How many rows a work-group should own, if it measures them all: whole batches."""
    return batch.size * (_BLOCK_WORK // (batch.size * centers.values.size) + 1)


@device_function
def list_run(batch: Batch, listed: Array, start: int, stop: int) -> int:
    """List a batch's worth of the rows from `start` to `stop`, and return how many there are."""
    for slot in range(batch.size):
        listed[slot] = start + slot
    return min(batch.size, stop - start)


@device_function
def measure_listed(
    batch: Batch, rows: DenseRows, listed: Array, count: int, centers: Centers, consumer: Any
) -> None:
    """Measure `count` listed rows against every centre.

    `consumer.take_squares(batch, center)` is called for each centre, in order.
    """
    if (centers.size + 3) // 4 * _FEATURES_PER_FOUR < rows.n_features:
        _measure_in_place(batch, rows, listed, count, centers, consumer)
    else:
        _measure_in_columns(batch, rows, listed, count, centers, consumer)


@device_function
def _measure_in_place(
    batch: Batch, rows: DenseRows, listed: Array, count: int, centers: Centers, consumer: Any
) -> None:
    n_features, last = rows.n_features, centers.size - 1
    for first in range(0, centers.size, 4):
        a = advance(centers.values, first * n_features)
        b = advance(centers.values, min(first + 1, last) * n_features)
        c = advance(centers.values, min(first + 2, last) * n_features)
        d = advance(centers.values, min(first + 3, last) * n_features)
        for slot in range(count):
            values = advance(rows.values, listed[slot] * n_features)
            to_a = to_b = to_c = to_d = as_element(values, 0)
            for feature in range(n_features):
                value = values[feature]
                to_a += (value - a[feature]) * (value - a[feature])
                to_b += (value - b[feature]) * (value - b[feature])
                to_c += (value - c[feature]) * (value - c[feature])
                to_d += (value - d[feature]) * (value - d[feature])
            sums = advance(batch.partials, slot)
            sums[0], sums[batch.size] = to_a, to_b
            sums[2 * batch.size], sums[3 * batch.size] = to_c, to_d
        for center in range(first, min(first + 4, centers.size)):
            for slot in range(batch.size):
                batch.squares[slot] = batch.partials[(center - first) * batch.size + slot]
            consumer.take_squares(batch, center)


@device_function
def _measure_in_columns(
    batch: Batch, rows: DenseRows, listed: Array, count: int, centers: Centers, consumer: Any
) -> None:
    n_features = rows.n_features
    n_together = centers.size if n_features <= _SPAN else batch.n_partials
    for first in range(0, centers.size, n_together):
        for start in range(0, n_features, _SPAN):
            width = min(_SPAN, n_features - start)
            _fill(batch, rows, listed, count, start, width)
            for center in range(first, min(first + n_together, centers.size)):
                values = advance(centers.values, center * n_features + start)
                measure_columns(batch, batch.columns, values, width)
                partials = advance(batch.partials, (center - first) * batch.size)
                if start > 0:
                    for slot in range(batch.size):
                        batch.squares[slot] += partials[slot]
                if start + width < n_features:
                    for slot in range(batch.size):
                        partials[slot] = batch.squares[slot]
                else:
                    consumer.take_squares(batch, center)


@device_function
def measure_columns(batch: Batch, columns: Array, center: Array, width: int) -> None:
    """Write the squared distances from a centre to a batch with these columns."""
    for slot in range(batch.size):
        batch.squares[slot] = 0
    for feature in range(width):
        column, value = advance(columns, feature * batch.size), center[feature]
        for slot in range(batch.size):
            difference = value - column[slot]  # this way round, x86 needs no separate load
            batch.squares[slot] += difference * difference


@device_function
def _fill(batch: Batch, rows: DenseRows, listed: Array, count: int, start: int, width: int) -> None:
    """Copy a span of `count` listed rows, four at a time. The last one also fills the rest."""
    n_features, last = rows.n_features, count - 1
    for four in range(batch.size // 4):
        a = advance(rows.values, listed[min(4 * four, last)] * n_features + start)
        b = advance(rows.values, listed[min(4 * four + 1, last)] * n_features + start)
        c = advance(rows.values, listed[min(4 * four + 2, last)] * n_features + start)
        d = advance(rows.values, listed[min(4 * four + 3, last)] * n_features + start)
        for feature in range(width):
            column = advance(batch.columns, feature * batch.size + 4 * four)
            prefetch(a, (batch.size + (feature & 3)) * n_features + feature)  # the next batch
            values = a[feature], b[feature], c[feature], d[feature]
            column[0], column[1], column[2], column[3] = values
