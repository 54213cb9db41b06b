"""Approximate search: visit only the nearer cells, refine over the graph, and measure the recall.

The exact search visits every cell whose lower bound is under a row's limit. This one visits those
under a share of the limit, its *reach*. A sample of rows is searched exactly. It first picks the
reach, and then says when the recall is high enough.
"""

from __future__ import annotations

import logging
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device
from ..distance.metrics import METRICS
from ..distance.rows import OrderedRows
from ..distance.space import Space
from ..matrices import DeviceMatrix
from .cells import CellIndex, Visits
from .direct import DirectIndex
from .heap import Neighbors, sorted_neighbors
from .index import Index
from .refinement import refine
from .shortlist import settle

RECALL = 0.98
"""The share of true neighbours that the search finds, at least."""

_PROBE_ROWS = 512
_STANDARD_ERRORS = 2.5  # that the estimate must clear the goal by
_REACHES = [2 ** (step / 2) for step in range(-13, 0)]
_FAN = 16  # links followed from each row; a round's work grows with its square
_GPU_LINK_PENALTY = 30  # tensor cores make screening that much cheaper again
_MOST_ROUNDS = 12
_STALLED = 0.75  # a round that leaves more than this share of the misses ends an attempt
_OTHER_METRIC_REACH = 0.1

_logger = logging.getLogger(__name__)


class _Repair(NamedTuple):
    """A way for the graph to supply the neighbours that the cells have missed."""

    recall: float  # that the cells must give
    fan: int  # of the first round
    columns: int  # it costs a row as much as screening this many, on a CPU


# The rows that list a row; those and a few links; all links.
_REPAIRS = [_Repair(0.972, 0, 0), _Repair(0.95, 0, 1000), _Repair(0.86, _FAN, 4000)]


class _Probe:
    """A seeded sample of rows, with the distance of each one's true kth neighbour."""

    def __init__(self, index: Index[Any], data: DeviceMatrix, k: int, seed: int) -> None:
        self._device, self._k = index.device, k
        n_rows = data.shape[0]
        drawn = np.random.default_rng(seed).choice(n_rows, min(_PROBE_ROWS, n_rows), replace=False)
        self.queries = index.place(data.take(self._device, drawn))
        self.rows = drawn[self._device.download(self.queries.order)]
        kth = self._device.download(index.nearest(k, self.queries).distances)[:, -1:]
        self._kth = kth * (1 + 32 * np.finfo(kth.dtype).eps)  # another kernel sums in another order

    def recalls(self, distances: Array) -> NDArray[Any]:
        """For each probed row, the share of its true neighbours, itself apart, in `distances`."""
        found = (self._device.download(distances) <= self._kth).sum(axis=1)
        return (np.minimum(found, self._k) - 1) / (self._k - 1)

    def least_recall(self, distances: Array) -> float:
        """A recall that all rows together very likely reach."""
        recalls = self.recalls(distances)
        return float(recalls.mean() - _STANDARD_ERRORS * recalls.std() / math.sqrt(recalls.size))


def approximate_neighbors(
    index: CellIndex | DirectIndex, data: DeviceMatrix, k: int, seed: int
) -> tuple[Neighbors, Array]:
    """The fitted rows' neighbours, in reduced distances, and the order of their positions."""
    device, probe = index.device, _Probe(index, data, k, seed)
    if isinstance(index, CellIndex):
        cells, rows = index, index.fitted.rows
        attempts = _euclidean_attempts(index, probe, k)
    else:  # Euclidean neighbours are only a start, so longer lists do the work
        space = Space(device, METRICS["euclidean"], data)
        cells = CellIndex(space, space.dense(data))
        rows = OrderedRows(index.fitted.rows, cells.order)
        lengths = [max(k, _FAN) * factor for factor in (1, 2, 4)]
        attempts = [(_OTHER_METRIC_REACH, n, n) for n in lengths if 4 * n * n < data.shape[0]]

    position_of = device.empty(data.shape[0], np.int32)
    position_of[cells.order] = device.arange(data.shape[0])
    probed = position_of[device.upload(probe.rows)]
    for reach, length, fan in attempts:
        shortlists, visits = cells.shortlist(cells.fitted, length, reach)
        found = sorted_neighbors(
            device, settle(device, shortlists, rows, rows, index.dtype), length
        )
        visits = visits if cells is index else cells.no_visits(cells.fitted)
        found, recall = _refined(device, rows, visits, found, fan, probe, probed)
        _logger.info(
            "Approximate neighbours at reach %.3f have a recall of %.3f or more.", reach, recall
        )
        if recall >= RECALL and float(found.distances.max()) < np.inf:
            return Neighbors(*(a if length == k else a[:, :k].copy() for a in found)), cells.order
    _logger.info("No approximate search reaches the recall, so searching exactly.")
    return index.nearest(k), index.order


def _euclidean_attempts(index: CellIndex, probe: _Probe, k: int) -> list[tuple[float, int, int]]:
    """The reach, list length and first fan of each attempt, from the cheapest that may do."""
    penalty = _GPU_LINK_PENALTY if index.device.is_wide else 1
    repairs = _REPAIRS if k <= 2 * _FAN else _REPAIRS[:1]
    if index.device.is_wide:  # a few links are known to pay only on a CPU
        repairs = repairs[::2]
    least_cost, n_before, attempts = math.inf, math.inf, []
    for step, reach in enumerate(_REACHES):
        shortlists, visits = index.shortlist(probe.queries, k, reach)
        heaps = settle(index.device, shortlists, probe.queries.rows, index.fitted.rows, index.dtype)
        recall, n_columns = probe.recalls(heaps.distances).mean(), index.mean_columns(visits)
        for repair in repairs:
            if recall >= repair.recall and n_columns + penalty * repair.columns < least_cost:
                least_cost = n_columns + penalty * repair.columns
                attempts = [(wider, k, repair.fan) for wider in _REACHES[step::2]]
        if n_columns * max(n_columns / n_before, 1) >= least_cost:  # the next reach would cost more
            break
        n_before = n_columns
    return attempts


def _refined(
    device: Device,
    rows: Any,
    visits: Visits,
    found: Neighbors,
    fan: int,
    probe: _Probe,
    probed: Array,
) -> tuple[Neighbors, float]:
    """Refine, over more links each round up to `_FAN`, until the recall is met or stops rising."""
    is_fresh = everyone = device.full(found.indices.shape[0], 1, np.uint8)
    recall = probe.least_recall(found.distances[probed])
    for _ in range(_MOST_ROUNDS):
        if recall >= RECALL:
            break
        found, is_fresh = refine(device, rows, visits, found, is_fresh, fan)
        before, recall = recall, probe.least_recall(found.distances[probed])
        if fan < _FAN:
            fan, is_fresh = max(2 * fan, _FAN // 4), everyone
        elif 1 - recall > _STALLED * (1 - before):
            break
    return found, recall
