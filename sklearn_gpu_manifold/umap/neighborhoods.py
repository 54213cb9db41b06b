"""The neighbour lists of a fit: how long they are, and those that the user brings."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..backend import to_host
from ..neighbors import Neighbors


def neighbor_count(n_neighbors: int, n_rows: int) -> int:
    """`n_neighbors`, or with a warning as many as there are rows for."""
    count = min(n_neighbors, max(n_rows - 1, 2), n_rows)
    if 1 < n_rows <= n_neighbors:
        warnings.warn(
            f"n_neighbors is larger than the dataset allows; using {count}.", stacklevel=4
        )
    return count


def are_given(precomputed_knn: Any) -> bool:
    """Whether `precomputed_knn` holds anything."""
    return precomputed_knn is not None and any(part is not None for part in precomputed_knn[:2])


def given_neighbors(precomputed_knn: Any, n_rows: int, k: int) -> Neighbors:
    """The host arrays of `precomputed_knn`, in the form of a search's result.

    A row goes first in its own list, whether or not it was there. A missing neighbour, -1,
    becomes the row itself at infinity.
    """
    indices, distances = (np.asarray(to_host(part)) for part in (*precomputed_knn, None)[:2])
    if indices.dtype.kind not in "iu" or distances.dtype.kind not in "iuf":
        raise ValueError("precomputed_knn must start with integer indices and their distances.")
    if not (indices.shape == distances.shape and indices.ndim == 2 and len(indices) == n_rows):
        raise ValueError(
            f"precomputed_knn must hold two arrays of the shape ({n_rows}, n_neighbors), not "
            f"{indices.shape} and {distances.shape}."
        )
    if indices.shape[1] < k:
        raise ValueError(f"precomputed_knn has {indices.shape[1]} columns, but n_neighbors = {k}.")
    if indices.min() < -1 or indices.max() >= n_rows:
        raise ValueError(f"precomputed_knn has an index outside -1 to {n_rows - 1}.")
    rows = np.arange(n_rows)[:, None]
    is_other = (indices >= 0) & (indices != rows)
    if not (distances[is_other] >= 0).all():
        raise ValueError("precomputed_knn has a negative distance, or NaN.")
    indices = np.where(is_other, indices.astype(np.int32), rows)
    ranked = np.sort(indices, axis=1)
    if ((ranked[:, 1:] == ranked[:, :-1]) & (ranked[:, 1:] != rows)).any():
        raise ValueError("precomputed_knn lists a neighbour twice in one row.")
    dtype = np.float32 if distances.dtype.itemsize <= 4 else np.float64
    distances = np.where(is_other, distances.astype(dtype), dtype(np.inf))
    order = np.argsort(distances, axis=1, kind="stable")[:, : k - 1]
    return Neighbors(
        np.hstack([rows, np.take_along_axis(indices, order, 1)], dtype=np.int32),
        np.hstack([np.zeros((n_rows, 1), dtype), np.take_along_axis(distances, order, 1)]),
    )


def distance_graph(
    indices: NDArray[Any], distances: NDArray[Any], cutoff: float
) -> sparse.csr_matrix:
    """The distances under `cutoff` between rows of which either lists the other."""
    rows, columns = np.nonzero(distances < cutoff)
    entries = distances[rows, columns], (rows, indices[rows, columns])
    listed = sparse.csr_matrix(entries, shape=(len(indices), len(indices)))
    return listed.maximum(listed.T)
