"""Rows with NaN or infinity, which take no part in the search and get labels of their own."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Device
from ..matrices import DeviceMatrix
from .linkage import SpanningTree

INFINITE, MISSING = -2, -3


def find_exclusions(data: DeviceMatrix) -> NDArray[np.int8]:
    """For each row: MISSING if it holds NaN, else INFINITE if it holds infinity, else 0."""
    exclusions = np.zeros(data.shape[0], np.int8)
    if np.isfinite(data.magnitude):
        return exclusions
    for label, test in ((INFINITE, np.isinf), (MISSING, np.isnan)):
        if data.is_sparse:
            entries = np.flatnonzero(test(data.host.data[: data.host.nnz]))
            exclusions[np.searchsorted(data.host.indptr, entries, side="right") - 1] = label
        else:
            exclusions[test(data.host).any(axis=1)] = label
    return exclusions


def finite_rows(device: Device, data: DeviceMatrix, exclusions: NDArray[np.int8]) -> DeviceMatrix:
    """The rows that are not excluded."""
    return data.take(device, exclusions == 0) if exclusions.any() else data


def with_excluded_rows(tree: SpanningTree, exclusions: NDArray[np.int8]) -> SpanningTree:
    """A tree of the finite rows in the numbering of all rows, the others infinitely far away."""
    if not exclusions.any():
        return tree
    kept, excluded = (np.flatnonzero(exclusions == 0), np.flatnonzero(exclusions))
    cores = np.full(len(exclusions), np.inf)
    cores[kept] = tree.core_distances
    return SpanningTree(
        np.append(kept[tree.sources], excluded).astype(np.int32),
        np.append(kept[tree.targets], np.full(len(excluded), kept[0])).astype(np.int32),
        np.append(tree.weights, cores[excluded]),
        cores,
    )


def mark_exclusions(
    exclusions: NDArray[np.int8], labels: NDArray[Any], probabilities: NDArray[Any] | None = None
) -> None:
    """Write the excluded rows' labels, and their probabilities: 0 if infinite, NaN if missing."""
    if exclusions.any():
        rows = np.flatnonzero(exclusions)
        labels[rows] = exclusions[rows]
        if probabilities is not None:
            probabilities[rows] = np.where(exclusions[rows] == MISSING, np.nan, 0)
