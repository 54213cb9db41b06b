"""The squared Euclidean distance at the input's precision, and the range in which it is safe."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import ALONE, Array, Scalar, device_function, team_squared_distance

SAMPLED_ROWS = 31
"""Enough rows for `median_row`."""

# Within these powers of two, float32 holds the square of any difference that the input resolves,
# and any sum of them.
_SAFE_EXPONENTS = range(-16, 41)
LARGEST_SAFE = 2.0 ** _SAFE_EXPONENTS[-1]


@device_function
def squared_distance(left: Array, right: Array, n_features: int) -> Scalar:
    """The squared distance between two rows, by differences. It is the same both ways round."""
    return team_squared_distance(ALONE, left, right, n_features)


def median_row(sample: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """The median of a few rows, and a typical row's distance from it. Outliers move neither."""
    origin = np.sort(sample, axis=0)[len(sample) // 2]
    reaches = np.abs(sample / 2 - origin / 2).max(axis=1, initial=0)
    reaches = np.sort(reaches[reaches > 0])
    return origin, 2 * float(reaches[(len(reaches) - 1) // 2]) if reaches.size else 0.0


def safe_scale(magnitude: float) -> float:
    """The power of two to multiply data by, which is exact, before squaring. Usually 1."""
    exponent = math.frexp(magnitude)[1]
    if exponent in _SAFE_EXPONENTS:
        return 1.0
    # Large data comes down only as far as it must, to keep whatever is small beside it.
    return 2.0 ** (_SAFE_EXPONENTS[-1] - exponent if exponent > 0 else min(-exponent, 1000))
