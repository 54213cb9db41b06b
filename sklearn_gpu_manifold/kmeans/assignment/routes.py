"""The kinds of assignment, each by the route that suits the device and the sizes."""

from __future__ import annotations

from ...backend import Array
from ..centers import make_centers
from ..measures import squared_distances
from ..rows import Centers
from ..samples import Samples
from ..sums import Sums, no_sums
from .bounds import (
    NO_CENTER,
    Bounds,
    Drift,
    Queue,
    make_queue,
    no_drift,
    queue_new_rows,
    queue_rows,
)
from .challenges import challenge_rows
from .direct import assign_directly, is_direct, label_directly
from .grouping import group_size
from .settling import settle_rows
from .vicinities import survey_vicinities


def routed_centers(samples: Samples, values: Array, ranks: Array | None, once: bool) -> Centers:
    """Centres for `assign_once` or for `assign_rows`, with a panel only if their route reads it."""
    return make_centers(samples, values, ranks, not is_direct(samples, values.shape[0], once))


def nearest_centers(samples: Samples, centers: Centers) -> Array:
    """The int32 position of each row's nearest centre."""
    if is_direct(samples, centers.size, once=True):
        return label_directly(samples, centers)
    size = group_size(samples, centers.size, once=True)
    bounds, queue = queue_new_rows(samples, centers.size, size)
    _assign_queued(samples, centers, bounds, queue, no_sums(samples))
    return bounds.nearest


def nearest_squares(samples: Samples, centers: Centers) -> Array:
    """Each row's squared distance to its nearest centre."""
    if not is_direct(samples, centers.size, once=True):
        return squared_distances(samples, centers, nearest_centers(samples, centers))
    squared = samples.device.empty(samples.n_rows, samples.dtype)
    label_directly(samples, centers, squared)
    return squared


def assign_once(samples: Samples, centers: Centers, bounds: Bounds, subset: Array | None) -> None:
    """Assign all rows, or a `subset`, that have no centre yet. A centre must lie within `upper`."""
    bounds = bounds._replace(n_groups=-(-centers.size // bounds.group_size), has_vicinities=False)
    queue = make_queue(samples, samples.n_rows if subset is None else subset.size)
    assign = assign_directly if is_direct(samples, centers.size, once=True) else _assign_on_tiles
    assign(samples, centers, bounds, no_drift(samples, 1), queue, no_sums(samples), subset)


def assign_rows(
    samples: Samples, centers: Centers, bounds: Bounds, drift: Drift, queue: Queue, sums: Sums
) -> None:
    """Bring the rows' centres, their bounds and the sums up to date. It only launches kernels."""
    survey_vicinities(samples, centers, bounds, drift, queue)
    is_plain = bounds.n_groups == 1 and is_direct(samples, centers.size, once=False)
    assign = assign_directly if is_plain else _assign_on_tiles
    assign(samples, centers, bounds, drift, queue, sums, None)


def _assign_on_tiles(
    samples: Samples,
    centers: Centers,
    bounds: Bounds,
    drift: Drift,
    queue: Queue,
    sums: Sums,
    subset: Array | None,
) -> None:
    queue_rows(samples, centers, bounds, drift, queue, subset)
    _assign_queued(samples, centers, bounds, queue, sums)


def _assign_queued(
    samples: Samples, centers: Centers, bounds: Bounds, queue: Queue, sums: Sums
) -> None:
    if centers.size >= NO_CENTER:
        raise ValueError(f"n_clusters={centers.size} is past the limit of {NO_CENTER - 1:,}.")
    challenge_rows(samples, centers, bounds, queue)
    settle_rows(samples, centers, bounds, queue, sums)
