"""Orders the centres so that each run of them is a group of neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backend import Array
from ...backend.tile import COLUMN_GRANULE, TILE_COLUMNS
from ..rows import DenseRows, SparseRows
from ..samples import Samples, round_up
from .bounds import MOST_GROUPS
from .direct import is_direct

# Small groups give tight bounds. But a row's bounds should take less memory and time than the row.
_FEWEST_GROUPS = 8
_FEATURES_PER_GROUP = 4
# Under this many features, a tile's cost is less in its product than in reading its scores.
_FEATURES_FOR_NARROW_TILES = 64
_REFINEMENTS = 2
_SAMPLED_CENTERS = 512  # enough to find a line along which the centres spread


def group_size(samples: Samples, n_clusters: int, once: bool = False) -> int:
    """How many centres share a lower bound. With `once`, no later iteration will use it."""
    if not once and is_direct(samples, n_clusters, once):
        return round_up(n_clusters, COLUMN_GRANULE)
    rows = samples.rows
    depth = rows.values.size // samples.n_rows
    n_groups = min(max(depth // _FEATURES_PER_GROUP, _FEWEST_GROUPS), MOST_GROUPS)
    is_narrow = depth >= _FEATURES_FOR_NARROW_TILES and isinstance(rows, DenseRows)
    granule = COLUMN_GRANULE if is_narrow and not (once or samples.device.is_wide) else TILE_COLUMNS
    return -(-n_clusters // (n_groups * granule)) * granule


def group_order(samples: Samples, centers: Array, size: int) -> NDArray[np.int32]:
    """A permutation of the centres, by halving them along the line between two means."""
    order = np.arange(centers.shape[0], dtype=np.int32)
    if len(order) <= size or isinstance(samples.rows, SparseRows):
        return order
    points = samples.device.download(centers)
    points = ((points - points[0]) / (np.abs(points).max() or 1)).astype(np.float32)
    parts = [order]
    while parts:
        part = parts.pop()
        cut = -(-len(part) // size) // 2 * size
        if cut:
            part[:] = part[_split(points[part], cut / len(part))]
            parts += [part[:cut], part[cut:]]
    return order


def _split(points: NDArray[Any], share: float) -> NDArray[np.intp]:
    """An order in which the first `share` of the points lie apart from the rest."""
    sample = points[:: len(points) // _SAMPLED_CENTERS + 1]
    sample = sample - sample.mean(axis=0)
    direction = sample[np.einsum("ij,ij->i", sample, sample).argmax()]
    for _ in range(_REFINEMENTS):
        direction = sample[(sample @ direction).argsort()[int(share * len(sample)) :]].sum(axis=0)
    return (points @ direction).argsort()
