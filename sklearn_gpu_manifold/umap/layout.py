"""The optimisation of a graph's embedding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, Static
from ..matrices import Csr
from ..progress import count_steps
from .curve import Curve
from .density import DensityForce
from .epoch import BLOCK, MEMORY, Descent, Draws, Forces, Plan, Scene
from .plane import move_in_plane, plane_memory
from .schedule import PULLS, draw_schedule
from .space import move_in_space, row_width, space_memory

# Lengths are in the curve's unit, so that `spread` only scales the result.
_FIRST_STEP = 1.0  # longer steps widen the gaps between clusters, and tear more sheets
_SOFTENING = 0.05  # caps a push at about 5; umap-learn clips it at 4
_LEAST_DISTANCE = 1e-3
_LEAST_FORCE = 0.05  # a point under weaker forces slows down instead of drifting away

# Against 1 in umap-learn's Adam optimiser and 2 in its plain descent, which moves both ends of an
# edge. Less keeps more neighbours, and more leaves wider gaps between clusters.
_ATTRACTION = 0.8
# Repulsion rises from this share over that share of the epochs, so that sheets tear less as they
# unfold. A longer rise leaves too little time to spread out.
_FIRST_REPULSION, _RAMP_SHARE = 0.1, 0.35
# Momentum lets whole clusters travel while their points only jostle. It fades between these two
# shares of the epochs: a later fade parts classes better, and leaves a short run too hot to settle.
_MOMENTUM, _FADE = 0.8, (0.2, 0.6)
# Negative samples for each point in an epoch. More keep more neighbours, above all in a graph of
# few blocks, which is quick anyway.
_PUSHES, _PUSHES_IF_SMALL, _MOST_SMALL_ROWS = 16, 32, 4096
# Coordinate updates that may wait on a device. They still run after Ctrl-C.
_MOST_QUEUED = 2**30


class Optimizer(NamedTuple):
    """The settings of a layout."""

    curve: Curve
    n_epochs: int
    learning_rate: float
    repulsion: float  # negative samples an edge, times their weight
    seed: int
    is_refining: bool = False  # whether the start is a finished layout, or lies in one


def optimize_layout(
    device: Device,
    graph: Csr,
    start: Array,
    optimizer: Optimizer,
    stops: Sequence[int] = (),
    density: DensityForce | None = None,
) -> list[Array]:
    """The embedding of a symmetric graph after each of `stops` epochs, and after the last."""
    frozen, seed = device.zeros(graph.n_rows + -graph.n_rows % BLOCK, np.float32), optimizer.seed
    schedule = draw_schedule(device, graph, frozen)
    n_pushes = Static(_PUSHES_IF_SMALL if graph.n_rows <= _MOST_SMALL_ROWS else _PUSHES)
    draws = Draws(schedule, seed % 2**16, n_pushes, graph.n_columns, seed, by_block=True)
    layout = Layout(device, start, optimizer, draws, frozen, optimizer.curve)
    snapshots = {}
    for stop in sorted({*stops, optimizer.n_epochs}):
        layout.run_until(min(stop, density.first_epoch) if density else stop)
        while density and layout.epoch < stop:
            layout.step_with(density)
        snapshots[stop] = layout.places()
    return [snapshots[stop] for stop in (*stops, optimizer.n_epochs)]


def padded(device: Device, places: Array) -> Array:
    """A copy with whole blocks of rows, and with the columns that an epoch's kernel takes."""
    n_rows, n_components = places.shape
    width = max(row_width(n_components), 2)
    result = device.zeros((n_rows + -n_rows % BLOCK, width), np.float32)
    result[:n_rows, :n_components] = places
    return result


class Layout:
    """Points on their way. Even epochs read the first of two buffers, and odd ones the second.

    `frozen` is zero, or infinity for a point that must stay. Without `targets`, the points pull and
    push each other.
    """

    def __init__(
        self,
        device: Device,
        start: Array,
        optimizer: Optimizer,
        draws: Draws,
        frozen: Array,
        curve: Any,
        targets: Array | None = None,
    ) -> None:
        self.epoch, self._n_epochs, self._n_queued = 0, optimizer.n_epochs, 0
        self._device, self._shape, self._targets = device, start.shape, targets
        places = padded(device, start)
        self._buffers = places, places.copy()
        self._force = device.zeros(places.shape, np.float32)
        self._forces = _forces(optimizer, draws.n_pushes)._replace(curve=curve)
        plan = Plan(*device.upload(_plan(optimizer)))
        self._descent = Descent(draws, plan, device.zeros(len(places) // BLOCK, np.int32), frozen)

    def run_until(self, stop: int) -> None:
        """Run the epochs before `stop`."""
        parity, n_pairs = self.epoch % 2, max(stop - self.epoch, 0) // 2

        def two_epochs(device: Device) -> None:
            self._launch(device, parity)
            self._launch(device, 1 - parity)

        if n_pairs:
            replay = self._device.record_launches(two_epochs)
            for _ in range(n_pairs):
                replay()
                self._count(2)
        if self.epoch < stop:
            self._step()

    def step_with(self, density: DensityForce) -> None:
        """Run one epoch with densMAP's force added."""
        density.write(self._buffers[self.epoch % 2], self._force)
        self._step(has_outer_force=True)

    def places(self) -> Array:
        """A copy of where the points are."""
        return self._buffers[self.epoch % 2][: self._shape[0], : self._shape[1]].copy()

    def _step(self, has_outer_force: bool = False) -> None:
        self._launch(self._device, self.epoch % 2, has_outer_force)
        self._count(1)

    def _count(self, n_epochs: int) -> None:
        self.epoch += n_epochs
        self._n_queued += n_epochs * self._force.size
        if self._n_queued > _MOST_QUEUED:
            self._device.synchronize()
            self._n_queued = 0
        if self._targets is None:  # new points are counted by the batch
            count_steps(self.epoch, self._n_epochs)

    def _launch(self, device: Device, parity: int, has_outer_force: bool = False) -> None:
        places, moved = self._buffers[parity], self._buffers[1 - parity]
        targets = places if self._targets is None else self._targets
        (n_points, width), n_axes = places.shape, self._shape[1]
        scene = Scene(places, targets, moved, self._force, has_outer_force, n_axes, width)
        move, memory = (
            (move_in_plane, plane_memory) if width == 2 else (move_in_space, space_memory)
        )
        arguments = scene, self._forces, self._descent, memory(self._descent.draws.n_pushes)
        device.for_each_group(move, n_points // BLOCK, *arguments, lanes=BLOCK)


def _forces(optimizer: Optimizer, n_pushes: int) -> Forces:
    curve = optimizer.curve
    return Forces(
        curve,
        attraction=2 * curve.b * _ATTRACTION / PULLS,
        repulsion=2 * curve.b * optimizer.repulsion / n_pushes,
        softening=_SOFTENING * curve.unit**2,
        least_square=(_LEAST_DISTANCE * curve.unit) ** 2,
        least_mean_square=(1 - float(MEMORY)) * (_LEAST_FORCE / curve.unit) ** 2,
    )


def _plan(optimizer: Optimizer) -> NDArray[np.float32]:
    """The rows of a `Plan`. Rates decay quadratically, and allow for mean squares from 0."""
    epochs = np.arange(max(optimizer.n_epochs, 1))
    progress = epochs / len(epochs)
    first_rate = optimizer.learning_rate * _FIRST_STEP * optimizer.curve.unit
    rates = first_rate * (1 - progress) ** 2 * np.sqrt(1 - float(MEMORY) ** (epochs + 1))
    repulsion, momentum = (1, 0) if optimizer.is_refining else (_FIRST_REPULSION, _MOMENTUM)
    ramp = np.interp(progress, [0, _RAMP_SHARE], [repulsion, 1])
    momenta = np.interp(progress, _FADE, [momentum, 0])
    return np.array([rates, ramp, momenta], np.float32)
