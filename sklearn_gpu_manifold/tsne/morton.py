"""Orders points of one to three dimensions along the Z-shaped curve through a cube."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, Scalar, device_function, kernel
from .pairs import coordinates

_CODE_BITS = 60
_SMALLEST_EXTENT = 1e-18  # keeps the scale, and the squares of cells' widths, within float32


class Curve(NamedTuple):
    """Where points lie on the curve."""

    codes: Array  # int64, by row: the bits of the cell's coordinates, interleaved
    order: Array  # the rows by ascending code
    finest_width: float  # the side of the cell that one code stands for


def morton_curve(device: Device, points: Array, box: NDArray[np.float64]) -> Curve:
    """Sort points by their cell in a cube around `box`."""
    n_rows, n_axes = points.shape
    # A power of two scales exactly, so a far outlier costs the other points no precision.
    extent = max((box[1] - box[0]).max(), np.abs(box).max() / 4, _SMALLEST_EXTENT)
    scale = 2.0 ** math.floor(math.log2((2 ** (_CODE_BITS // max(n_axes, 2)) - 2) / extent))
    corner = [*(int(low * scale) for low in box[0]), 0, 0][:3]
    codes = device.empty(n_rows, np.int64)
    device.for_each(_encode, n_rows, points, n_axes, scale, *corner, codes)
    return Curve(codes, device.argsort(codes), 1 / scale)


@kernel
def _encode(
    row: int, points: Array, n_axes: int, scale: Scalar, x0: int, y0: int, z0: int, codes: Array
) -> None:
    """An item owns a point, and writes its code."""
    x, y, z = coordinates(points, row, n_axes)
    i, j, k = np.int64(x * scale) - x0, np.int64(y * scale) - y0, np.int64(z * scale) - z0
    if n_axes == 1:
        codes[row] = i
    elif n_axes == 2:
        codes[row] = _every_second_bit(i) << 1 | _every_second_bit(j)
    else:
        codes[row] = _every_third_bit(i) << 2 | _every_third_bit(j) << 1 | _every_third_bit(k)


@device_function
def _every_second_bit(bits: Scalar) -> Scalar:
    bits = (bits | bits << 16) & 0x0000FFFF0000FFFF
    bits = (bits | bits << 8) & 0x00FF00FF00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F0F0F0F0F
    bits = (bits | bits << 2) & 0x3333333333333333
    return (bits | bits << 1) & 0x5555555555555555


@device_function
def _every_third_bit(bits: Scalar) -> Scalar:
    bits = (bits | bits << 32) & 0x001F00000000FFFF
    bits = (bits | bits << 16) & 0x001F0000FF0000FF
    bits = (bits | bits << 8) & 0x100F00F00F00F00F
    bits = (bits | bits << 4) & 0x10C30C30C30C30C3
    return (bits | bits << 2) & 0x1249249249249249
