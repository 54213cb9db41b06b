"""Approximate search: visit only the nearer cells, refine over the graph, and measure the recall.

The exact search visits every cell that may hold a neighbour. This one visits those within a shorter
*reach*. A sample of rows is searched exactly. It first picks the reach, and then says when the
recall is high enough.
"""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from ..backend import Array, Device
from ..distance.metrics import METRICS
from ..distance.rows import OrderedRows
from ..distance.space import Space
from ..matrices import DeviceMatrix
from .attempts import one_way_attempts, other_metric_attempts, two_way_attempts
from .cells import CellIndex
from .direct import DirectIndex
from .heap import Neighbors, sorted_neighbors
from .probe import RECALL, Probe, least_recall
from .refinement import FAN, refine
from .shortlist import settle
from .sweep import Visits

_MOST_ROUNDS = 12
_STALLED = 0.75  # a round that leaves more than this share of the misses ends an attempt
# Every Euclidean attempt plans for more. Under it the tile's rounding is at fault, at any reach.
_HOPELESS = 0.85
# By `is_wide`. Two ways halve the products, but read every score, which tensor cores do not store.
_EUCLIDEAN_ATTEMPTS = {False: two_way_attempts, True: one_way_attempts}

_logger = logging.getLogger(__name__)


def approximate_neighbors(
    index: CellIndex | DirectIndex, data: DeviceMatrix, k: int, seed: int
) -> tuple[Neighbors, Array]:
    """The fitted rows' neighbours, in reduced distances, and the order of their positions."""
    device, probe = index.device, Probe(index, data, k, seed)
    if isinstance(index, CellIndex):
        cells, rows = index, index.fitted.rows
        attempts = _EUCLIDEAN_ATTEMPTS[device.is_wide](index, probe)
    else:
        space = Space(device, METRICS["euclidean"], data)
        cells = CellIndex(space, space.dense(data))
        rows = OrderedRows(index.fitted.rows, cells.order)
        attempts = other_metric_attempts(cells, k)

    probed = probe.positions(cells.order)
    for shortlist, length, reach, fan in attempts:
        lists, visits = shortlist(length, reach)
        lists = settle(device, lists, rows, rows, index.dtype)
        found = sorted_neighbors(device, lists, length)
        del lists
        visits = visits if cells is index else cells.no_visits(cells.fitted)
        found, recall = _refined(device, rows, visits, found, fan, probe, probed)
        _logger.info(
            "Approximate neighbours at reach %.3f have a recall of %.3f or more.", reach, recall
        )
        if recall >= RECALL and float(found.distances.max()) < np.inf:
            return Neighbors(*(a if length == k else a[:, :k].copy() for a in found)), cells.order
        if recall < _HOPELESS and cells is index:
            break
    _logger.info("No approximate search reaches the recall, so searching exactly.")
    return index.nearest(k), index.order


def _refined(
    device: Device,
    rows: Any,
    visits: Visits,
    found: Neighbors,
    fan: int,
    probe: Probe,
    probed: Array,
) -> tuple[Neighbors, float]:
    """Refine, over more links each round up to `FAN`, until the recall is met or stops rising."""
    is_fresh = everyone = device.full(found.indices.shape[0], 1, np.uint8)
    recall = least_recall(probe.recalls(found.distances[probed]))
    for _ in range(_MOST_ROUNDS):
        if recall >= RECALL:
            break
        found, is_fresh = refine(device, rows, visits, found, is_fresh, fan)
        before, recall = recall, least_recall(probe.recalls(found.distances[probed]))
        if fan < FAN:
            fan, is_fresh = max(2 * fan, FAN // 4), everyone
        elif 1 - recall > _STALLED * (1 - before):
            break
    return found, recall
