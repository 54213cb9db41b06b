"""Which edges pull on a point in which epoch: a fixed cycle, drawn once from the graph."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import Array, Device, Team, kernel, random_bits, random_unit
from ..matrices import Csr

PULLS = 8
"""Edges that pull on each point in an epoch: about the total weight of a row at 15 neighbours."""

# Turns in the cycle for each edge of an average row. More follow the weights more closely, and
# take more memory.
_TURNS_PER_EDGE = 3


class Schedule(NamedTuple):
    """The far ends of the edges that pull, as `partners[epoch % period, point, pull]`."""

    partners: Array
    period: int
    n_points: int  # with padding


def draw_schedule(
    device: Device, graph: Csr, n_points: int, n_epochs: int, seed: int, by_row: bool, frozen: Array
) -> Schedule:
    """Give each edge a number of turns in proportion to its weight, rounded without bias.

    Every point gets the same number of turns, so a hub costs no more and steps no farther than any
    other. Without `by_row`, the rounding does not depend on a row's index. `frozen` gets infinity
    at the rows that have no weight.
    """
    turns = _TURNS_PER_EDGE * graph.indices.size // graph.n_rows
    period = max(min(-(-turns // PULLS), n_epochs), 1)
    schedule = Schedule(device.zeros((period, n_points, PULLS), np.int32), period, n_points)
    device.for_each_team(_deal_turns, graph.n_rows, graph, seed, by_row, schedule, frozen, width=1)
    return schedule


@kernel
def _deal_turns(
    team: Team, row: int, graph: Csr, seed: int, by_row: bool, schedule: Schedule, frozen: Array
) -> None:
    """One lane owns a row, and samples it at even steps along its running weight.

    Successive turns go to successive epochs, so that each epoch's pulls span the whole row.
    """
    start, stop, total = graph.indptr[row], graph.indptr[row + 1], np.float32(0)
    while stop > start and graph.data[stop - 1] == np.float32(0):
        stop -= 1
    if stop == start:
        frozen[row] = np.float32(np.inf)
        return
    for entry in range(start, stop):
        total += graph.data[entry]
    n_turns = schedule.period * PULLS
    reach = random_unit(random_bits(seed, row * by_row))
    turn = epoch = pull = 0
    for entry in range(start, stop):
        reach += graph.data[entry] / total * np.float32(n_turns)
        end = n_turns if entry == stop - 1 else min(int(reach), n_turns)
        while turn < end:
            at = (epoch * schedule.n_points + row) * PULLS + pull
            schedule.partners[at] = graph.indices[entry]
            turn += 1
            is_last = epoch + 1 == schedule.period
            pull += 1 if is_last else 0
            epoch = 0 if is_last else epoch + 1
