"""The curve 1 / (1 + a d^2b), which turns a distance in the embedding into a membership."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import scipy

from ..backend import Scalar, bits_float, device_function, float_bits

_OCTAVE = 2**23  # what doubling a float32 adds to its bits
ONE_BITS = np.float32(127 * _OCTAVE)  # those of 1.0, as a number
_LEAST, _GREATEST = np.float32(67 * _OCTAVE), np.float32(187 * _OCTAVE)  # of 2**-60 and 2**60
# The parabolas that best bend a chord into the logarithm and the power, within an octave.
_LOG_BEND, _POWER_BEND = np.float32(0.3466 / _OCTAVE), np.float32(0.3398 / _OCTAVE)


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
        """a d^2b, continuous and rising, within 0.3% plus b times 0.6%.

        A float's bits are its logarithm, drawn straight between powers of two. Bending them takes
        half the work of `fast_log2` and `fast_exp2`, and this is most of an epoch on a CPU.
        """
        bits = float_bits(squared_distance)
        log = (np.float32(bits) - ONE_BITS) + _LOG_BEND * _bulge(bits)
        power = power_bits(self.b * log)
        return self.a * bits_float(np.int32(power - _POWER_BEND * _bulge(np.int32(power))))


@device_function
def power_bits(log: Scalar) -> Scalar:
    """About the bits of 2 to the power `log / _OCTAVE`, as a number, and far from overflow."""
    return min(max(log + ONE_BITS, _LEAST), _GREATEST)


@device_function
def _bulge(bits: Scalar) -> Scalar:
    """A parabola over a float32's mantissa, which is zero at both ends."""
    mantissa = np.float32(np.int32(bits & _OCTAVE - 1))
    return mantissa * (np.float32(_OCTAVE) - mantissa)


@functools.lru_cache(maxsize=64)
def fit_curve(spread: float, min_dist: float) -> Curve:
    """The least-squares fit to 1 up to `min_dist`, and a decay of length `spread` beyond it."""
    distances = np.linspace(0, 3, 300)[1:]  # in spreads; every curve is right at zero
    wanted = np.exp(-np.maximum(distances - min_dist / spread, 0))
    a, b = scipy.optimize.least_squares(
        lambda p: 1 / (1 + p[0] * distances ** (2 * p[1])) - wanted, (1, 1), method="lm"
    ).x
    return Curve(float(a / spread ** (2 * b)), float(b))
