"""Binary search inside a kernel."""

from __future__ import annotations

from ..backend import Array, Scalar, device_function


@device_function
def first_not_below(values: Array, start: int, stop: int, value: Scalar) -> int:
    """The first place in the ascending `values[start:stop]` that reaches `value`, or `stop`."""
    low, size = start + 0, stop - start
    while size > 1:  # the steps do not depend on the values, so no branch is mispredicted
        half = size >> 1
        low += half * (values[low + half - 1] < value)
        size -= half
    return low + (size > 0 and values[low] < value)


@device_function
def holds_any(values: Array, start: int, stop: int, least: int, beyond: int) -> bool:
    """Whether the ascending `values[start:stop]` hold a number in `range(least, beyond)`."""
    place = first_not_below(values, start, stop, least)
    return bool(place < stop and values[place] < beyond)
