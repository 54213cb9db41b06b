"""Which edges pull on a point in which epoch: a function of the epoch, with no state.

Each row becomes an alias table: slots that stand for equal shares of its weight, at least one for
each edge. A light edge holds part of its slot, and lends the rest to a heavy one. An epoch reads
`PULLS` of a row's slots, and tosses a coin for each. So every edge pulls in proportion to its
weight, and every point costs the same, whatever its degree.

Slots come in pages, of about the mean degree. A page is cut into slices of `PULLS` slots, and the
same slices of all pages lie together, so that an epoch reads one stretch of memory.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import Array, Device, Scalar, Team, advance, device_function, kernel, random_below
from ..matrices import Csr

PULLS = 8
"""Edges that pull on each point in an epoch: about the total weight of a row at 15 neighbours."""

_COIN_SIDES = 255
# Three irrational numbers, as fractions of 2**32. Their multiples cover a circle more evenly than
# random draws do.
_PAGE_STRIDE, _COIN_STRIDE, _PULL_STRIDE = 0x6A09E667, 0x9E3779B9, 0xBB67AE85


class Schedule(NamedTuple):
    """The alias tables of a graph's rows."""

    first_pages: Array  # where each point's pages start, and then their number
    ends: Array  # (n_slices, n_pages, PULLS, 2): the far ends of a slot's edge and its borrower
    shares: Array  # (n_slices, n_pages, PULLS): how many of the coin's sides choose the former
    n_slices: int
    n_pages: int


class Turn(NamedTuple):
    """One epoch's part of a schedule."""

    first_pages: Array
    ends: Array
    shares: Array
    lap: int

    @device_function
    def first_slot(self, point: int) -> Scalar:
        """Where the slots that pull on a point start."""
        first = self.first_pages[point]
        n_pages = self.first_pages[point + 1] - first
        return (first + random_below(np.uint32(self.lap * _PAGE_STRIDE), n_pages)) * PULLS

    @device_function
    def pulling_end(self, first_slot: Scalar, pull: int) -> Scalar:
        """The far end of the edge that wins a slot."""
        coin = random_below(np.uint32(self.lap * _COIN_STRIDE + pull * _PULL_STRIDE), _COIN_SIDES)
        slot = first_slot + pull
        return self.ends[2 * slot + np.int64(coin >= self.shares[slot])]


@device_function
def slot_at(schedule: Schedule, cut: int, page: int, pull: int) -> int:
    """The number of a slot in one slice of a page."""
    return (cut * schedule.n_pages + page) * PULLS + pull


@device_function
def turn_at(schedule: Schedule, tick: int) -> Turn:
    """The slice that is read at a tick of the clock, which rises by one in each epoch."""
    lap: Scalar = np.int64(np.uint32(tick) // np.uint32(schedule.n_slices))
    start = slot_at(schedule, tick - lap * schedule.n_slices, 0, 0)
    ends, shares = advance(schedule.ends, 2 * start), advance(schedule.shares, start)
    return Turn(schedule.first_pages, ends, shares, lap)


def draw_schedule(device: Device, graph: Csr, frozen: Array) -> Schedule:
    """The schedule of as many points as `frozen` has, which gets infinity where there is no weight.

    Those points, and the ones past the graph's rows, are pulled by column 0.
    """
    n_slices = max(-(-graph.indices.size // (graph.n_rows * PULLS)), 1)
    counts = device.empty(frozen.size, np.int32)
    device.for_each(_count_pages, counts.size, graph.indptr, graph.n_rows, n_slices, counts)
    first_pages = device.offsets(counts)
    schedule = empty_schedule(device, first_pages, n_slices, int(first_pages[counts.size]))
    device.for_each_team(_fill_slots, graph.n_rows, graph, schedule, frozen, width=1)
    return schedule


def empty_schedule(device: Device, first_pages: Array, n_slices: int, n_pages: int) -> Schedule:
    """A schedule in which every slot is all lent to column 0."""
    ends = device.zeros((n_slices, n_pages, PULLS, 2), np.int32)
    shares = device.zeros((n_slices, n_pages, PULLS), np.uint8)
    return Schedule(first_pages, ends, shares, n_slices, n_pages)


@kernel
def _count_pages(point: int, indptr: Array, n_rows: int, n_slices: int, counts: Array) -> None:
    """An item owns a point."""
    degree = indptr[point + 1] - indptr[point] if point < n_rows else 0
    counts[point] = 1 + max(degree - 1, 0) // (n_slices * PULLS)


@device_function
def _next_edge(weights: Array, edge: int, degree: int, bar: Scalar, is_heavy: bool) -> int:
    """The first edge from `edge` on that is heavy, or that is not. Past the row, none is heavy."""
    while edge < degree and (weights[edge] >= bar) != is_heavy:
        edge += 1
    return edge


@kernel
def _fill_slots(team: Team, row: int, graph: Csr, schedule: Schedule, frozen: Array) -> None:
    """One lane owns a row, and writes its slots.

    A heavy edge, one of at least a slot's weight, fills up the slots of light ones until less than
    a slot of it is left. Then the next heavy edge fills up its slot. Successive slots go to
    successive epochs, so that each epoch's pulls span the whole row.
    """
    start, degree = graph.indptr[row], graph.indptr[row + 1] - graph.indptr[row]
    columns, weights = advance(graph.indices, start), advance(graph.data, start)
    zero, one = np.float32(0), np.float32(1)
    total = largest = zero
    for edge in range(degree):
        total, largest = total + weights[edge], max(largest, weights[edge])
    if total == zero:
        frozen[row] = np.float32(np.inf)
        return
    first_page, stop_page = schedule.first_pages[row], schedule.first_pages[row + 1]
    n_slots = (stop_page - first_page) * schedule.n_slices * PULLS
    scale = np.float32(n_slots) / total
    bar = min(one / scale, largest)  # rounding could leave no edge heavy
    light = _next_edge(weights, 0, degree, bar, False)
    heavy = _next_edge(weights, 0, degree, bar, True)
    left, following = weights[heavy] * scale, _next_edge(weights, heavy + 1, degree, bar, True)
    for pull in range(PULLS):
        for page in range(first_page, stop_page):
            for cut in range(schedule.n_slices):
                owner, share = heavy, min(max(left, zero), one)
                if light < n_slots and (left >= one or following == degree):
                    owner = min(light, degree - 1)
                    share = weights[owner] * scale if light < degree else zero
                    light = _next_edge(weights, light + 1, degree, bar, False)
                elif following < degree:
                    heavy, left = following, weights[following] * scale
                    following = _next_edge(weights, heavy + 1, degree, bar, True)
                left -= one - share
                slot = slot_at(schedule, cut, page, pull)
                schedule.ends[2 * slot] = columns[owner]
                schedule.ends[2 * slot + 1] = columns[heavy]
                schedule.shares[slot] = np.int32(share * np.float32(_COIN_SIDES) + np.float32(0.5))
