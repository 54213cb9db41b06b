"""The attempts of an approximate search: how far rows look, and what is left to the graph."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .cells import CellIndex
from .heap import Heaps
from .probe import RECALL, Probe, least_recall
from .refinement import FAN
from .shortlist import settle
from .sweep import Visits
from .two_way import TwoWaySearch

_REACHES = [2 ** (step / 2) for step in range(-13, 0)]
_OTHER_METRIC_REACH = 0.1
_REACH_RANGE = 2.0**-20, 2.0**100  # 0 would miss the cells whose bound is 0, and more overflow
_COUNTED_ROWS = 64  # of the probe: enough to tell how many columns a reach costs
_LOST_RECALL = 0.001  # to full inboxes and to rounding, of what a two-way search has compared


class Attempt(NamedTuple):
    """One try at the recall."""

    shortlist: Callable[[int, float], tuple[Heaps, Visits]]  # of a length, at a reach
    length: int
    reach: float
    fan: int  # of the first round of refinement


class _Repair(NamedTuple):
    """A way for the graph to supply the neighbours that the cells have missed."""

    recall: float  # that the cells must give
    fan: int
    columns: int  # it costs a row as much as screening this many


# First the cheapest, which alone serves long lists. Tensor cores make columns far cheaper.
_ONE_WAY_REPAIRS = [_Repair(0.972, 0, 0), _Repair(0.86, FAN, 120_000)]
_TWO_WAY_REPAIRS = [_Repair(RECALL + _LOST_RECALL, 0, 0), _Repair(0.92, FAN, 8000)]


def one_way_attempts(index: CellIndex, probe: Probe) -> list[Attempt]:
    """Search the probed rows at ever wider reaches, and start from the cheapest that may do."""
    k, shortlist = probe.k, functools.partial(index.shortlist, index.fitted)
    least_cost, n_before, attempts = math.inf, math.inf, []
    for step, reach in enumerate(_REACHES):
        shortlists, visits = index.shortlist(probe.queries, k, reach)
        heaps = settle(index.device, shortlists, probe.queries.rows, index.fitted.rows, index.dtype)
        recall, n_columns = probe.recalls(heaps.distances).mean(), index.mean_columns(visits)
        for repair in _suitable(_ONE_WAY_REPAIRS, k):
            if recall >= repair.recall and n_columns + repair.columns < least_cost:
                least_cost = n_columns + repair.columns
                attempts = [Attempt(shortlist, k, wider, repair.fan) for wider in _REACHES[step::2]]
        if n_columns * max(n_columns / n_before, 1) >= least_cost:  # the next reach would cost more
            break
        n_before = n_columns
    return attempts


def two_way_attempts(index: CellIndex, probe: Probe) -> list[Attempt]:
    """Read the reach off the probe's true pairs, for the repair that costs least in all."""
    search, download = TwoWaySearch(index), index.device.download
    rows = download(probe.positions(index.order))
    needed = search.reaches_to_meet(rows[:, None], download(probe.columns))
    reaches = np.unique(needed)

    @functools.cache
    def reach_for(recall: float) -> float:
        step = bisect.bisect_left(
            reaches[:-1], recall, key=lambda reach: least_recall(probe.recalls_of(needed <= reach))
        )
        return float(np.clip(reaches[step], *_REACH_RANGE))

    def cost(repair: _Repair) -> float:
        sample = rows[:: -(-rows.size // _COUNTED_ROWS)]
        return search.mean_columns(sample, reach_for(repair.recall)) + repair.columns

    unaided, repair = _TWO_WAY_REPAIRS[0], min(_suitable(_TWO_WAY_REPAIRS, probe.k), key=cost)
    plans = [] if repair is unaided else [(repair, 1)]
    plans += [(unaided, factor) for factor in (1, 2, 4)]
    return [Attempt(search.shortlist, probe.k, reach_for(r.recall) * f, r.fan) for r, f in plans]


def other_metric_attempts(index: CellIndex, k: int) -> list[Attempt]:
    """Euclidean neighbours are only a start under another metric, so longer lists do the work."""
    shortlist = functools.partial(index.shortlist, index.fitted)
    lengths = [max(k, FAN) * factor for factor in (1, 2, 4)]
    return [
        Attempt(shortlist, n, _OTHER_METRIC_REACH, n)
        for n in lengths
        if 4 * n * n < index.order.size
    ]


def _suitable(repairs: list[_Repair], k: int) -> list[_Repair]:
    return repairs if k <= 2 * FAN else repairs[:1]
