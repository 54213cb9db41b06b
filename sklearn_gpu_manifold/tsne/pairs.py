"""What attraction and every repulsion share: the similarity of two points, and sums of forces."""

from __future__ import annotations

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
"""Forces are summed in registers for this many axes. More dimensions take more passes."""


class Space(NamedTuple):
    """The embedding's dimension, and its similarity `(1 + d² / scale) ** -exponent`."""

    n_axes: int
    is_cauchy: int  # scale and exponent are both 1, so no power is taken
    inverse_scale: float
    exponent: float

    @classmethod
    def of(cls, n_components: int, dof: float | None = None) -> Space:
        """Kobak's tails for a `dof`; else Student's, with `n_components - 1` degrees of freedom."""
        scale = max(n_components - 1, 1) if dof is None else dof
        exponent = (scale + 1) / 2 if dof is None else dof
        return cls(Static(n_components), Static(scale == 1), float(1 / scale), float(exponent))

    @property
    def steepness(self) -> float:
        """The similarity's gradient is `-steepness * similarity * falloff * offset`."""
        return 2 * self.exponent * self.inverse_scale

    @device_function
    def pair_spread(self, squared_distance: Scalar) -> Scalar:
        """1 + d² / scale."""
        return ONE + (squared_distance if self.is_cauchy else squared_distance * self.inverse_scale)

    @device_function
    def pair_terms(self, squared_distance: Scalar) -> tuple[Scalar, Scalar]:
        """The similarity, and the falloff `1 / (1 + d² / scale)`."""
        spread = self.pair_spread(squared_distance)
        falloff = fast_divide(ONE, spread)
        if self.is_cauchy:
            return falloff, falloff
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
def squared_gap(here: Array, there: Array, stride: int, n_axes: int) -> Scalar:
    """The squared distance between two points. `there` has its axes `stride` apart."""
    x, y, z = three_gaps(here, there, stride, 0, n_axes)  # no loop, so that callers vectorise
    total = x * x + y * y + z * z
    for axis in range(AXES_AT_ONCE, n_axes):
        gap = here[axis] - there[axis * stride]
        total += gap * gap
    return total


@device_function
def three_gaps(
    here: Array, there: Array, stride: int, first: int, n_axes: int
) -> tuple[Scalar, Scalar, Scalar]:
    """`here - there` along three axes from `first`; zero past the last axis."""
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


def is_gpu(device: Device) -> bool:
    """Whether the device has many weak lanes. No thread count changes the answer."""
    return device.max_lanes >= 128
