"""The squared Euclidean distance at the input's precision, and the range in which it is safe."""

from __future__ import annotations

import math

from ..backend import Array, Scalar, as_element, device_function

# Within these powers of two, float32 holds the square of any difference that the input resolves,
# and any sum of them.
_SAFE_EXPONENTS = range(-16, 41)


@device_function
def squared_distance(left: Array, right: Array, n_features: int) -> Scalar:
    """The squared distance between two rows, by differences. It is the same both ways round."""
    total = as_element(left, 0)
    for feature in range(n_features):
        difference = left[feature] - right[feature]
        total += difference * difference
    return total


def safe_scale(magnitude: float) -> float:
    """The power of two to multiply data by, which is exact, before squaring. Usually 1."""
    exponent = math.frexp(magnitude)[1]
    if exponent in _SAFE_EXPONENTS:
        return 1.0
    # Large data comes down only as far as it must, to keep whatever is small beside it.
    return 2.0 ** (_SAFE_EXPONENTS[-1] - exponent if exponent > 0 else min(-exponent, 1000))
