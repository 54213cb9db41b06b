"""Portable device functions that many kernels need: random draws and sums over a work-group."""

from __future__ import annotations

import numpy as np

from .declarations import Array, Item, Scalar, device_function
from .vocabulary import group_barrier, local_id, local_range


@device_function
def scramble(value: Scalar) -> Scalar:
    """A well-mixed bijection of 32-bit integers, with the multipliers of Wellons' lowbias32."""
    bits = np.uint32(value)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@device_function
def random_bits(key: Scalar, counter: Scalar) -> Scalar:
    """32 random bits for a pair of integers. Nest it for more: `(random_bits(seed, step), i)`."""
    return scramble(np.uint32(scramble(key) + np.uint32(counter) * np.uint32(0x9E3779B9)))


@device_function
def random_below(bits: Scalar, stop: Scalar) -> Scalar:
    """An int32 in `range(stop)`, from 32 random bits."""
    return np.int32((np.uint64(bits) * np.uint64(np.uint32(stop))) >> np.uint64(32))


@device_function
def random_unit(bits: Scalar) -> Scalar:
    """A float32 in [0, 1), from 32 random bits."""
    return np.float32(np.int32(bits >> np.uint32(8))) * np.float32(2.0**-24)


@device_function
def group_sum(item: Item, scratch: Array, value: Scalar) -> Scalar:
    """The sum of `value` over the group, in a fixed order. `scratch` has an element a lane."""
    lane = local_id(item)
    scratch[lane] = value
    stride = local_range(item) >> 1
    while stride > 0:
        group_barrier(item)
        if lane < stride:
            scratch[lane] += scratch[lane + stride]
        stride >>= 1
    group_barrier(item)
    total = scratch[0]
    group_barrier(item)
    return total
