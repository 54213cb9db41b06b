"""The clusters' sums, in fixed point.

Integer sums do not depend on the order of their terms, and subtracting a row undoes adding it. So
only rows that change cluster touch them, and no error builds up. A sum is a few int64 *limbs*, each
a digit in base `radix`, with enough digits for the range of the values and of the weights.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Scalar,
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
from .rows import Rows
from .samples import Samples, Weights

_GUARD_BITS = 16  # values this much smaller than the typical one keep all of their digits
_MOST_LIMBS = 6
# Copies of the sums spare a thread its atomics, and spread a GPU's over more addresses. Each has
# to be read for every update, so together they may have this many elements.
_PRIVATE_ELEMENTS = 2**22
_SHARED_ELEMENTS = 2**15
_MOST_SHARED_COPIES = 16


class Sums(NamedTuple):
    """For each copy, cluster and limb: the weighted sum of each feature, then the weight."""

    digits: Array
    is_changed: Array  # for each cluster, since its centre was last computed
    n_copies: int
    n_clusters: int
    n_limbs: int  # 0 if nothing is to be summed
    n_features: int
    is_private: int  # whether each work-group has a copy to itself
    radix: float
    value_scale: float
    weight_scale: float  # 1 where the weight is a plain count


def make_sums(samples: Samples, n_clusters: int) -> Sums:
    """Sums of zero, for `n_clusters` clusters."""
    device, n_features = samples.device, samples.rows.n_features
    limb_bits = 62 - samples.n_summed.bit_length()
    spread = max(samples.magnitude / samples.typical, 1) / samples.least_weight
    n_bits = np.finfo(samples.dtype).nmant + _GUARD_BITS + math.log2(min(spread, 2.0**300))
    n_limbs = min(math.ceil(n_bits / limb_bits), _MOST_LIMBS)
    size = n_clusters * n_limbs * (n_features + 1)
    is_private = not device.is_wide and size * (samples.n_workers - 1) <= _PRIVATE_ELEMENTS
    is_private &= size < samples.rows.values.size or samples.n_workers == 1
    n_shared = min(max(_SHARED_ELEMENTS // size, 1), _MOST_SHARED_COPIES, samples.n_workers)
    n_copies = samples.n_workers if is_private else n_shared
    return Sums(
        device.zeros(n_copies * size, np.int64),
        device.zeros(n_clusters, np.int32),
        *(n_copies, n_clusters, n_limbs, n_features, is_private),
        radix=2.0**limb_bits,
        value_scale=2.0 ** min(limb_bits - math.frexp(samples.magnitude)[1], 126),
        weight_scale=2.0**limb_bits if samples.weights.step else 1.0,
    )


def no_sums(samples: Samples) -> Sums:
    """A stand-in for an assignment that updates no centres."""
    unused = samples.device.empty(1, np.int64), samples.device.empty(1, np.int32)
    return Sums(*unused, 1, 0, 0, 0, False, 1.0, 1.0, 1.0)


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
    weight = weights.row_weight(row)
    leaving, joining = _cluster(sums, copy, source), _cluster(sums, copy, target)
    (start, stop), values, leaves = rows.entry_span(row), rows.values, source >= 0
    if sums.is_private and sums.n_limbs <= 2:
        _move_privately(team, sums, joining, rows, row, weight, 1)
        if leaves:
            _move_privately(team, sums, leaving, rows, row, weight, -1)
    else:
        for entry in team_share(team, start, stop):
            value = values[entry] * sums.value_scale * weight
            feature = rows.entry_feature(entry, start)
            _transfer(sums, leaving, joining, leaves, feature, value, values)
    if team_lane(team) == 0:
        scaled = weight * sums.weight_scale
        _transfer(sums, leaving, joining, leaves, sums.n_features, scaled, values)
        for cluster in (source, target):
            if cluster >= 0 and sums.is_changed[cluster] == 0:
                sums.is_changed[cluster] = 1


@device_function
def cluster_weight(sums: Sums, cluster: int, like: Array) -> Scalar:
    """A cluster's weight in units of the first limb, in the type of `like`. Zero if it is empty."""
    weight = as_element(like, 0)
    for limb in range(sums.n_limbs - 1, -1, -1):
        digit = _digit(sums, cluster, limb, sums.n_features)
        weight = weight / sums.radix + as_element(like, digit)
    return weight


@device_function
def cluster_mean(sums: Sums, cluster: int, feature: int, weight: Scalar, like: Array) -> Scalar:
    """The weighted mean of one feature over a cluster whose `cluster_weight` is not zero."""
    mean = as_element(like, 0)
    for limb in range(sums.n_limbs - 1, -1, -1):
        mean /= sums.radix
        digit = _digit(sums, cluster, limb, feature)
        if digit == 0:
            continue
        if sums.weight_scale == 1:  # whole division, so that the mean of equal rows is that row
            count = _digit(sums, cluster, 0, sums.n_features)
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
            digits = advance(_cluster(sums, copy, cluster), limb * (sums.n_features + 1) + first)
            bits |= nonzero_bits(digits, step, count)
    return bits


@device_function
def _cluster(sums: Sums, copy: int, cluster: int) -> Array:
    size = sums.n_limbs * (sums.n_features + 1)
    return advance(sums.digits, (copy * sums.n_clusters + cluster) * size)


@device_function
def _digit(sums: Sums, cluster: int, limb: int, feature: int) -> Scalar:
    total = 0
    for copy in range(sums.n_copies):
        total += _cluster(sums, copy, cluster)[limb * (sums.n_features + 1) + feature]
    return total


@device_function
def _move_privately(
    team: Team, sums: Sums, digits: Array, rows: Rows, row: Scalar, weight: Scalar, sign: int
) -> None:
    """Add a row to sums of one or two limbs, or subtract it, in a loop that vectorises."""
    (start, stop), values = rows.entry_span(row), rows.values
    for entry in team_share(team, start, stop):
        value, feature = values[entry] * sums.value_scale * weight, rows.entry_feature(entry, start)
        digits[feature] += sign * np.int64(value)
        if sums.n_limbs == 2:
            digits[sums.n_features + 1 + feature] += sign * np.int64(_rest(sums, value, values))


@device_function
def _rest(sums: Sums, value: Scalar, like: Array) -> Scalar:
    """What one limb leaves of a value, in units of the next."""
    return (value - whole_part(like, value)) * sums.radix


@device_function
def _transfer(
    sums: Sums,
    leaving: Array,
    joining: Array,
    is_leaving: bool,
    index: int,
    value: Scalar,
    like: Array,
) -> None:
    """Move one value, limb by limb until nothing is left of it. Most need one limb."""
    for _ in range(sums.n_limbs):
        digit = np.int64(value)
        if sums.is_private:
            joining[index] += digit
            if is_leaving:
                leaving[index] -= digit
        elif digit != 0:
            atomic_add(joining, index, digit)
            if is_leaving:
                atomic_add(leaving, index, -digit)
        value = _rest(sums, value, like)
        if value == 0:
            break
        index += sums.n_features + 1
