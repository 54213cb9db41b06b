"""The optimisation of an embedding: of a graph's own points, or of new points among fixed ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backend import Array, Device
from ..matrices import Csr
from .curve import Curve
from .density import DensityForce
from .epoch import BLOCK, MEMORY, PUSHES, WORKSPACE, Descent, Forces, move_block
from .schedule import PULLS, draw_schedule

# Lengths are in the curve's unit, so that `spread` only scales the result.
_FIRST_STEP = 2.0  # longer steps untangle more, and forget more of the start
_SOFTENING = 0.05  # caps a push at about 5; umap-learn clips it at 4
_LEAST_DISTANCE = 1e-3
_LEAST_FORCE = 0.05  # a point under weaker forces slows down instead of drifting away

# Against 1 in umap-learn's Adam optimiser and 2 in its plain descent, which moves both ends of an
# edge. Less keeps more neighbours, and more leaves wider gaps between clusters.
_ATTRACTION = 0.8
# Repulsion rises from this share over that share of the epochs, so that sheets tear less as they
# unfold. A longer rise leaves too little time to spread out.
_FIRST_REPULSION, _RAMP_SHARE = 0.2, 0.3
_SETTLING_RATE = 0.25  # the share of the usual step for new points, which start near their places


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
    layout = _Layout(device, graph, start, optimizer, None)
    snapshots = {}
    for stop in sorted({*stops, optimizer.n_epochs}):
        layout.run_until(min(stop, density.first_epoch) if density else stop)
        while density and layout.epoch < stop:
            layout.step_with(density)
        snapshots[stop] = layout.places()
    return [snapshots[stop] for stop in (*stops, optimizer.n_epochs)]


def settle_new_points(
    device: Device, graph: Csr, start: Array, targets: Array, optimizer: Optimizer
) -> Array:
    """The places of a bipartite graph's rows, among its columns' `padded` places.

    Every row meets the same draws and the same arithmetic, whatever its batch.
    """
    optimizer = optimizer._replace(learning_rate=optimizer.learning_rate * _SETTLING_RATE)
    layout = _Layout(device, graph, start, optimizer, targets)
    layout.run_until(optimizer.n_epochs)
    return layout.places()


def padded(device: Device, places: Array) -> Array:
    """A copy with whole blocks of rows and whole pairs of columns."""
    n_rows, n_components = places.shape
    result = device.zeros((n_rows + -n_rows % BLOCK, n_components + n_components % 2), np.float32)
    result[:n_rows, :n_components] = places
    return result


class _Layout:
    """Points on their way. Even epochs read the first of two buffers, and odd ones the second."""

    def __init__(
        self, device: Device, graph: Csr, start: Array, optimizer: Optimizer, targets: Array | None
    ) -> None:
        self.epoch = 0
        self._device, self._shape, self._targets = device, start.shape, targets
        places = padded(device, start)
        self._buffers = places, places.copy()
        self._forces = _forces(optimizer)
        n_points, width = places.shape
        is_fit, seed = targets is None, optimizer.seed
        mean_squares = device.zeros(n_points, np.float32)  # infinity holds a point still
        self._descent = Descent(
            draw_schedule(device, graph, n_points, optimizer.n_epochs, ~seed, is_fit, mean_squares),
            device.upload(_rates(optimizer)),
            device.upload(_ramp(optimizer)),
            device.zeros(n_points // BLOCK, np.int32),
            mean_squares,
            width,
            graph.n_columns,
            seed,
            is_fit,
        )

    def run_until(self, stop: int) -> None:
        """Run the epochs before `stop`."""
        if self.epoch < stop:  # alone, so that the kernel is loaded before it is recorded
            self._step()
        parity, n_pairs = self.epoch % 2, max(stop - self.epoch, 0) // 2

        def two_epochs(device: Device) -> None:
            self._launch(device, parity)
            self._launch(device, 1 - parity)

        if n_pairs:
            replay = self._device.record_launches(two_epochs)
            for _ in range(n_pairs):
                replay()
        self.epoch += 2 * n_pairs
        if self.epoch < stop:
            self._step()

    def step_with(self, density: DensityForce) -> None:
        """Run one epoch with densMAP's force added."""
        parity = self.epoch % 2
        density.write(self._buffers[parity], self._buffers[1 - parity])
        self._step(has_outer_force=True)

    def places(self) -> Array:
        """A copy of where the points are."""
        return self._buffers[self.epoch % 2][: self._shape[0], : self._shape[1]].copy()

    def _step(self, has_outer_force: bool = False) -> None:
        self._launch(self._device, self.epoch % 2, has_outer_force)
        self.epoch += 1

    def _launch(self, device: Device, parity: int, has_outer_force: bool = False) -> None:
        places, moved = self._buffers[parity], self._buffers[1 - parity]
        targets = places if self._targets is None else self._targets
        arguments = places, targets, moved, has_outer_force, self._forces, self._descent, WORKSPACE
        device.for_each_group(move_block, len(places) // BLOCK, *arguments, lanes=BLOCK)


def _forces(optimizer: Optimizer) -> Forces:
    curve = optimizer.curve
    return Forces(
        curve,
        attraction=2 * curve.b * _ATTRACTION / PULLS,
        repulsion=2 * curve.b * optimizer.repulsion / PUSHES,
        softening=_SOFTENING * curve.unit**2,
        least_square=(_LEAST_DISTANCE * curve.unit) ** 2,
        least_mean_square=(1 - float(MEMORY)) * (_LEAST_FORCE / curve.unit) ** 2,
    )


def _rates(optimizer: Optimizer) -> Array:
    """A quadratic decay, corrected for mean squares that start from zero."""
    epochs = np.arange(max(optimizer.n_epochs, 1))
    first = optimizer.learning_rate * _FIRST_STEP * optimizer.curve.unit
    decay = (1 - epochs / len(epochs)) ** 2
    return (first * decay * np.sqrt(1 - float(MEMORY) ** (epochs + 1))).astype(np.float32)


def _ramp(optimizer: Optimizer) -> Array:
    """The share of the repulsion in each epoch."""
    first = 1 if optimizer.is_refining else _FIRST_REPULSION
    progress = np.arange(max(optimizer.n_epochs, 1)) / max(optimizer.n_epochs, 1)
    return np.interp(progress, [0, _RAMP_SHARE], [first, 1]).astype(np.float32)
