"""A sample of rows that is searched exactly, to measure an approximate search against."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Array
from ..matrices import DeviceMatrix
from .index import Index

RECALL = 0.98
"""The share of true neighbours that an approximate search finds, at least."""

_PROBE_ROWS = 512
_STANDARD_ERRORS = 2.5  # that an estimate must clear its goal by


class Probe:
    """A seeded sample of the fitted rows, with each one's `k` true neighbours."""

    def __init__(self, index: Index[Any], data: DeviceMatrix, k: int, seed: int) -> None:
        self._device, self.k = index.device, k
        n_rows = data.shape[0]
        drawn = np.random.default_rng(seed).choice(n_rows, min(_PROBE_ROWS, n_rows), replace=False)
        self.queries = index.place(data.take(self._device, drawn))
        self._rows = drawn[self._device.download(self.queries.order)]
        self.columns, distances = index.nearest(k, self.queries)
        kth = self._device.download(distances)[:, -1:]
        self._kth = kth * (1 + 32 * np.finfo(kth.dtype).eps)  # another kernel sums in another order

    def positions(self, order: Array) -> Array:
        """Where the probed rows lie in an order of the fitted rows."""
        position_of = self._device.empty(order.size, np.int32)
        position_of[order] = self._device.arange(order.size)
        return position_of[self._device.upload(self._rows)]

    def recalls(self, distances: Array) -> NDArray[Any]:
        """For each probed row, the share of its true neighbours, itself apart, in `distances`."""
        return self.recalls_of(self._device.download(distances) <= self._kth)

    def recalls_of(self, is_found: NDArray[Any]) -> NDArray[Any]:
        """The same, from a flag for each true neighbour that a row has found."""
        return (np.minimum(is_found.sum(axis=1), self.k) - 1) / (self.k - 1)


def least_recall(recalls: NDArray[Any]) -> float:
    """A recall that all rows together very likely reach, given those of the probed rows."""
    return float(recalls.mean() - _STANDARD_ERRORS * recalls.std() / math.sqrt(recalls.size))
