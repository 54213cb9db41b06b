"""Convolution by cuFFT plans over fixed buffers, which a CUDA graph can capture."""

from __future__ import annotations

import functools
import threading
from typing import Any

import cupy
import numpy as np
from cupy.cuda import cufft
from cupyx.scipy.fftpack import get_fft_plan

from ..declarations import Array
from ..device import Device
from ..fourier import Convolution

_PLANS_KEPT = 8  # a plan takes milliseconds to make, and holds about a grid's worth of memory


@functools.lru_cache(_PLANS_KEPT)
def _plans(period: tuple[int, int], device: int, thread: int) -> tuple[Any, Any]:
    """The forward and inverse plans. Each belongs to one device, and is not thread-safe."""
    spectrum = cupy.empty((period[0], period[1] // 2 + 1), np.complex64)
    return (
        get_fft_plan(cupy.empty(period, np.float32), period, (0, 1), "R2C"),
        get_fft_plan(spectrum, period, (0, 1), "C2R"),
    )


class CudaConvolution(Convolution):
    """On the current device."""

    def __init__(self, rows: int, columns: int) -> None:
        period = 2 * rows, 2 * columns
        self.pitch = period[1]
        self.signal = cupy.zeros(period, np.float32)
        self._result = cupy.empty(period, np.float32)
        self._spectrum = cupy.empty((period[0], columns + 1), np.complex64)
        self._forward, self._inverse = _plans(period, self.signal.device.id, threading.get_ident())

    def set_filter(self, taps: Array, row_gains: Array, column_gains: Array) -> None:
        self._forward.fft(taps, self._spectrum, cufft.CUFFT_FORWARD)
        gains = row_gains[:, None] * column_gains[: self._spectrum.shape[1]]
        self._response = self._spectrum.real * gains * np.float32(1 / taps.size)

    def run(self, device: Device) -> Array:
        self._forward.fft(self.signal, self._spectrum, cufft.CUFFT_FORWARD)
        self._spectrum *= self._response
        self._inverse.fft(self._spectrum, self._result, cufft.CUFFT_INVERSE)
        return self._result
