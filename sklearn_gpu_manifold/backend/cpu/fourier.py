"""Convolution by SciPy's transforms, one axis at a time so that rows of padding are skipped."""

from __future__ import annotations

import numpy as np
from scipy import fft

from ..declarations import Array
from ..fourier import Convolution

# With fewer nodes than this for each, waking a thread costs more than it saves.
_NODES_PER_WORKER = 8192


class CpuConvolution(Convolution):
    """On up to `n_threads` threads, which do not change the result."""

    def __init__(self, rows: int, columns: int, n_threads: int) -> None:
        self.pitch = 2 * columns
        self.signal = np.zeros((rows, self.pitch), np.float32)
        self._spectrum = np.empty((2 * rows, columns + 1), np.complex64)
        self._workers = max(1, min(n_threads, rows * columns // _NODES_PER_WORKER))

    def set_filter(self, taps: Array, row_gains: Array, column_gains: Array) -> None:
        response = fft.rfft2(taps, norm="forward", workers=self._workers).real
        response = response * row_gains[:, None] * column_gains[: response.shape[1]]
        self._response = np.repeat(response, 2, axis=1)  # for real and imaginary parts alike

    def run(self) -> Array:
        rows, workers = len(self.signal), self._workers
        self._spectrum[:rows] = fft.rfft(self.signal, workers=workers)
        self._spectrum[rows:] = 0
        spectrum = fft.fft(self._spectrum, axis=0, overwrite_x=True, workers=workers)
        parts = spectrum.view(np.float32)
        parts *= self._response
        spectrum = fft.ifft(spectrum, axis=0, norm="forward", overwrite_x=True, workers=workers)
        return fft.irfft(spectrum[:rows], norm="forward", workers=workers)
