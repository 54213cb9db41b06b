"""The smoothest eigenvectors of every component of a graph at once.

The method is Chebyshev-filtered subspace iteration on the random-walk Laplacian `I - W / degree`.
A round filters a block of vectors on the device, and then solves one small eigenproblem per
component on the host. Each component has its own filter, and rests once it has converged.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Team,
    advance,
    kernel,
    random_bits,
    random_unit,
    team_barrier,
    team_lane,
)
from ..matrices import Csr
from .components import Components
from .products import QUAD, padded_to_quads, row_times_quad
from .ritz import Parts, Ritz, rayleigh_ritz, split_into_parts
from .segments import ROW_LANES, segment_sum

# Vectors beyond the wanted ones. They widen the gap that the filter works on.
_GUARD_VECTORS = 2
# The filter's steps in all: as many as visit this many edges, within the two limits.
_EDGE_VISITS, _FEWEST_STEPS, _MOST_STEPS = 2e8, 64, 1024
_MOST_ROUNDS = 8
# A residual under this share of the block's largest eigenvalue no longer shows in a picture.
_TOLERANCE, _LEAST_RESIDUAL = 0.15, 1e-5
_LARGEST_RESIDUAL = 0.03  # in a plane. Among more axes, each one counts for less.
# The block's largest eigenvalue is believed up to this many times the largest wanted one.
_WIDEST_GAP = 3
# The natural logarithm of a round's amplification. More would outrun float32 inner products.
_GROWTH = 6.0
# The first round damps eigenvalues from here on. Neighbour graphs have several below.
_FIRST_CUTOFF = 0.2
_LARGEST_CUTOFF = 1.5


class _Filter(NamedTuple):
    """Per part, the Chebyshev polynomial that stays within ±1 on eigenvalues past the cutoff."""

    plan: Array  # (n_parts + 1, 2): the cutoff and the polynomial's degree, which is even
    steps_done: Array  # per row


class Eigenvectors(NamedTuple):
    """The smoothest vectors on each component."""

    vectors: Array  # (n, n_vectors) float32
    values: NDArray[np.float64]  # (n_solved, n_vectors): each is at least the true eigenvalue


def step_budget(graph: Csr) -> int:
    """How many products with the graph the solver may take."""
    return int(np.clip(_EDGE_VISITS / max(graph.indices.size, 1), _FEWEST_STEPS, _MOST_STEPS))


def needs_guess(graph: Csr) -> bool:
    """Whether the graph is so large that its budget may not suffice for a start from noise."""
    return step_budget(graph) < _MOST_STEPS // 2


def smoothest_eigenvectors(
    device: Device,
    graph: Csr,
    components: Components,
    n_vectors: int,
    seed: int,
    guess: Array | None = None,
) -> Eigenvectors:
    """On each component, its first non-constant eigenvectors.

    `graph` is symmetric, with positive float32 weights. Weighted by degree, the vectors have mean
    0 and variance 1 on each component. A component with too few vertices gets noise. Where the
    budget runs out, the result is the smoothest mixture of filtered noise and filtered `guess`,
    which is about standardised on each component.
    """
    size, width = graph.n_rows, padded_to_quads(n_vectors + _GUARD_VECTORS)
    parts = split_into_parts(device, components, least_size=n_vectors + 1)
    block, spare = device.empty((size, width), np.float32), device.empty((size, width), np.float32)
    device.for_each(_draw_noise, block.size, seed, block)
    if not parts.sizes.size:
        return Eigenvectors(block[:, :n_vectors].copy(), np.empty((0, n_vectors)))
    if guess is not None:  # noise stays in it, so that the columns are independent
        block[:, :n_vectors] = guess + block[:, :n_vectors] * np.float32(0.01)
    degrees = segment_sum(device, graph.indptr, graph.data)
    plan = device.zeros((parts.sizes.size + 1, 2), np.float32)
    chebyshev = _Filter(plan, device.empty(size, np.int32))

    def two_steps(device: Device) -> None:
        for pair in ((block, spare), (spare, block)):
            arguments = graph, degrees, parts.of_row, chebyshev, width, *pair
            device.for_each_team(_filter_row, size, *arguments, width=ROW_LANES)

    repeat, steps_left = device.record_launches(two_steps), step_budget(graph)
    cutoffs, orders = _first_filters(parts, width, is_noise=guess is None)
    for _ in range(_MOST_ROUNDS):
        plan[:-1] = device.upload(np.column_stack([cutoffs, orders]).astype(np.float32))
        chebyshev.steps_done[:] = 0
        for _ in range(orders.max() // 2):
            repeat()
        steps_left -= int(orders.max())
        ritz = rayleigh_ritz(device, graph, degrees, parts, block, spare)
        cutoffs, orders = _next_filters(ritz, n_vectors, steps_left)
        if not orders.any():
            break
    return Eigenvectors(block[:, :n_vectors].copy(), ritz.values[:, :n_vectors])


def _growth_per_step(cutoffs: NDArray[Any] | float) -> NDArray[Any]:
    return np.arccosh((2 + cutoffs) / (2 - cutoffs))


def _even(orders: NDArray[Any]) -> NDArray[np.int64]:
    return np.maximum(orders // 2, 1).astype(np.int64) * 2


def _first_filters(
    parts: Parts, width: int, is_noise: bool
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Noise holds `1 / sqrt(size)` of each eigenvector, so it may be amplified that much more.

    A part of few vertices has large eigenvalues, and is measured before it is filtered.
    """
    growth = _GROWTH - 1 + is_noise * np.log(parts.sizes) / 2
    orders = _even(growth / _growth_per_step(_FIRST_CUTOFF))
    return np.full(orders.size, _FIRST_CUTOFF), np.where(parts.sizes > 16 * width, orders, 0)


def _next_filters(
    ritz: Ritz, n_vectors: int, steps_left: int
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Damp all that is rougher than the block, or as much as the remaining steps can damp."""
    # Guard vectors that are still mostly noise overstate the gap above the wanted eigenvalues.
    largest, wanted = ritz.values.max(axis=1), _WIDEST_GAP * ritz.values[:, n_vectors - 1]
    loosest = _LARGEST_RESIDUAL * np.sqrt(max(n_vectors / 2, 1))
    allowed = np.clip(_TOLERANCE * np.minimum(largest, wanted), _LEAST_RESIDUAL, loosest)
    cutoffs = np.clip(np.minimum(largest, wanted + _FIRST_CUTOFF / 4), 1e-9, _LARGEST_CUTOFF)
    is_open = ritz.residuals[:, :n_vectors].max(axis=1) > allowed
    orders = _even(np.minimum(_GROWTH / _growth_per_step(cutoffs), steps_left))
    reachable = 2 * np.tanh(_GROWTH / orders / 2) ** 2  # the inverse of the growth per step
    return np.minimum(reachable, _LARGEST_CUTOFF), np.where(is_open & (steps_left > 8), orders, 0)


@kernel
def _draw_noise(index: int, seed: int, values: Array) -> None:
    """An item owns one uniform value, of mean 0 and variance 1."""
    values[index] = (random_unit(random_bits(seed, index)) - np.float32(0.5)) * np.float32(12**0.5)


@kernel
def _filter_row(
    team: Team,
    row: int,
    graph: Csr,
    degrees: Array,
    part_of_row: Array,
    chebyshev: _Filter,
    width: int,
    current: Array,
    other: Array,
) -> None:
    """A team owns a row of `other`, where the recurrence's next term replaces its previous one."""
    plan, step = advance(chebyshev.plan, 2 * part_of_row[row]), chebyshev.steps_done[row]
    if np.float32(step) >= plan[1]:
        return
    scale = np.float32(2 if step == 0 else 4) / (np.float32(2) - plan[0])
    gain, pull = scale / degrees[row], scale * plan[0] * np.float32(0.5)
    for first in range(0, width, QUAD):
        a, b, c, d = row_times_quad(team, graph, row, advance(current, first), width)
        if team_lane(team) == 0:
            now, out = advance(current, row * width + first), advance(other, row * width + first)
            if step == 0:
                out[0] = out[1] = out[2] = out[3] = np.float32(0)
            out[0] = gain * a + pull * now[0] - out[0]
            out[1] = gain * b + pull * now[1] - out[1]
            out[2] = gain * c + pull * now[2] - out[2]
            out[3] = gain * d + pull * now[3] - out[3]
    team_barrier(team)
    if team_lane(team) == 0:
        chebyshev.steps_done[row] = step + 1
