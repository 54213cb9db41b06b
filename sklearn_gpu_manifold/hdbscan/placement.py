"""Finds where new rows would hang in a fitted hierarchy, which they leave as it is."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Device, as_element, kernel
from ..neighbors import Neighbors
from .condense import Hierarchy

# A new row this close to a fitted one, as a share of that row's level, is a rounded copy of it.
# Larger forgives coarser rounding; smaller treats fewer truly new rows as copies.
_COPY_DISTANCE = 0.01


class Places(NamedTuple):
    """For each new row, what `Hierarchy` holds for a fitted one, and the row that it joins by."""

    homes: Array
    levels: Array
    anchors: Array


def upload_hierarchy(device: Device, hierarchy: Hierarchy, dtype: np.dtype[Any]) -> Hierarchy:
    """The hierarchy on the device, with its distances in the type that they were computed in."""
    arrays = (array.astype(dtype) if array.dtype.kind == "f" else array for array in hierarchy)
    return Hierarchy(*map(device.upload, arrays))


def n_candidates(min_samples: int, n_fitted: int) -> int:
    """How many of its nearest fitted rows a new row may join by: twice those beyond the first."""
    return min(max(2 * (min_samples - 1), min_samples), n_fitted)


def place_rows(
    device: Device,
    tree: Hierarchy,
    cores: Array,
    scales: Array,
    neighbors: Neighbors,
    min_samples: int,
    alpha: float,
) -> Places:
    """Attach each row to the one among its `neighbors` with the least mutual reachability.

    `scales` are the fitted rows' levels with finite densities, so that duplicates have copies too.
    """
    n_rows, n_neighbors = neighbors.indices.shape
    numbers = device.empty(n_rows, np.int32), device.empty(n_rows, np.int32)
    places = Places(numbers[0], device.empty(n_rows, cores.dtype), numbers[1])
    settings = n_neighbors, int(min_samples), cores.dtype.type(alpha)
    device.for_each(_place_row, n_rows, *neighbors, *settings, cores, scales, tree, places)
    return places


@kernel
def _place_row(
    row: int,
    indices: Array,
    distances: Array,
    n_neighbors: int,
    min_samples: int,
    alpha: float,
    cores: Array,
    scales: Array,
    tree: Hierarchy,
    places: Places,
) -> None:
    """An item writes a row's place. It lasts no longer than the row that it joins by."""
    first = row * n_neighbors
    anchor = indices[first]
    level = tree.levels[anchor]
    if distances[first] > scales[anchor] * np.float32(_COPY_DISTANCE):
        core, least = distances[first + min_samples - 1], as_element(cores, np.float32(np.inf))
        for entry in range(first, first + n_neighbors):
            weight = max(distances[entry] / alpha, max(core, cores[indices[entry]]))
            if weight < least:
                anchor, least = indices[entry], weight
        level = max(least, tree.levels[anchor])
    home = tree.homes[anchor]
    while home > 0 and level >= tree.births[home]:
        home = tree.parents[home]
    places.homes[row], places.levels[row], places.anchors[row] = home, level, anchor
