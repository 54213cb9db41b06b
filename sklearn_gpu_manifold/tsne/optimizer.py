"""Runs the phases of gradient descent, with scikit-learn's two stopping rules."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device
from ..matrices import Csr
from ..progress import count_steps
from .locality import renumber_graph
from .morton import morton_curve
from .pairs import Repulsion, Space
from .reductions import Summation, Totals, bounding_box
from .repulsion import MOST_TREE_AXES, Method, Planner
from .step import Field, Motion, Rates, descend, row_divergences

# Up to this many points fit in cache however they are numbered.
_MOST_UNSORTED_POINTS = 30_000
# The points are renumbered at the first chance after each of these iterations: once clusters have
# formed, and once they have unfolded. Each time costs about five iterations.
_RENUMBERINGS = (20, 320)
# Points are not centred if their mean starts this many typical deviations from their median.
_MOST_LOPSIDED = 100

_logger = logging.getLogger(__name__)


class Phase(NamedTuple):
    """A run of iterations under the same settings."""

    rates: Rates
    stop: int  # the number of iterations, earlier phases included, at which it ends
    patience: int  # iterations without a lower objective after which it ends early


class Checks(NamedTuple):
    """How progress is watched."""

    interval: int
    least_gradient_norm: float
    log_level: int


class Result(NamedTuple):
    """Where descent ended."""

    embedding: NDArray[np.float32]
    divergence: float
    n_iterations: int


def optimize(
    device: Device,
    space: Space,
    planner: Planner,
    affinities: Csr,
    start: NDArray[Any],
    phases: Sequence[Phase],
    checks: Checks,
) -> Result:
    """Minimise the divergence of the similarities from `affinities`, which sum to 1.

    Their rows may be renumbered in place.
    """
    descent = _Descent(device, space, planner, affinities, start, phases[-1].stop)
    for phase in phases:
        if descent.iteration < phase.stop:
            _run_phase(descent, phase, checks)
    return Result(descent.embedding(), descent.final_divergence(), descent.iteration)


def _run_phase(descent: _Descent, phase: Phase, checks: Checks) -> None:
    log = functools.partial(_logger.log, checks.log_level)
    descent.begin(phase.rates)
    best, best_iteration = math.inf, descent.iteration
    while (check := (descent.iteration // checks.interval + 1) * checks.interval) <= phase.stop:
        descent.run_to(check)
        objective, divergence, norm = descent.progress()
        count_steps(check, descent.last_stop)
        log("Iteration %d: divergence %.7f, gradient norm %.7f.", check, divergence, norm)
        if objective < best:
            best, best_iteration = objective, check
        elif check - best_iteration > phase.patience:
            log("The phase ends: no progress in the last %d iterations.", phase.patience)
            return
        if norm <= checks.least_gradient_norm:
            log("The phase ends: the gradient norm is at most %g.", checks.least_gradient_norm)
            return
    descent.run_to(phase.stop)


class _Descent:
    """The points and their motion. A step reads one buffer of points and writes the other."""

    def __init__(
        self,
        device: Device,
        space: Space,
        planner: Planner,
        affinities: Csr,
        start: NDArray[Any],
        last_stop: int,
    ) -> None:
        self._device, self._space, self._planner = device, space, planner
        self._affinities = affinities
        points = device.upload(start.astype(np.float32))
        self._buffers = [points, points.copy()]
        self._centering = 0.0 if _has_far_outliers(start) else 1 / len(start)
        self._rows = np.arange(len(start))  # the row at each position
        is_sorted = len(start) > _MOST_UNSORTED_POINTS and space.n_axes <= MOST_TREE_AXES
        self._renumberings = list(_RENUMBERINGS) if is_sorted else []
        self._repulsion = Repulsion.empty(device, points)
        self._sum = Summation(device, *points.shape)
        self.iteration, self.last_stop = 0, last_stop

    @property
    def _points(self) -> Array:
        return self._buffers[self.iteration % 2]

    def begin(self, rates: Rates) -> None:
        """Start a phase, from rest."""
        self._rates, self._motion = rates, Motion.at_rest(self._device, self._points.shape)
        self._planner.restart()
        self._method: Method | None = None

    def run_to(self, stop: int) -> None:
        """Iterate until `stop` iterations have been made in all."""
        while self.iteration < stop:
            if self._renumberings and self.iteration >= self._renumberings[0]:
                del self._renumberings[0]
                self._renumber()
            method, length = self._plan(stop - self.iteration)
            if method is not self._method:
                self._method, self._steps = method, self._recorded(method)
            for _ in range(length):
                self._steps[self.iteration % 2]()
                self.iteration += 1
            self._device.synchronize()  # this wait hears Ctrl-C, and reading a sum does not

    def progress(self) -> tuple[float, float, float]:
        """The phase's objective, the divergence and the gradient's norm, before the last step."""
        attraction, repulsion, norm = self._measure(self._buffers[1 - self.iteration % 2])
        return self._rates.exaggeration * attraction + repulsion, attraction + repulsion, norm

    def final_divergence(self) -> float:
        """The divergence of the points as they lie."""
        self._plan(1)[0].repel(self._device, self._points, self._repulsion)
        return sum(self._measure(self._points)[:2])

    def embedding(self) -> NDArray[np.float32]:
        """The points on the host, in the order of the rows."""
        embedding = np.empty(self._points.shape, np.float32)
        embedding[self._rows] = self._device.download(self._points)
        return embedding

    def _plan(self, most_iterations: int) -> tuple[Method, int]:
        return self._planner.plan(self._points, most_iterations, self.iteration / self.last_stop)

    def _renumber(self) -> None:
        """Sort the points along a Morton curve. In place, so that recorded steps stay valid."""
        device, points = self._device, self._points
        order = morton_curve(device, points, bounding_box(device, points)).order
        renumber_graph(device, self._affinities, order)
        for array in (points, self._motion.velocities, self._motion.gains):
            array[:] = array[order]
        self._rows = self._rows[device.download(order)]

    def _recorded(self, method: Method) -> list[Callable[[], None]]:
        """A step from each of the two buffers."""
        # The steps hold no reference to `self`: a cycle would keep device memory until collected.
        space, rates, motion, add_up = self._space, self._rates, self._motion, self._sum
        affinities, repulsion, centering = self._affinities, self._repulsion, self._centering

        def iterate(points: Array, out: Array, device: Device) -> None:
            method.repel(device, points, repulsion)
            sums, normalizer = add_up(device, points, repulsion.similarities)
            field = Field(affinities, points, repulsion.forces, normalizer, 0, sums, centering)
            descend(device, space, field, rates, motion, points, out)

        pairs = self._buffers, self._buffers[::-1]
        return [method.record(self._device, functools.partial(iterate, *pair)) for pair in pairs]

    def _measure(self, points: Array) -> tuple[float, float, float]:
        """The divergence's two terms, where the last repulsion was taken, and the gradient norm."""
        squared = self._motion.squared_gradients
        total = float(self._sum(self._device, squared, self._repulsion.similarities).vector[0])
        rows = row_divergences(self._device, self._space, self._affinities, points)
        sums = Totals(*map(self._device.download, self._sum(self._device, squared, rows)))
        attraction = float(sums.vector[0]) * math.log(2)
        return attraction, math.log(max(total, 1e-300)), math.sqrt(sums.matrix.sum())


def _has_far_outliers(start: NDArray[Any]) -> bool:
    """Whether centring would move most points to where float32 cannot tell them apart."""
    if max(start.max(), -start.min()) <= 1:  # spares the usual starts a median
        return False
    offsets = start - np.median(start, axis=0)
    return bool(np.abs(offsets.mean(axis=0)).max() > _MOST_LOPSIDED * np.median(np.abs(offsets)))
