"""Cubic B-splines, which tie a point to the nodes of a grid around it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Scalar, advance, device_function
from .pairs import ONE

SUPPORT = 4
"""The nodes along each axis that a point touches."""

Four = tuple[Scalar, Scalar, Scalar, Scalar]

_HALF, _SIXTH = np.float32(1 / 2), np.float32(1 / 6)


def sharpening(period: int) -> NDArray[np.float32]:
    """The gains that undo the blur of two cubic splines, which is that of one of degree 7."""
    angles = 2 * np.pi / period * np.arange(period)
    blur = 2416 + 2382 * np.cos(angles) + 240 * np.cos(2 * angles) + 2 * np.cos(3 * angles)
    return (5040 / blur).astype(np.float32)


@device_function
def weights(t: Scalar) -> Four:
    """The cubic B-spline at the four nodes around a point, `t` past the second."""
    s = ONE - t
    middle = np.float32(2 / 3)
    second, third = middle + t * t * (_HALF * t - ONE), middle + s * s * (_HALF * s - ONE)
    return _SIXTH * s * s * s, second, third, _SIXTH * t * t * t


@device_function
def slopes(t: Scalar) -> Four:
    """The derivatives of `weights`."""
    s = ONE - t
    second = t * (np.float32(1.5) * t - np.float32(2))
    third = s * (np.float32(2) - np.float32(1.5) * s)
    return -_HALF * s * s, second, third, _HALF * t * t


@device_function
def by_lag(a: Four, b: Four) -> Four:
    """The sums of `a[i] * b[j]` over the pairs that are 0, 1, 2 and 3 nodes apart."""
    return (
        a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3],
        a[0] * b[1] + a[1] * (b[0] + b[2]) + a[2] * (b[1] + b[3]) + a[3] * b[2],
        a[0] * b[2] + a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[3] * b[0],
    )


@device_function
def contract(
    nodes: Array, pitch: int, wy: Four, sy: Four, wx: Four, sx: Four
) -> tuple[Scalar, Scalar, Scalar]:
    """4 x 4 nodes under weights on both axes, then with slopes for weights on each axis in turn."""
    a, b = _row(nodes), _row(advance(nodes, pitch))
    c, d = _row(advance(nodes, 2 * pitch)), _row(advance(nodes, 3 * pitch))
    values = _dot(a, wx), _dot(b, wx), _dot(c, wx), _dot(d, wx)
    across = _dot(a, sx), _dot(b, sx), _dot(c, sx), _dot(d, sx)
    return _dot(values, wy), _dot(across, wy), _dot(values, sy)


@device_function
def _row(nodes: Array) -> Four:
    return nodes[0], nodes[1], nodes[2], nodes[3]


@device_function
def _dot(a: Four, b: Four) -> Scalar:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
