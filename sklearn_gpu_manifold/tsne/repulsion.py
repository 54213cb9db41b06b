"""Chooses the way to get the repulsion, and keeps a grid around points that move."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device
from .barnes_hut import BarnesHut
from .exact import AllPairs
from .grid import Grid, Layout
from .pairs import Repulsion, Space, Step
from .reductions import bounding_box
from .splines import SUPPORT

MOST_GRID_AXES, MOST_TREE_AXES = 2, 3

# The widest gap between nodes. The transform's cost goes with its inverse square, and the forces'
# error with about its cube: at 0.5 that is openTSNE's.
_SPACING = 0.5
# Where nodes outnumber points this many times, the transform takes most of a CPU's time, and "auto"
# lets the gap grow by up to the factor.
_SPARSE_NODES_PER_POINT, _MOST_STRETCH = 3, 1.2
_FINEST_SPACING = 1e-12
# A small embedding gets a grid this many times its size, and keeps it until it has grown or shrunk
# by as much.
_ROOM = 4
# Nodes at the far side stay empty: sharpening rings where the periodic filter turns back.
_EMPTY_NODES = 6
# A round ends after this many iterations, or once the edge should have moved by this share of the
# extent. Its grid has room for twice that movement.
_LONGEST_ROUND, _GROWTH_PER_ROUND = 25, 0.1
_SLACK = 0.02  # of the extent: a little more area, for fewer new grids

# The number of points up to which all pairs are quickest, on a CPU and on a GPU.
_ALL_PAIRS_BEAT_GRID = 1000, 5000
_ALL_PAIRS_BEAT_TREE = 2000, 20_000  # also for new rows, so a change alters saved models' answers
# Where a CPU can afford all pairs, "auto" leaves the grid after this share of the iterations. The
# grid softens the push between close points, and the rest wins back the divergence that this costs.
_SHARE_ON_GRID = 0.75
_SMALLEST_TREE = 64
# Past this many nodes a point, the tree is quicker than the grid, on a CPU and on a GPU.
_NODES_PER_POINT = 32, 16
# A grid with this many nodes a side is always affordable, on a CPU and on a GPU.
_AFFORDABLE_SIDE = 512, 2048
_LONGEST_SIDE = 2048  # also of a thin grid; more only past this number of points squared
# Smaller grids save no time, on a CPU and on a GPU.
_SHORTEST_SIDE = 48, 256


class Method(Protocol):
    """A way to get the repulsion."""

    def repel(self, device: Device, points: Array, out: Repulsion) -> None:
        """Write the repulsion of the points on one another."""

    def record(self, device: Device, step: Step) -> Callable[[], None]:
        """The cheapest way to repeat a step that calls `repel`."""


def prefers_all_pairs(
    device: Device, space: Space, n_points: int, method: str, angle: float
) -> bool:
    """Whether to sum over all pairs rather than walk a tree, where no grid is used."""
    if method == "barnes_hut":  # only where a walk would open every cell, or nearly
        return angle == 0 or n_points <= _SMALLEST_TREE
    if method == "exact":
        return True
    return n_points <= _ALL_PAIRS_BEAT_TREE[device.is_wide] or space.n_axes > MOST_TREE_AXES


class Planner:
    """Says which method serves the points as they now lie, and for how many iterations."""

    def __init__(
        self, device: Device, space: Space, n_points: int, method: str, angle: float
    ) -> None:
        self._device, self._space, self._n_points = device, space, n_points
        gpu = device.is_wide
        all_pairs = prefers_all_pairs(device, space, n_points, method, angle)
        self._gridless = AllPairs(device, space) if all_pairs else BarnesHut(space, angle)
        self._most_nodes = 0
        if method == "fft" or (
            method == "auto"
            and space.n_axes <= MOST_GRID_AXES
            and n_points > _ALL_PAIRS_BEAT_GRID[gpu]
        ):
            least = _AFFORDABLE_SIDE[gpu] ** 2 if gpu or method == "fft" else 0
            self._most_nodes = max(_NODES_PER_POINT[gpu] * n_points, least)
        # Heavier tails make a narrower peak.
        self._spacing = _SPACING * min(math.sqrt(2 / (space.exponent + 1) / space.inverse_scale), 1)
        is_cpus_choice = method == "auto" and not gpu
        self._most_stretch = _MOST_STRETCH if is_cpus_choice else 1
        self._share_on_grid = _SHARE_ON_GRID if is_cpus_choice and all_pairs else 1
        self._grid: Grid | None = None
        self.restart()

    def restart(self) -> None:
        """Forget how fast the points have moved, because the forces are about to change."""
        self._box: NDArray[np.float64] | None = None
        self._round = 1

    def plan(self, points: Array, most_iterations: int, share_done: float) -> tuple[Method, int]:
        """The method for the next round of iterations, and the round's length."""
        if not self._most_nodes or share_done > self._share_on_grid:
            return self._gridless, most_iterations
        box = bounding_box(self._device, points)
        extent = float((box[1] - box[0]).max())
        speed = 0.0
        if self._box is not None:
            speed = float(np.abs(box - self._box).max()) / self._round
            steady = int(_GROWTH_PER_ROUND * extent / speed) if speed else _LONGEST_ROUND
            self._round = max(min(steady, 2 * self._round, _LONGEST_ROUND), 1)
        self._box, self._round = box, min(self._round, most_iterations)
        reach = 2 * speed * self._round
        wanted = box + np.array([[-reach], [reach]])
        if not (self._grid and _suits(self._grid.layout, wanted)):
            layout = self._layout_around(wanted)
            self._grid = Grid(self._device, self._space, layout, self._n_points) if layout else None
        return self._grid or self._gridless, self._round

    def _layout_around(self, box: NDArray[np.float64]) -> Layout | None:
        """A grid of quick sizes that is fine enough, or None if it would be too large."""
        extents = (box[1] - box[0]) * (1 + 2 * _SLACK)
        sparseness = (extents / self._spacing).prod() / (_SPARSE_NODES_PER_POINT * self._n_points)
        widest = self._spacing * min(max(math.sqrt(sparseness), 1), self._most_stretch)
        needed = extents / widest + SUPPORT + _EMPTY_NODES
        longest = max(_LONGEST_SIDE, math.sqrt(self._n_points))
        if not (needed.prod() <= self._most_nodes and needed.max() <= longest):
            return None
        shortest = _SHORTEST_SIDE[self._device.is_wide]
        if self._device.is_wide:  # few sizes, as each costs a plan; many nodes, to spread atomics
            side = math.ceil(max(needed.max(), shortest, math.sqrt(self._n_points) / 2))
            step = 2 ** ((side - 1).bit_length() - 2)  # 3 or 4 steps cover the side
            sides = [math.ceil(side / step) * step] * len(needed)
        else:
            sides = [_smooth_side(max(side, shortest)) for side in needed]
        usable = np.array(sides) - (SUPPORT - 1 + _EMPTY_NODES)
        spacing = max(min(_ROOM * (extents / usable).max(), widest), _FINEST_SPACING)
        left, bottom = [*(box.mean(axis=0) - usable * spacing / 2), 0.0][:2]
        columns, rows = [*sides, SUPPORT][:2]
        return Layout(rows, columns, float(left), float(bottom), float(1 / spacing))


def _smooth_side(least: float) -> int:
    """The first number from `least` on that has no prime factor above 3."""
    odd_parts = (3**power for power in range(math.ceil(math.log(least, 3)) + 1))
    return min(odd << max(math.ceil(math.log2(least / odd)), 0) for odd in odd_parts)


def _suits(layout: Layout, box: NDArray[np.float64]) -> bool:
    """Whether the grid holds the box, and the box has not shrunk far inside it."""
    n_axes = box.shape[1]
    low, high = (box - [layout.left, layout.bottom][:n_axes]) * layout.nodes_per_unit
    usable = np.array([layout.columns, layout.rows][:n_axes]) - (SUPPORT - 1 + _EMPTY_NODES)
    is_finest = layout.nodes_per_unit * _FINEST_SPACING > 0.5
    fills = is_finest or ((high - low) / usable).max() > 1 / _ROOM**2
    return bool(fills and (low >= 0).all() and (high <= usable).all())
