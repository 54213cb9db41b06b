"""Places new rows in a fitted embedding. Each descends alone, among points that stay fixed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device
from ..embedding.placement import pin_training_rows
from ..neighbors import Neighbors
from .affinities import conditional_affinities
from .barnes_hut import BarnesHut, build_tree
from .exact import AllPairs
from .pairs import Repulsion, Space
from .repulsion import prefers_all_pairs
from .step import Field, Motion, Rates, descend

# A row starts next to its goal, so more iterations move it no further. A little exaggeration keeps
# it from being pushed out of a crowd that cannot make room.
_N_ITERATIONS = 30
_RATES = Rates(exaggeration=1.5, learning_rate=0.3, momentum=0.8)


class Landscape(NamedTuple):
    """A fitted embedding on a device."""

    space: Space
    points: Array
    method: AllPairs | BarnesHut
    sources: Any  # what the method repels from: the points, or their tree

    @classmethod
    def of(
        cls, device: Device, space: Space, embedding: NDArray[np.float32], method: str, angle: float
    ) -> Landscape:
        """Upload the embedding, and build the tree over it if one pays."""
        points = device.upload(embedding)
        if prefers_all_pairs(device, space, len(points), method, angle):
            return cls(space, points, AllPairs(device, space), points)
        return cls(space, points, BarnesHut(space, angle), build_tree(device, points))


def place_rows(
    device: Device, landscape: Landscape, neighbors: Neighbors, perplexity: float
) -> Array:
    """Minimise each row's own divergence, starting from the place of its nearest neighbour."""
    affinities = conditional_affinities(device, *neighbors, perplexity)
    points = landscape.points[neighbors.indices[:, 0].copy()]
    repulsion, motion = Repulsion.empty(device, points), Motion.at_rest(device, points.shape)
    no_center = device.zeros(points.shape[1], np.float32)
    field = Field(affinities, landscape.points, *repulsion, 1, no_center, 0.0)

    moved = points.copy()

    def iterate_twice(device: Device) -> None:
        for here, there in [(points, moved), (moved, points)]:
            landscape.method.repel_from(device, landscape.sources, here, repulsion)
            descend(device, landscape.space, field, _RATES, motion, here, there)

    step = device.record_launches(iterate_twice)
    for _ in range(_N_ITERATIONS // 2):
        step()
    pin_training_rows(device, *neighbors, landscape.points, points)
    return points
