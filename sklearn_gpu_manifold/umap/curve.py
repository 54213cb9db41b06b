"""The curve 1 / (1 + a d^2b), which turns a distance in the embedding into a membership."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from ..backend import Scalar, bits_float, device_function, float_bits

_ONE = np.float32(127 << 23)  # the bits of 1.0, as a number
_LEAST, _GREATEST = np.float32(67 << 23), np.float32(187 << 23)  # those of 2**-60 and 2**60


class Curve(NamedTuple):
    """The two parameters of the curve."""

    a: float
    b: float

    @property
    def unit(self) -> float:
        """The distance at which the membership is one half."""
        return float(self.a ** (-0.5 / self.b))

    @device_function
    def odds_against(self, squared_distance: Scalar) -> Scalar:
        """a d^2b, within 7% for b up to 1 and 13% up to 2, continuous and rising.

        A float's bits are its logarithm, drawn straight between powers of two. Using them halves
        the time of an epoch on a CPU, and the error is far below that of the sampling.
        """
        bits = self.b * (np.float32(float_bits(squared_distance)) - _ONE) + _ONE
        return self.a * bits_float(np.int32(min(max(bits, _LEAST), _GREATEST)))


@functools.lru_cache(maxsize=64)
def fit_curve(spread: float, min_dist: float) -> Curve:
    """The least-squares fit to 1 up to `min_dist`, and a decay of length `spread` beyond it."""
    distances = np.linspace(0, 3, 300)[1:]  # in spreads; every curve is right at zero
    wanted = np.exp(-np.maximum(distances - min_dist / spread, 0))
    a, b = least_squares(
        lambda p: 1 / (1 + p[0] * distances ** (2 * p[1])) - wanted, (1, 1), method="lm"
    ).x
    return Curve(float(a / spread ** (2 * b)), float(b))
