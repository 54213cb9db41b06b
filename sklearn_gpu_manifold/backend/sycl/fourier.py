"""Convolution with the Fourier transform as matrix products.

dpnp 0.15 transforms only along the last axis and plans anew on every call, which takes several
times longer than oneMKL's products for a whole convolution. An even filter is diagonal in the
real Hartley basis, so no complex numbers are needed.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cpu.fourier import CpuConvolution
from ..declarations import Array
from ..device import Device
from ..fourier import Convolution


def _hartley(period: int) -> NDArray[Any]:
    """The symmetric matrix of cosine plus sine. Its square is `period` times the identity."""
    steps = np.arange(period)
    angles = 2 * np.pi / period * steps
    return (np.cos(angles) + np.sin(angles)).astype(np.float32)[np.outer(steps, steps) % period]


class SyclConvolution(Convolution):
    """On `device`'s queue."""

    def __init__(self, rows: int, columns: int, device: Device) -> None:
        self.pitch = columns
        self.signal = device.zeros((rows, columns), np.float32)
        down, across = _hartley(2 * rows), _hartley(2 * columns)
        self._whole = device.upload(down), device.upload(across)
        self._forward = device.upload(down[:, :rows]), device.upload(across[:columns])
        self._inverse = device.upload(down[:rows]), device.upload(across[:, :columns])

    def set_filter(self, taps: Array, row_gains: Array, column_gains: Array) -> None:
        gains = row_gains[:, None] * column_gains * np.float32(1 / taps.size)
        self._response = self._whole[0] @ taps @ self._whole[1] * gains

    def run(self) -> Array:
        spectrum = self._forward[0] @ self.signal @ self._forward[1]
        return self._inverse[0] @ (spectrum * self._response) @ self._inverse[1]


class HostConvolution(Convolution):
    """For a device that is the CPU, where SciPy's transforms beat the products many times over."""

    def __init__(self, rows: int, columns: int, device: Device) -> None:
        self._device, self._host = device, CpuConvolution(rows, columns, device.concurrency)
        self.pitch = self._host.pitch
        self.signal = device.upload(self._host.signal)

    def set_filter(self, taps: Array, row_gains: Array, column_gains: Array) -> None:
        self._host.set_filter(*map(self._device.download, (taps, row_gains, column_gains)))

    def run(self) -> Array:
        self._host.signal = self._device.download(self.signal)
        return self._device.upload(self._host.run())
