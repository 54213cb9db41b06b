"""The clusters' sums, in fixed point.

Integer sums do not depend on the order of their terms, and subtracting a row undoes adding it. So
only rows that change cluster touch them, and no error builds up. A sum is a few int64 *limbs*, each
a digit in base `radix`, with enough digits for the range of the values and of the weights.

Wide sparse rows would need far more sums than they have entries. Groups that are threads keep
*partial* sums: every cluster's weight, but the features of only the largest few, each in a *slot*.
The update adds up any other cluster from its rows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Scalar,
    Static,
    Team,
    advance,
    as_element,
    atomic_add,
    device_function,
    team_lane,
    team_share,
    whole_part,
)
from .lists import nonzero_bits
from .rows import Rows, SparseRows
from .samples import Samples, Weights

_GUARD_BITS = 16  # values this much smaller than the typical one keep all of their digits
_MOST_LIMBS = 6
# Copies of the sums spare a thread its atomics, and spread a GPU's over more addresses. Each has
# to be read for every update, so together they may have this many elements.
_PRIVATE_ELEMENTS = 2**22
_SHARED_ELEMENTS = 2**15
_MOST_SHARED_COPIES = 16
# Past both of these, adding up the clusters again costs about what keeping their sums does.
_FULL_SUMS_PER_ENTRY, _CACHED_SUMS = 2, 2**18
_CLUSTERS_PER_SCRATCH = 2  # fewer share the update among more threads, but save less memory

LASTING_ENTRIES = 2
"""A cluster with so many entries for each feature is too slow to add up again, and keeps a slot."""


class Sums(NamedTuple):
    """For each copy, cluster and limb: the weighted sum of each feature, then the weight.

    Partial sums have one copy. For each limb it holds all the weights, then the slots.
    """

    digits: Array
    is_changed: Array  # for each cluster, since its centre was last computed
    slots: Array  # if partial: each cluster's slot or -1, then the last slot that was given out
    n_copies: int
    n_clusters: int
    n_limbs: int  # 0 if nothing is to be summed
    n_features: int
    limb_stride: int
    is_private: int  # whether each work-group has a copy to itself
    has_vectors: int  # whether to add to a private copy in vectors, as only a lone lane can
    is_partial: int
    n_lasting: int  # the slots that clusters may keep
    n_scratch: int  # the slots after those, one for each work-group of the update
    radix: float
    value_scale: float
    weight_scale: float  # 1 where the weight is a plain count


def make_sums(samples: Samples, n_clusters: int, has_all_rows: bool = False) -> Sums:
    """Sums of zero, for `n_clusters` clusters. Only with `has_all_rows` may they be partial."""
    device, n_features = samples.device, samples.rows.n_features
    limb_bits = 62 - samples.n_summed.bit_length()
    spread = max(samples.magnitude / samples.typical, 1) / samples.least_weight
    n_bits = np.finfo(samples.dtype).nmant + _GUARD_BITS + math.log2(min(spread, 2.0**300))
    n_limbs = min(math.ceil(n_bits / limb_bits), _MOST_LIMBS)
    n_lasting, n_scratch = _slot_counts(samples, n_clusters) if has_all_rows else (0, 0)
    if n_scratch:
        stride = n_clusters + (n_lasting + n_scratch) * n_features
        size, n_copies, is_private = n_limbs * stride, 1, samples.n_workers == 1
    else:
        stride = n_features + 1
        size = n_clusters * n_limbs * stride
        n_copies, is_private = _copies(samples, size)
    is_changed = device.zeros(n_clusters, np.int32)
    return Sums(
        device.zeros(n_copies * size, np.int64),
        is_changed,
        device.full(n_clusters + 1, -1, np.int32) if n_scratch else is_changed,
        *(n_copies, n_clusters, n_limbs, n_features, stride, is_private),
        *(Static(device.groups_are_threads), Static(n_scratch > 0), n_lasting, n_scratch),
        radix=2.0**limb_bits,
        value_scale=2.0 ** min(limb_bits - math.frexp(samples.magnitude)[1], 126),
        weight_scale=2.0**limb_bits if samples.weights.step else 1.0,
    )


def clear_sums(sums: Sums) -> None:
    """Make the sums what `make_sums` gave."""
    sums.digits[:], sums.is_changed[:] = np.int64(0), np.int32(0)
    if sums.is_partial:
        sums.slots[:] = np.int32(-1)


def no_sums(samples: Samples) -> Sums:
    """A stand-in for an assignment that updates no centres."""
    digits, flags = samples.device.empty(1, np.int64), samples.device.empty(1, np.int32)
    layout = False, Static(samples.device.groups_are_threads), Static(False), 0, 0
    return Sums(digits, flags, flags, 1, 0, 0, 0, 0, *layout, 1.0, 1.0, 1.0)


def _slot_counts(samples: Samples, n_clusters: int) -> tuple[int, int]:
    """The lasting and the scratch slots of partial sums. None of either where full ones suit."""
    rows, device = samples.rows, samples.device
    most_full = max(_FULL_SUMS_PER_ENTRY * (rows.values.size + samples.n_rows), _CACHED_SUMS)
    are_many = isinstance(rows, SparseRows) and n_clusters * rows.n_features > most_full
    if not (are_many and device.groups_are_threads):
        return 0, 0
    n_scratch = min(device.concurrency, -(-n_clusters // _CLUSTERS_PER_SCRATCH))
    return rows.values.size // (LASTING_ENTRIES * rows.n_features), n_scratch


def _copies(samples: Samples, size: int) -> tuple[int, bool]:
    """How many copies to keep of full sums of this size, and whether they are private."""
    n_workers = samples.n_workers
    is_private = not samples.device.is_wide and size * (n_workers - 1) <= _PRIVATE_ELEMENTS
    is_private &= size < samples.rows.values.size or n_workers == 1
    n_shared = min(max(_SHARED_ELEMENTS // size, 1), _MOST_SHARED_COPIES, n_workers)
    return n_workers if is_private else n_shared, is_private


@device_function
def move_row(
    team: Team,
    sums: Sums,
    copy: int,
    rows: Rows,
    weights: Weights,
    row: Scalar,
    source: Scalar,
    target: Scalar,
) -> None:
    """Take a row out of one cluster's sums, unless `source` is negative, and add it to another."""
    weight, leaves = weights.row_weight(row), source >= 0
    leaving = first_feature(sums, copy, source) if leaves else -1
    move_values(team, sums, rows, row, weight, leaving, first_feature(sums, copy, target))
    if team_lane(team) == 0:
        leaving = _weight(sums, copy, source) if leaves else -1
        scaled = weight * sums.weight_scale
        _transfer(sums, leaving, _weight(sums, copy, target), 0, scaled, rows.values)
        for cluster in (source, target):
            if cluster >= 0 and sums.is_changed[cluster] == 0:
                sums.is_changed[cluster] = 1


@device_function
def move_values(
    team: Team,
    sums: Sums,
    rows: Rows,
    row: Scalar,
    weight: Scalar,
    leaving: Scalar,
    joining: Scalar,
) -> None:
    """Move a row's values from one `first_feature` to another. A negative one is left alone."""
    if sums.has_vectors and sums.is_private and sums.n_limbs <= 2:
        if joining >= 0:
            _add_privately(team, sums, rows, row, weight, joining, 1)
        if leaving >= 0:
            _add_privately(team, sums, rows, row, weight, leaving, -1)
    elif leaving >= 0 or joining >= 0:
        (start, stop), values = rows.entry_span(row), rows.values
        for entry in team_share(team, start, stop):
            value = values[entry] * sums.value_scale * weight
            _transfer(sums, leaving, joining, rows.entry_feature(entry, start), value, values)


@device_function
def first_feature(sums: Sums, copy: int, cluster: Scalar) -> Scalar:
    """Where the first limbs of a cluster's features start in `digits`. -1 if it has no slot."""
    if sums.is_partial:
        slot = sums.slots[cluster]
        return sums.n_clusters + slot * sums.n_features if slot >= 0 else -1
    return (copy * sums.n_clusters + cluster) * sums.n_limbs * sums.limb_stride


@device_function
def cluster_weight(sums: Sums, cluster: int, like: Array) -> Scalar:
    """A cluster's weight in units of the first limb, in the type of `like`. Zero if it is empty."""
    weight = as_element(like, 0)
    for limb in range(sums.n_limbs - 1, -1, -1):
        digit = _digit(sums, _weight(sums, 0, cluster), limb)
        weight = weight / sums.radix + as_element(like, digit)
    return weight


@device_function
def cluster_mean(sums: Sums, cluster: int, feature: int, weight: Scalar, like: Array) -> Scalar:
    """The weighted mean of one feature over a cluster whose `cluster_weight` is not zero."""
    mean = as_element(like, 0)
    for limb in range(sums.n_limbs - 1, -1, -1):
        mean /= sums.radix
        digit = _digit(sums, first_feature(sums, 0, cluster) + feature, limb)
        if digit == 0:
            continue
        if sums.weight_scale == 1:  # whole division, so that the mean of equal rows is that row
            count = _digit(sums, _weight(sums, 0, cluster), 0)
            whole = np.int64(np.uint64(abs(digit)) // np.uint64(count)) * (1 if digit > 0 else -1)
            mean += as_element(like, digit - whole * count) / weight
            mean += as_element(like, whole)
        else:
            mean += as_element(like, digit) / (weight / sums.weight_scale)
    return mean / sums.value_scale


@device_function
def summed_features(sums: Sums, cluster: int, first: int, step: int, count: int) -> Scalar:
    """A bit for each of `count` features, `step` apart, that is set if its sum may not be zero."""
    bits = np.int64(0)
    for copy in range(sums.n_copies):
        for limb in range(sums.n_limbs):
            index = first_feature(sums, copy, cluster) + limb * sums.limb_stride + first
            bits |= nonzero_bits(advance(sums.digits, index), step, count)
    return bits


@device_function
def _weight(sums: Sums, copy: int, cluster: Scalar) -> Scalar:
    """Where the first limb of a cluster's weight lies in `digits`."""
    return cluster if sums.is_partial else first_feature(sums, copy, cluster) + sums.n_features


@device_function
def _digit(sums: Sums, index: Scalar, limb: int) -> Scalar:
    """A limb of the sum that starts at `index` in the first copy, over all copies."""
    place = index + limb * sums.limb_stride
    total, copy_stride = sums.digits[place], sums.n_clusters * sums.n_limbs * sums.limb_stride
    for copy in range(1, sums.n_copies):
        total += sums.digits[place + copy * copy_stride]
    return total


@device_function
def _add_privately(
    team: Team, sums: Sums, rows: Rows, row: Scalar, weight: Scalar, first: Scalar, sign: int
) -> None:
    """Add a row to sums of one or two limbs, or subtract it, in a loop that vectorises."""
    (start, stop), values, digits = rows.entry_span(row), rows.values, advance(sums.digits, first)
    for entry in team_share(team, start, stop):
        value, feature = values[entry] * sums.value_scale * weight, rows.entry_feature(entry, start)
        digits[feature] += sign * np.int64(value)
        if sums.n_limbs == 2:
            digits[sums.limb_stride + feature] += sign * np.int64(_rest(sums, value, values))


@device_function
def _transfer(
    sums: Sums, leaving: Scalar, joining: Scalar, offset: Scalar, value: Scalar, like: Array
) -> None:
    """Move one value, limb by limb until nothing is left of it. Most need one limb."""
    for _ in range(sums.n_limbs):
        digit = np.int64(value)
        if joining >= 0:
            _add(sums, joining + offset, digit)
        if leaving >= 0:
            _add(sums, leaving + offset, -digit)
        value = _rest(sums, value, like)
        if value == 0:
            break
        offset += sums.limb_stride


@device_function
def _add(sums: Sums, index: Scalar, digit: Scalar) -> None:
    if sums.is_private:
        sums.digits[index] += digit
    elif digit != 0:
        atomic_add(sums.digits, index, digit)


@device_function
def _rest(sums: Sums, value: Scalar, like: Array) -> Scalar:
    """What one limb leaves of a value, in units of the next."""
    return (value - whole_part(like, value)) * sums.radix
