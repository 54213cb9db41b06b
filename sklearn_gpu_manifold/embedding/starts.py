"""Starting layouts. Each is an (n, n_components) float32 device array, the same for one seed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, advance, kernel
from ..graph import Components, connected_components
from ..graph.spectral import needs_guess, smoothest_eigenvectors
from ..matrices import Csr, DeviceMatrix
from .principal import principal_coordinates

# No component starts smaller than this share of the room that its rows would get in an even layout.
_LEAST_ROOM = 0.05
# With eigenvalues under this, clusters are so loosely tied that an eigenmap presses them flat.
_LOOSE = 0.02
# The weight of the principal coordinates in such an eigenmap. More keeps more of the global order,
# and folds more of a curled sheet.
_GUIDE_WEIGHT = 0.5
_MOST_ALIGNED_ROWS = 2**14


def pca_start(device: Device, data: DeviceMatrix, n_components: int, seed: int) -> Array:
    """The principal coordinates of dense or sparse rows, whatever their shift and scale.

    They are centred, the first has a standard deviation of about 1, and none is past ±30. A
    direction in which the data does not vary is zero, so constant data gives only zeros.
    """
    return principal_coordinates(device, data, n_components, seed)


def spectral_start(
    device: Device, graph: Csr, data: DeviceMatrix | None, n_components: int, seed: int
) -> Array:
    """The Laplacian eigenmap of a symmetric graph with positive weights.

    It is centred, with a standard deviation of about 1. Each connected component gets its own
    eigenmap, with the place and the size that its rows have in the principal coordinates of
    `data`. Without `data`, as for a precomputed graph, the components lie on a spiral.
    """
    graph = graph._replace(data=graph.data.astype(np.float32, copy=False))
    components = connected_components(device, graph)
    if components.n_components == 1:
        find_guide = data and functools.cache(lambda: pca_start(device, data, n_components, seed))
        return _eigenmaps(device, graph, components, n_components, seed, find_guide)
    labels = device.download(components.labels)
    if data is None:
        frames = _on_a_spiral(np.bincount(labels), n_components)
    else:
        guide = pca_start(device, data, n_components, seed)
        frames = _as_in_guide(labels, device.download(guide))
    of_rows = device.upload(np.column_stack(frames).astype(np.float32))[components.labels]
    centers, radii = of_rows[:, :-1], of_rows[:, -1:]
    find_guide = data and functools.cache(lambda: (guide - centers) / radii)
    layout = _eigenmaps(device, graph, components, n_components, seed, find_guide)
    layout *= radii
    layout += centers
    return layout


def _eigenmaps(
    device: Device,
    graph: Csr,
    components: Components,
    n_axes: int,
    seed: int,
    find_guide: Callable[[], Array] | None,
) -> Array:
    """Each component's eigenmap. Like the guide, it is about standardised on each."""
    guess = find_guide() if find_guide and needs_guess(graph) else None
    layout, values = smoothest_eigenvectors(device, graph, components, n_axes, seed, guess)
    if find_guide and n_axes == 2 and (values[:, 1] < _LOOSE).any():
        return _widened(device, layout, find_guide(), components)
    return layout


def _widened(device: Device, layout: Array, guide: Array, components: Components) -> Array:
    """A planar eigenmap, plus the guide times its correlations with it on each component.

    An eigenmap presses a loosely tied cluster into a line, which a layout then unfolds to a random
    side at each place along it. In a plane, such a twist cannot come undone, and tears the cluster.
    The guide gives the line a width, and fades where it disagrees, as on a curled sheet.
    """
    stride = -(-len(layout) // _MOST_ALIGNED_ROWS)
    labels, *samples = (
        device.download(by_row[::stride].copy()) for by_row in (components.labels, guide, layout)
    )
    count = functools.partial(
        np.bincount, labels.astype(np.intp), minlength=components.n_components
    )
    sums = [count(weights=left * right) for left in samples[0].T for right in samples[1].T]
    correlations = np.clip(sums / np.maximum(count(), 1), -1, 1)
    scales = 1 / (1 + _GUIDE_WEIGHT * (correlations**2).sum(axis=0) / 2)
    maps = np.vstack([_GUIDE_WEIGHT * correlations * scales, scales]).T.astype(np.float32)
    device.for_each(_add_guide, len(layout), components.labels, device.upload(maps), guide, layout)
    return layout


@kernel
def _add_guide(row: int, labels: Array, maps: Array, guide: Array, layout: Array) -> None:
    """An item owns a row. Its component's map is a 2 x 2 for the guide, then its own weight."""
    weights, x, y = advance(maps, 5 * labels[row]), guide[2 * row], guide[2 * row + 1]
    for axis in range(2):
        place = 2 * row + axis
        layout[place] = x * weights[axis] + y * weights[2 + axis] + layout[place] * weights[4]


def _as_in_guide(labels: NDArray[Any], guide: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each component's mean and standard deviation in `guide`."""
    labels = labels.astype(np.intp)
    sizes, n_axes = np.bincount(labels), guide.shape[1]
    centers = np.column_stack([np.bincount(labels, column) / sizes for column in guide.T])
    squares = np.bincount(labels, np.einsum("ij,ij->i", guide, guide)) / sizes
    variances = np.maximum(squares - (centers**2).sum(axis=1), 0) / n_axes
    return centers, np.maximum(np.sqrt(variances), _LEAST_ROOM * _room(sizes, n_axes))


def _on_a_spiral(sizes: NDArray[Any], n_axes: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Components from the largest outwards, like a sunflower's seeds, with areas by size."""
    order, n_used = np.argsort(-sizes, kind="stable"), min(n_axes, 2)
    room = _room(sizes[order], n_used)
    reach = np.cumsum(room**n_used) ** (1 / n_used) + room[1] / 2
    reach[0] = 0
    turn = np.pi * (3 - 5**0.5) if n_used == 2 else np.pi
    angles = turn * np.arange(len(sizes))
    centers, radii = np.zeros((len(sizes), n_axes)), np.empty(len(sizes))
    centers[order, :n_used] = (2 * reach * [np.cos(angles), np.sin(angles)]).T[:, :n_used]
    radii[order] = room / 2
    return centers - np.average(centers, axis=0, weights=sizes), radii


def _room(sizes: NDArray[Any], n_axes: int) -> NDArray[Any]:
    """The radius of each component's share of a unit ball."""
    return (sizes / sizes.sum()) ** (1 / n_axes)
