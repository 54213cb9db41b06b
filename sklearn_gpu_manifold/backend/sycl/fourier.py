"""Convolution with the Fourier transform as matrix products.

dpnp 0.15 transforms only along the last axis and plans anew on every call, which takes several
times longer than oneMKL's products for a whole convolution. An even filter is diagonal in the
real Hartley basis, so no complex numbers are needed.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cpu.device import CpuDevice
from ..cpu.fourier import CpuConvolution
from ..declarations import Array
from ..device import Device
from ..fourier import Convolution
from .host_memory import host_view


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

    def run(self, device: Device) -> Array:
        spectrum = self._forward[0] @ self.signal @ self._forward[1]
        return self._inverse[0] @ (spectrum * self._response) @ self._inverse[1]


class HostConvolution(Convolution):
    """For a device that is the CPU, where the fast transform beats the products many times over.

    The `cpu` backend works on memory that both backends see.
    """

    def __init__(self, rows: int, columns: int, device: Device) -> None:
        self._download, cpu = device.download, CpuDevice(device.concurrency)
        self._host = host = CpuConvolution(rows, columns, cpu)
        self.pitch = host.pitch
        self.signal, self._result = device.upload(host.signal), device.upload(host.result)
        host.signal, host.result = host_view(self.signal), host_view(self._result)
        self._convolve = cpu.record_launches(host.run)

    def set_filter(self, taps: Array, row_gains: Array, column_gains: Array) -> None:
        self._host.set_filter(*map(self._download, (taps, row_gains, column_gains)))

    def run(self, device: Device) -> Array:
        self._convolve()
        return self._result
