"""Starting layouts. Each is an (n, n_components) float32 device array, the same for one seed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device
from ..graph import connected_components
from ..graph.spectral import needs_guess, smoothest_eigenvectors
from ..matrices import Csr, DeviceMatrix
from .principal import principal_coordinates

# No component starts smaller than this share of the room that its rows would get in an even layout.
_LEAST_ROOM = 0.05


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
    is_guessed = data is not None and needs_guess(graph)
    if components.n_components == 1:
        guess = pca_start(device, data, n_components, seed) if data and is_guessed else None
        return smoothest_eigenvectors(device, graph, components, n_components, seed, guess)
    labels = device.download(components.labels)
    if data is None:
        frames = _on_a_spiral(np.bincount(labels), n_components)
    else:
        guide = pca_start(device, data, n_components, seed)
        frames = _as_in_guide(labels, device.download(guide))
    of_rows = device.upload(np.column_stack(frames).astype(np.float32))[components.labels]
    centers, radii = of_rows[:, :-1], of_rows[:, -1:]
    guess = (guide - centers) / radii if is_guessed else None
    layout = smoothest_eigenvectors(device, graph, components, n_components, seed, guess)
    layout *= radii
    layout += centers
    return layout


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
