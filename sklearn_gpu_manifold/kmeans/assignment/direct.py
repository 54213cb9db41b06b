"""An assignment without the tile, for a CPU core and few centres or short rows.

There, packing a row and ranking its scores take longer than measuring it against every centre.
Each row keeps one lower bound, for all the other centres (Hamerly, "Making k-means even faster",
2010).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...backend import (
    ALONE,
    Array,
    Item,
    Local,
    Scalar,
    Static,
    advance,
    as_element,
    device_function,
    group_id,
    kernel,
)
from ..batches import Batch, block_size, has_batches, list_run, make_batch, measure_listed
from ..rows import Centers, DenseRows, nearer_center
from ..samples import Samples, Weights
from ..sums import Sums, move_row
from .bounds import HAS_MOVED, IS_HALTED, TINY, Bounds, Drift, Queue, loosen_single, upper_bound

_BLOCK_ROWS = 1024  # more fill the batches better, but their list crowds the nearest cache
# The tile becomes quicker past so many centres, and so many bytes of them. That is sooner in
# iterations, which pack the rows once and use its groups. For one pass it goes by a value's bytes.
_FEW_CENTERS = 16, 9000
_FEW_CENTERS_ONCE = {4: (64, 45_000), 8: (40, 27_000)}
_FEW_ROW_BYTES_ONCE = 64  # rows this short take less time to measure than to rank on the tile
_BYTES_TO_RANK = 8  # a centre's cost beside that of its values


class _Leaders(NamedTuple):
    """Local memory for the two least squared distances of each row in a batch."""

    least: Array
    second: Array
    center: Array  # that of the least

    @device_function
    def take_squares(self, batch: Batch, center: int) -> None:
        """Admit the batch's distances to one centre, in a form that vectorises."""
        name = as_element(self.center, center)
        for slot in range(batch.size):
            new, old, second = batch.squares[slot], self.least[slot], self.second[slot]
            leader = self.center[slot]  # LLVM 14 vectorises the choice only if this comes first
            greater = new if new > old else old
            self.second[slot] = greater if greater < second else second
            self.least[slot] = new if new < old else old
            self.center[slot] = name if new < old else leader


def is_direct(samples: Samples, n_clusters: int, once: bool) -> bool:
    """Whether this route is the quicker. With `once`, no later iteration follows."""
    rows = samples.rows
    if not has_batches(samples.device) or not isinstance(rows, DenseRows):
        return False
    row_bytes = rows.n_features * samples.dtype.itemsize
    most, most_bytes = _FEW_CENTERS_ONCE[samples.dtype.itemsize] if once else _FEW_CENTERS
    are_few = n_clusters <= most or n_clusters * (row_bytes + _BYTES_TO_RANK) <= most_bytes
    return are_few or (once and row_bytes <= _FEW_ROW_BYTES_ONCE)


def label_directly(samples: Samples, centers: Centers, squared: Array | None = None) -> Array:
    """The int32 position of each row's nearest centre. Its squared distance goes to `squared`."""
    device, n_rows, batch = samples.device, samples.n_rows, make_batch(samples.dtype)
    nearest, size = device.empty(n_rows, np.int32), block_size(batch, centers)
    device.for_each_group(
        _label_block,
        -(-n_rows // size),
        *(samples.rows, centers, samples.slack, n_rows, size, nearest),
        *(squared is not None, centers.values if squared is None else squared),
        *(batch, _make_leaders(samples, batch), Local(np.int32, batch.size)),
        lanes=1,
    )
    return nearest


def assign_directly(
    samples: Samples,
    centers: Centers,
    bounds: Bounds,
    drift: Drift,
    queue: Queue,
    sums: Sums,
    subset: Array | None,
) -> None:
    """`assign_rows`, with all centres in one group. Of the queue it uses only the counters."""
    n_rows, batch, one = queue.rows.size, make_batch(samples.dtype), Static(1)
    size = samples.share(n_rows, _BLOCK_ROWS)
    is_fixed = sums.is_private or samples.n_workers == 1
    n_workers = samples.n_workers if is_fixed else -(-n_rows // size)
    samples.device.for_each_group(
        _assign_blocks,
        n_workers,
        *(n_workers, samples.rows, samples.weights, centers),
        *(bounds._replace(n_groups=one, row_stride=one), drift, queue.counters, sums, n_rows, size),
        *(subset is not None, queue.rows if subset is None else subset),
        *(batch, _make_leaders(samples, batch), Local(np.int32, _BLOCK_ROWS)),
        lanes=1,
    )


def _make_leaders(samples: Samples, batch: Batch) -> _Leaders:
    reals = Local(samples.dtype, batch.size)
    return _Leaders(reals, reals, Local(f"int{8 * samples.dtype.itemsize}", batch.size))


@kernel
def _label_block(
    item: Item,
    rows: DenseRows,
    centers: Centers,
    slack: float,
    n_rows: int,
    size: int,
    nearest: Array,
    has_squared: int,
    squared: Array,
    batch: Batch,
    leaders: _Leaders,
    listed: Array,
) -> None:
    """A group owns a block of rows, and writes their centres and, if asked, the distances."""
    stop = min((group_id(item) + 1) * size, n_rows)
    for start in range(group_id(item) * size, stop, batch.size):
        count = list_run(batch, listed, start, stop)
        _find_leaders(rows, centers, slack, listed, count, batch, leaders)
        for slot in range(count):
            nearest[start + slot] = leaders.center[slot]
        for slot in range(count if has_squared else 0):
            squared[start + slot] = leaders.least[slot]


@kernel
def _assign_blocks(
    item: Item,
    n_workers: int,
    rows: DenseRows,
    weights: Weights,
    centers: Centers,
    bounds: Bounds,
    drift: Drift,
    counters: Array,
    sums: Sums,
    n_rows: int,
    size: int,
    has_subset: int,
    subset: Array,
    batch: Batch,
    leaders: _Leaders,
    doubtful: Array,
) -> None:
    """A group takes blocks of rows in turn. It writes their centres and bounds, and their moves."""
    if counters[IS_HALTED]:
        return
    copy = group_id(item) % sums.n_copies
    for start in range(group_id(item) * size, n_rows, n_workers * size):
        n_block = min(size, n_rows - start)
        n_doubtful = _list_doubtful(bounds, drift, start, n_block, has_subset, subset, doubtful)
        for base in range(0, n_doubtful, batch.size):
            listed, n_listed = advance(doubtful, base), min(batch.size, n_doubtful - base)
            _find_leaders(rows, centers, bounds.slack, listed, n_listed, batch, leaders)
            for slot in range(n_listed):
                row: Scalar = np.int64(listed[slot])
                own, best = _follow_leader(bounds, row, leaders, slot)
                if best != own and sums.n_limbs > 0:
                    move_row(ALONE, sums, copy, rows, weights, row, own, best)
                    if counters[HAS_MOVED] == 0:
                        counters[HAS_MOVED] = 1


@device_function
def _list_doubtful(
    bounds: Bounds,
    drift: Drift,
    start: int,
    count: int,
    has_subset: int,
    subset: Array,
    doubtful: Array,
) -> int:
    """Loosen a block's bounds, and list and count the rows that they no longer settle."""
    n_doubtful = 0
    for place in range(count):
        row = subset[start + place] if has_subset else start + place
        doubtful[place] = row if loosen_single(bounds, drift, row) else -1
    for place in range(count):  # apart, or a row's reads wait for the last one's test
        doubtful[n_doubtful] = row = doubtful[place]
        n_doubtful += row >= 0
    return n_doubtful


@device_function
def _follow_leader(bounds: Bounds, row: int, leaders: _Leaders, slot: int) -> tuple[Scalar, Scalar]:
    """A row's centre before and after. One with none yet stays so if it has met a nearer before."""
    own, upper = np.int64(bounds.nearest[row]), upper_bound(bounds, leaders.least[slot])
    if own < 0 and upper > bounds.upper[row]:
        return own, own
    bounds.nearest[row], bounds.upper[row] = leaders.center[slot], upper
    bounds.lower[row] = math.sqrt(np.float32(leaders.second[slot]))
    return own, np.int64(leaders.center[slot])


@device_function
def _find_leaders(
    rows: DenseRows,
    centers: Centers,
    slack: float,
    listed: Array,
    count: int,
    batch: Batch,
    leaders: _Leaders,
) -> None:
    """Rank the centres for `count` listed rows. Close calls are taken one by one."""
    for slot in range(batch.size):
        leaders.least[slot] = leaders.second[slot] = np.float32(np.inf)
    measure_listed(batch, rows, listed, count, centers, leaders)
    for slot in range(count):
        if leaders.second[slot] <= leaders.least[slot] * (slack * slack) + np.float32(TINY * TINY):
            _rank_exactly(rows, centers, np.int64(listed[slot]), leaders, slot)


@device_function
def _rank_exactly(
    rows: DenseRows, centers: Centers, row: Scalar, leaders: _Leaders, slot: int
) -> None:
    """Go by `center_distance` and its rounding, so that every route gives the same label."""
    least = second = as_element(rows.values, np.inf)
    best = -1
    for other in range(centers.size):
        distance = rows.center_distance(ALONE, row, centers, other)
        best, least, _, distance = nearer_center(centers, best, least, other, distance)
        second = min(second, distance)
    leaders.least[slot], leaders.second[slot], leaders.center[slot] = least, second, best
