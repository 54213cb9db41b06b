"""Maps between a fitted model's data and its embedding, for rows that the fit did not see."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..backend import Array, Device
from ..embedding.placement import pin_training_rows, start_among_neighbors, training_rows
from ..graph import from_neighbors
from ..matrices import HostMatrix, download_csr, upload_matrix
from ..neighbors import Neighbors, NeighborSearch
from .fuzzy import memberships
from .layout import Optimizer, padded
from .settling import settle_new_points

_OUT_OF_THE_WAY = 1e6  # where a point with no place sits, so that it pushes nothing


class FittedPlaces(NamedTuple):
    """An embedding on a device."""

    embedding: Array  # with NaN for the rows that have no place
    targets: Array  # padded for the layout, and finite
    is_placed: Array | None  # 0 or 1 for each row, unless all have a place


class PlacesCache:
    """An embedding's upload. Users change `embedding_`, also in place, to rotate or refine it."""

    _latest: tuple[NDArray[np.int32], FittedPlaces] | None = None

    def uploaded(self, device: Device, embedding: NDArray[np.float32]) -> FittedPlaces:
        """The embedding as it is now, ready for `place_rows`."""
        latest = self._latest
        if latest is None or not np.array_equal(latest[0], embedding.view(np.int32)):
            embedding = embedding.copy()
            latest = self._latest = embedding.view(np.int32), _upload_places(device, embedding)
        return latest[1]


def checked_embedding(embedding: Any, n_rows: int) -> NDArray[np.float32]:
    """A model's `embedding_`, which a user may have replaced, or a fit left out."""
    if embedding is None:
        raise ValueError("There is no embedding: the fit had transform_mode='graph'.")
    places = np.ascontiguousarray(embedding, np.float32)
    if places.ndim != 2 or len(places) != n_rows or places.size == 0:
        raise ValueError(
            f"embedding_ must have a place for each of the {n_rows} fitted rows, but its shape "
            f"is {places.shape}."
        )
    return places


def joined_rows(old: HostMatrix, new: HostMatrix) -> HostMatrix:
    """The old rows and then the new ones, in the old type, and sparse if either are."""
    if sparse.issparse(old) or sparse.issparse(new):
        return sparse.vstack([sparse.csr_matrix(old[:]), new[:]], "csr", old.dtype)
    return np.vstack([old, new], dtype=old.dtype)


def joined_places(old: NDArray[np.float32], new: NDArray[np.float32]) -> NDArray[np.float32]:
    """A start for `joined_rows`. Rows that have no place begin in the middle."""
    start = np.vstack([old, new])
    return np.where(np.isnan(start), np.nan_to_num(old).mean(axis=0), start)


def _upload_places(device: Device, embedding: NDArray[np.float32]) -> FittedPlaces:
    is_placed = ~np.isnan(embedding).any(axis=1)
    return FittedPlaces(
        device.upload(embedding),
        padded(device, device.upload(np.nan_to_num(embedding, nan=_OUT_OF_THE_WAY))),
        None if is_placed.all() else device.upload(is_placed.astype(np.float32)),
    )


def place_rows(
    device: Device, neighbors: Neighbors, weights: Array, fitted: FittedPlaces, optimizer: Optimizer
) -> Array:
    """The places of new rows: NaN for one with no neighbour, and its own for a training row."""
    if fitted.is_placed is not None:
        weights = weights * fitted.is_placed[neighbors.indices.reshape(-1)].reshape(weights.shape)
    start = start_among_neighbors(device, neighbors.indices, weights, fitted.embedding)
    graph = from_neighbors(device, neighbors.indices, weights, len(fitted.embedding))
    places = settle_new_points(device, graph, start, fitted.targets, optimizer)
    pin_training_rows(device, neighbors.indices, neighbors.distances, fitted.embedding, places)
    return places


def link_rows(
    device: Device, neighbors: Neighbors, weights: Array, fitted: sparse.csr_matrix
) -> sparse.csr_matrix:
    """The memberships of new rows in the fitted ones. A training row gets its row of `fitted`."""
    n_new, n_fitted = len(weights), fitted.shape[0]
    links = download_csr(device, from_neighbors(device, neighbors.indices, weights, n_fitted))
    matches = device.download(training_rows(device, neighbors.indices, neighbors.distances))
    is_fitted = matches >= 0
    both = sparse.vstack([links, fitted[matches[is_fitted]]], format="csr")
    result = both[np.where(is_fitted, n_new + np.cumsum(is_fitted) - 1, np.arange(n_new))]
    result.eliminate_zeros()
    result.sort_indices()
    return result


def reconstruct_rows(
    device: Device, places: NDArray[np.float32], embedding: NDArray[Any], rows: HostMatrix, k: int
) -> NDArray[Any]:
    """For each place, the mean of the rows that are embedded nearest it, by their memberships."""
    if places.shape[1] != embedding.shape[1]:
        raise ValueError(
            f"X has {places.shape[1]} columns, but the embedding has {embedding.shape[1]}."
        )
    placed = np.flatnonzero(np.isfinite(embedding).all(axis=1))
    if placed.size == 0:
        raise ValueError("No row of the embedding has a place: all were disconnected.")
    search = NeighborSearch(device, upload_matrix(device, embedding[placed]))
    neighbors = search.of_new(upload_matrix(device, places), min(k, len(placed)))
    weights = memberships(device, neighbors, are_fitted=False).weights
    found = download_csr(device, from_neighbors(device, neighbors.indices, weights, len(placed)))
    shares = found.data.reshape(weights.shape).astype(rows.dtype)
    shares /= shares.sum(axis=1, keepdims=True)
    entries = shares.ravel(), placed[found.indices], found.indptr
    means = sparse.csr_matrix(entries, shape=(len(places), rows.shape[0])) @ rows
    return means.toarray() if sparse.issparse(means) else means
