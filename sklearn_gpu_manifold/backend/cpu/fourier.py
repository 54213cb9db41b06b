"""Convolution by SciPy's transforms, one axis at a time so that rows of padding are skipped."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
from scipy import fft

from ..declarations import Array
from ..fourier import Convolution
from ..threads import thread_pool

# With fewer nodes than this for each, waking a thread costs more than it saves.
_NODES_PER_THREAD = 10_000
# SciPy transforms lines a vector at a time, and rounds those left over differently. Its own
# workers split anywhere, so the thread count would change the bits. Parts here start on a vector.
_LINES_PER_VECTOR = 16


class CpuConvolution(Convolution):
    """On up to `n_threads` threads, which do not change the result."""

    def __init__(self, rows: int, columns: int, n_threads: int) -> None:
        self.pitch = 2 * columns
        self.signal = np.zeros((rows, self.pitch), np.float32)
        self._result = np.empty_like(self.signal)
        self._spectrum = np.empty((2 * rows, columns + 1), np.complex64)
        n_threads = min(n_threads, rows * columns // _NODES_PER_THREAD)
        self._row_parts, self._column_parts = (_parts(n, n_threads) for n in (rows, columns + 1))

    def set_filter(self, taps: Array, row_gains: Array, column_gains: Array) -> None:
        response = fft.rfft2(taps, norm="forward", workers=1).real
        response = response * row_gains[:, None] * column_gains[: response.shape[1]]
        self._response = np.repeat(response, 2, axis=1)  # for real and imaginary parts alike

    def run(self) -> Array:
        _on_threads(self._transform_rows, self._row_parts)
        _on_threads(self._filter_columns, self._column_parts)
        _on_threads(self._restore_rows, self._row_parts)
        return self._result

    def _transform_rows(self, start: int, stop: int) -> None:
        self._spectrum[start:stop] = fft.rfft(self.signal[start:stop], workers=1)
        self._spectrum[len(self.signal) :][start:stop] = 0

    def _filter_columns(self, start: int, stop: int) -> None:
        columns = self._spectrum[:, start:stop]
        spectrum = fft.fft(columns, axis=0, overwrite_x=True, workers=1)
        parts = spectrum.view(np.float32)
        parts *= self._response[:, 2 * start : 2 * stop]
        filtered = fft.ifft(spectrum, axis=0, norm="forward", overwrite_x=True, workers=1)
        if not np.may_share_memory(filtered, columns):  # working in place is not promised
            columns[:] = filtered

    def _restore_rows(self, start: int, stop: int) -> None:
        self._result[start:stop] = fft.irfft(self._spectrum[start:stop], norm="forward", workers=1)


def _parts(n_lines: int, n_threads: int) -> list[tuple[int, int]]:
    n_vectors = n_lines // _LINES_PER_VECTOR
    n_parts = max(min(n_threads, n_vectors), 1)
    starts = (-(-part * n_vectors // n_parts) * _LINES_PER_VECTOR for part in range(n_parts))
    return list(itertools.pairwise([*starts, n_lines]))


def _on_threads(work: Callable[[int, int], None], parts: list[tuple[int, int]]) -> None:
    helpers = [(thread_pool().submit(work, *part), part) for part in parts[1:]]
    work(*parts[0])
    for helper, part in helpers:
        if helper.cancel():  # the pool is busy
            work(*part)
        else:
            helper.result()
