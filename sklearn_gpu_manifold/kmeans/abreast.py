"""Short rows, measured against a centre many at a time: one to each element of a CPU's vectors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Item, Local, Static, advance, device_function, group_share
from .rows import DenseRows

SHORT_ROW = 64
"""The most features in a batch, which has to stay in the nearest cache."""

# By the bytes of a value. The sums fit AVX2's registers. LLVM unrolls fewer before it vectorises.
_BATCH_ROWS = {4: 64, 8: 48}


class Batch(NamedTuple):
    """Rows that are measured together."""

    size: int
    columns: Array  # their values, a feature after another
    squares: Array  # their squared distances to the last centre


def make_batch(dtype: np.dtype[Any]) -> Batch:
    """A batch in local memory, as a kernel's argument."""
    size = _BATCH_ROWS[dtype.itemsize]
    return Batch(Static(size), Local(dtype, size * SHORT_ROW), Local(dtype, size))


@device_function
def fill_batch(item: Item, batch: Batch, rows: DenseRows, listed: Array, count: int) -> None:
    """Copy `count` listed rows into the batch. The last one also fills the rest."""
    for slot in group_share(item, 0, batch.size):
        values = advance(rows.values, listed[min(slot, count - 1)] * rows.n_features)
        for feature in range(rows.n_features):
            batch.columns[feature * batch.size + slot] = values[feature]


@device_function
def measure_batch(item: Item, batch: Batch, center: Array, n_features: int) -> None:
    """Write the batch's squared distances to a centre. A lane reads only its own rows."""
    for slot in group_share(item, 0, batch.size):
        batch.squares[slot] = 0
    for feature in range(n_features):
        column, value = advance(batch.columns, feature * batch.size), center[feature]
        for slot in group_share(item, 0, batch.size):
            batch.squares[slot] += (column[slot] - value) * (column[slot] - value)
