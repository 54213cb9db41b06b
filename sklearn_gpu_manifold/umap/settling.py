"""The optimisation of new points among fixed ones.

Where a point settles depends on every draw, and a saved model must keep its answers. So the draws
and the power are this module's own, and stay as they are when a fit's are tuned.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Scalar,
    Static,
    Team,
    bits_float,
    device_function,
    float_bits,
    kernel,
    random_bits,
    random_unit,
)
from ..matrices import Csr
from .curve import ONE_BITS, power_bits
from .epoch import BLOCK, Draws
from .layout import Layout, Optimizer
from .schedule import PULLS, Schedule, empty_schedule, slot_at

SETTLING_EPOCHS = 48
"""Four times as many keep only 1% more neighbours."""

_PUSHES = 32
_RATE = 0.5  # the share of a fit's step, for points that start near their places
_SLOTS_PER_EDGE = 3  # more follow the weights more closely, and take more memory


class _ChordCurve(NamedTuple):
    a: float
    b: float

    @device_function
    def odds_against(self, squared_distance: Scalar) -> Scalar:
        """`Curve`'s, with no bend: within 7% for b up to 1, and 13% up to 2."""
        log = np.float32(float_bits(squared_distance)) - ONE_BITS
        return self.a * bits_float(np.int32(power_bits(self.b * log)))


def settle_new_points(
    device: Device, graph: Csr, start: Array, targets: Array, optimizer: Optimizer
) -> Array:
    """The places of a bipartite graph's rows, among its columns' `padded` places.

    Every row meets the same draws and the same arithmetic, whatever its batch.
    """
    n_points = graph.n_rows + -graph.n_rows % BLOCK
    n_slots = _SLOTS_PER_EDGE * graph.indices.size // graph.n_rows
    n_slices = max(min(-(-n_slots // PULLS), optimizer.n_epochs), 1)
    schedule = empty_schedule(device, device.arange(n_points + 1, np.int64), n_slices, n_points)
    frozen = device.zeros(n_points, np.float32)
    device.for_each_team(
        _deal_slots, graph.n_rows, graph, ~optimizer.seed, schedule, frozen, width=1
    )
    draws = Draws(schedule, 0, Static(_PUSHES), graph.n_columns, optimizer.seed, by_block=False)
    optimizer = optimizer._replace(learning_rate=optimizer.learning_rate * _RATE)
    layout = Layout(device, start, optimizer, draws, frozen, _ChordCurve(*optimizer.curve), targets)
    layout.run_until(optimizer.n_epochs)
    return layout.places()


@kernel
def _deal_slots(
    team: Team, row: int, graph: Csr, seed: int, schedule: Schedule, frozen: Array
) -> None:
    """One lane owns a row, and samples it at even steps along its running weight.

    Each sample takes a whole slot, as the borrower of a share of zero.
    """
    start, stop, total = graph.indptr[row], graph.indptr[row + 1], np.float32(0)
    while stop > start and graph.data[stop - 1] == np.float32(0):
        stop -= 1
    if stop == start:
        frozen[row] = np.float32(np.inf)
        return
    for entry in range(start, stop):
        total += graph.data[entry]
    n_slots = schedule.n_slices * PULLS
    reach = random_unit(random_bits(seed, 0))
    n_dealt = cut = pull = 0
    for entry in range(start, stop):
        reach += graph.data[entry] / total * np.float32(n_slots)
        end = n_slots if entry == stop - 1 else min(int(reach), n_slots)
        while n_dealt < end:
            schedule.ends[2 * slot_at(schedule, cut, row, pull) + 1] = graph.indices[entry]
            n_dealt += 1
            is_last = cut + 1 == schedule.n_slices
            pull += 1 if is_last else 0
            cut = 0 if is_last else cut + 1
