"""The functions through which a kernel reaches its device. Each backend binds them.

A function with a real body is portable, and a backend replaces it only with something faster.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .declarations import Array, Item, Scalar, Team, device_function


@device_function
def group_id(item: Item) -> int:
    """The index of this work-group in the launch."""
    raise NotImplementedError


@device_function
def local_id(item: Item) -> int:
    """The index of this lane in its work-group."""
    raise NotImplementedError


@device_function
def local_range(item: Item) -> int:
    """The number of lanes in a work-group: a power of two, and 1 on the CPU."""
    raise NotImplementedError


@device_function
def group_barrier(item: Item) -> None:
    """Wait for every lane of the group, and see what they wrote. All lanes must arrive."""
    raise NotImplementedError


@device_function
def group_share(item: Item, start: int, stop: int) -> range:
    """This lane's share of `range(start, stop)`."""
    return range(start + local_id(item), stop, local_range(item))


@device_function
def team_lane(team: Team) -> int:
    """The index of this lane in its team. A team is one lane where there are no sub-groups."""
    return 0


@device_function
def team_share(team: Team, start: int, stop: int) -> range:
    """This lane's share of `range(start, stop)`. The team `ALONE` takes all of it."""
    return range(start, stop)


@device_function
def team_sum(team: Team, value: Scalar) -> Scalar:
    """The sum of `value` over the team, with the same bits in every lane. All lanes must call."""
    return value


@device_function
def team_min(team: Team, value: Scalar) -> Scalar:
    """The least `value` in the team. All lanes must call."""
    return value


@device_function
def team_max(team: Team, value: Scalar) -> Scalar:
    """The greatest `value` in the team. All lanes must call."""
    return value


@device_function
def team_barrier(team: Team) -> None:
    """Wait for every lane of the team, and see what they wrote."""


@device_function
def team_squared_distance(team: Team, left: Array, right: Array, size: int) -> Scalar:
    """The sum of the squared differences of two vectors, in every lane. All lanes must call."""
    total = as_element(left, 0)
    for index in team_share(team, 0, size):
        difference = left[index] - right[index]
        total += difference * difference
    return team_sum(team, total)


@device_function
def fold_pairs(measure: Any, left: Array, right: Array, size: int) -> tuple[Scalar, Scalar]:
    """Take two totals, from zero, through `measure.fold` with each pair of elements in turn."""
    total = extra = as_element(left, 0)
    for index in range(size):
        total, extra = measure.fold(total, extra, left[index], right[index])
    return total, extra


ALONE = 1
"""The team of one lane, for calling a team's helper from a single work-item."""


@device_function
def atomic_add(array: Array, index: int, value: Scalar) -> Scalar:
    """Add to a 32-bit or 64-bit integer in global or local memory; return the old value."""
    raise NotImplementedError


@device_function
def atomic_min(array: Array, index: int, value: Scalar) -> Scalar:
    """Lower an integer to `value` if that is less; return the old value."""
    raise NotImplementedError


@device_function
def atomic_max(array: Array, index: int, value: Scalar) -> Scalar:
    """Raise an integer to `value` if that is greater; return the old value."""
    raise NotImplementedError


@device_function
def private_array(size: int, dtype: type[np.generic] | Array) -> Array:
    """Uninitialised memory of one work-item, of a NumPy type or of another array's.

    `size` is a literal or a module's constant.
    """
    raise NotImplementedError


@device_function
def advance(array: Array, offset: int) -> Array:
    """The pointer to `array[offset]`."""
    raise NotImplementedError


@device_function
def as_element(array: Array, value: Scalar) -> Scalar:
    """`value` in the type of `array`'s elements, for kernels that serve float32 and float64."""
    raise NotImplementedError


@device_function
def whole_part(array: Array, value: Scalar) -> Scalar:
    """A float of `array`'s type, within int64's range, rounded towards zero."""
    return as_element(array, np.int64(value))


@device_function
def float_bits(value: Scalar) -> Scalar:
    """The bits of a float as a signed integer of its width. Non-negative floats keep order."""
    raise NotImplementedError


@device_function
def bits_float(bits: Scalar) -> Scalar:
    """The float32 with an int32's bits, or the float64 with an int64's."""
    raise NotImplementedError


@device_function
def trailing_zeros(bits: Scalar) -> int:
    """The position of the lowest set bit of a non-zero integer."""
    raise NotImplementedError


@device_function
def leading_zeros(bits: Scalar) -> int:
    """The number of clear bits above the highest set bit, in the integer's own width."""
    raise NotImplementedError


@device_function
def prefetch(array: Array, index: int) -> None:
    """Hint that `array[index]` will be read soon. The index need not be valid."""


@device_function
def fast_divide(numerator: Scalar, denominator: Scalar) -> Scalar:
    """A float32 quotient to 2 units in the last place, for denominators under 2**126."""
    return numerator / denominator


@device_function
def fast_log2(value: Scalar) -> Scalar:
    """log2 of a positive, normal float32, to 3e-6 plus rounding, in a form that vectorises."""
    bits = float_bits(value)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # leaves a mantissa in [0.707, 1.414)
    x = bits_float(np.int32(bits - (exponent << 23))) - np.float32(1)
    series = np.float32(-0.20659342) * x + np.float32(0.32215791)
    series = (series * x + np.float32(-0.36749047)) * x + np.float32(0.47934774)
    series = (series * x + np.float32(-0.72113183)) * x + np.float32(1.4427135)
    return series * x + np.float32(exponent)


@device_function
def fast_exp2(value: Scalar) -> Scalar:
    """2**value for a float32, to a relative 4e-6, in a form that vectorises. Clamped to ±126."""
    value = min(max(value, np.float32(-126)), np.float32(126))
    biased = np.int32(value + np.float32(127.5))
    x = value - np.float32(np.int32(biased - 127))
    series = (np.float32(0.0095828733) * x + np.float32(0.055906481)) * x + np.float32(0.24024099)
    series = (series * x + np.float32(0.69312419)) * x + np.float32(1)
    return series * bits_float(np.int32(biased << 23))
