"""The contract for convolving a grid through its Fourier transform."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from .declarations import Array

if TYPE_CHECKING:
    from .device import Device


class Convolution(ABC):
    """Convolves float32 grids of one shape, again and again, with a filter of twice that shape.

    The grid is padded with zeros to the filter's shape, so nothing wraps around. The filter is
    periodic, and even along each axis: `taps[i, j]` weighs the offsets (±i, ±j), and equals
    `taps[-i, j]` and `taps[i, -j]`. Its spectrum is therefore real. The grid's sides have no
    prime factor above 3.
    """

    only_launches = False
    """Whether `Device.record_launches` may record `run`. `Device.record` always may."""

    pitch: int
    """The number of elements from one row to the next, in `signal` and in `run`'s result."""

    signal: Array
    """The input, at first zero. Write only the grid's own rows and columns; `run` keeps them."""

    @abstractmethod
    def set_filter(self, taps: Array, row_gains: Array, column_gains: Array) -> None:
        """Take the filter, with frequency (i, j) multiplied by `row_gains[i] * column_gains[j]`.

        The gains are float32 device vectors, as long as the sides of `taps`, and even as it is.
        """

    @abstractmethod
    def run(self, device: Device) -> Array:
        """The convolved grid, valid until the next call."""
