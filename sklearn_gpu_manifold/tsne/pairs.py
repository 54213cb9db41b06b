"""What attraction and every repulsion share: the similarity of two points, and sums of forces."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Scalar,
    Static,
    device_function,
    fast_divide,
    fast_exp2,
    fast_log2,
)

ZERO, ONE = np.float32(0), np.float32(1)

AXES_AT_ONCE = 3
"""Forces are summed in registers for this many axes. More dimensions take slower routes."""

Step = Callable[[Device], None]
"""An iteration, which issues its work on the device that it is given."""


class Space(NamedTuple):
    """The embedding's dimension, and its similarity `(1 + d² / scale) ** -exponent`."""

    n_axes: int
    half_steps: int  # twice the exponent if that is 2 or 3, which needs no logarithm; else 0
    inverse_scale: float
    exponent: float

    @classmethod
    def of(cls, n_components: int, dof: float | None = None) -> Space:
        """Kobak's tails for a `dof`; else Student's, with `n_components - 1` degrees of freedom."""
        scale = max(n_components - 1, 1) if dof is None else dof
        exponent = (scale + 1) / 2 if dof is None else dof
        half_steps = Static({1.0: 2, 1.5: 3}.get(exponent, 0))
        return cls(Static(n_components), half_steps, float(1 / scale), float(exponent))

    @property
    def steepness(self) -> float:
        """The similarity's gradient is `-steepness * similarity * falloff * offset`."""
        return 2 * self.exponent * self.inverse_scale

    @device_function
    def pair_spread(self, squared_distance: Scalar) -> Scalar:
        """1 + d² / scale."""
        return ONE + squared_distance * (ONE if self.half_steps == 2 else self.inverse_scale)

    @device_function
    def pair_terms(self, squared_distance: Scalar) -> tuple[Scalar, Scalar]:
        """The similarity, and the falloff `1 / (1 + d² / scale)`."""
        spread = self.pair_spread(squared_distance)
        falloff = fast_divide(ONE, spread)
        if self.half_steps == 2:
            return falloff, falloff
        if self.half_steps == 3:
            return falloff * math.sqrt(falloff), falloff
        return fast_exp2(-self.exponent * fast_log2(spread)), falloff


class Repulsion(NamedTuple):
    """For each point, two sums over all other points."""

    forces: Array  # of similarity * falloff * offset, (n, n_axes)
    similarities: Array  # (n,)

    @classmethod
    def empty(cls, device: Device, points: Array) -> Repulsion:
        """Room for the repulsion on `points`."""
        return cls(device.empty(points.shape, np.float32), device.empty(len(points), np.float32))


@device_function
def squared_gap(here: Array, there: Array, n_axes: int) -> Scalar:
    """The squared distance between two points."""
    x, y, z = three_gaps(here, there, 1, 0, n_axes)  # no loop, so that callers vectorise
    total = x * x + y * y + z * z
    for axis in range(AXES_AT_ONCE, n_axes):
        gap = here[axis] - there[axis]
        total += gap * gap
    return total


@device_function
def three_gaps(
    here: Array, there: Array, stride: int, first: int, n_axes: int
) -> tuple[Scalar, Scalar, Scalar]:
    """`here - there` on three axes from `first`, or zero. `there` has its axes `stride` apart."""
    return (
        here[first] - there[first * stride],
        here[first + 1] - there[(first + 1) * stride] if first + 1 < n_axes else ZERO,
        here[first + 2] - there[(first + 2) * stride] if first + 2 < n_axes else ZERO,
    )


@device_function
def coordinates(points: Array, row: int, n_axes: int) -> tuple[Scalar, Scalar, Scalar]:
    """A point of at most three dimensions, padded with zeros."""
    # Literal strides: given a variable one, LLVM vectorises a loop only for a stride of 1.
    if n_axes == 1:
        return points[row], ZERO, ZERO
    if n_axes == 2:
        return points[2 * row], points[2 * row + 1], ZERO
    return points[3 * row], points[3 * row + 1], points[3 * row + 2]
