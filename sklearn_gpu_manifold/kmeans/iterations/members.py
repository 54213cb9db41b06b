"""Adds up, from their rows, the clusters that have no slot in partial sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...backend import (
    ALONE,
    Array,
    Item,
    Local,
    Scalar,
    advance,
    atomic_add,
    device_function,
    kernel,
    prefetch,
)
from ..rows import SparseRows
from ..samples import Samples, Weights
from ..sums import LASTING_ENTRIES, Sums, first_feature, move_values

_BATCH_ROWS = 64  # a cluster's rows lie apart, so this many are fetched before any is added


class Members(NamedTuple):
    """Each cluster's rows, as a linked list that ends with -1."""

    firsts: Array
    links: Array  # for each row, the next of its cluster
    n_taken: Array  # how many clusters the update has begun
    batch: Array  # local memory


def make_members(samples: Samples, n_clusters: int) -> Members:
    """Room for the lists."""
    arrays = (samples.device.empty(size, np.int32) for size in (n_clusters, samples.n_rows, 1))
    return Members._make([*arrays, Local(np.int64, _BATCH_ROWS)])


def link_members(samples: Samples, members: Members, nearest: Array) -> None:
    """List the rows by their positions in `nearest`. It only launches."""
    arguments = (members, members.firsts.size, nearest, nearest.size)
    samples.device.for_each_group(_link_rows, 1, *arguments, lanes=1)


@device_function
def sum_members(
    sums: Sums, scratch: int, rows: SparseRows, weights: Weights, members: Members, cluster: int
) -> Scalar:
    """Lend a cluster a scratch slot, and add up its rows there. Return the number of entries."""
    sums.slots[cluster] = sums.n_lasting + scratch
    first, n_entries = first_feature(sums, 0, cluster), 0
    row: Scalar = np.int64(members.firsts[cluster])
    while row >= 0:
        count = 0
        while row >= 0 and count < _BATCH_ROWS:
            members.batch[count] = row
            prefetch(rows.indptr, row)
            row, count = np.int64(members.links[row]), count + 1
        for place in range(count):
            start, stop = rows.entry_span(members.batch[place])
            n_entries += stop - start
            for entry in (start, stop - 1):
                prefetch(rows.values, entry)
                prefetch(rows.indices, entry)
        for place in range(count):
            member = members.batch[place]
            move_values(ALONE, sums, rows, member, weights.row_weight(member), -1, first)
    return n_entries


@device_function
def release_slot(sums: Sums, cluster: int, n_entries: int) -> None:
    """Clear a cluster's scratch slot. A large one's sums go to a lasting slot, if one is left."""
    scratch = first_feature(sums, 0, cluster)
    sums.slots[cluster] = -1
    if n_entries >= LASTING_ENTRIES * sums.n_features:
        slot = atomic_add(sums.slots, sums.n_clusters, 1) + 1
        sums.slots[cluster] = slot if slot < sums.n_lasting else -1
    lasting = first_feature(sums, 0, cluster)
    for limb in range(sums.n_limbs):
        digits = advance(sums.digits, limb * sums.limb_stride)
        for feature in range(sums.n_features if lasting >= 0 else 0):
            digits[lasting + feature] = digits[scratch + feature]
        for feature in range(sums.n_features):
            digits[scratch + feature] = 0


@kernel
def _link_rows(item: Item, members: Members, n_clusters: int, nearest: Array, n_rows: int) -> None:
    """A lone lane writes all the lists, each in ascending order."""
    members.n_taken[0] = 0
    for cluster in range(n_clusters):
        members.firsts[cluster] = -1
    for row in range(n_rows - 1, -1, -1):
        cluster = nearest[row]
        members.links[row], members.firsts[cluster] = members.firsts[cluster], row
