"""The centre of each flat cluster, with rows weighted by their probabilities."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..backend import Array, Scalar, device_function
from ..distance.space import Conversion
from ..matrices import HostMatrix
from ..neighbors import Index
from .members import Members, upload_members


def dense_rows(rows: HostMatrix) -> NDArray[np.float64]:
    """A few rows as a float64 array."""
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)


def centroids(
    rows: HostMatrix, labels: NDArray[np.int64], probabilities: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Each cluster's weighted mean."""
    members = np.flatnonzero(labels >= 0)
    totals = np.bincount(labels[members], probabilities[members])
    shares = probabilities[members] / totals[labels[members]], (labels[members], members)
    return dense_rows(sparse.csr_array(shares, shape=(len(totals), len(labels))) @ rows)


class _DistanceSums(NamedTuple):
    """A consumer that sums each row's weighted distances to the rows of its own cluster."""

    members: Members
    weights: Array
    conversion: Conversion
    sums: Array

    @device_function
    def limit(self, row: int) -> Scalar:
        return np.float32(np.inf)

    @device_function
    def wants(self, row: int, start: int, stop: int) -> bool:
        return self.members.share_cluster(row, start, stop)

    @device_function
    def offer(self, row: int, column: int, reduced: Scalar) -> None:
        self.sums[row] += self.weights[column] * self.conversion.to_distance(reduced)


def medoid_rows(
    index: Index[Any], labels: NDArray[np.int64], probabilities: NDArray[np.float64]
) -> NDArray[np.intp]:
    """Each cluster's first row with the least weighted sum of distances to the others."""
    device, n_labels = index.device, labels.max() + 1
    if n_labels == 0:
        return np.zeros(0, np.intp)
    order = device.download(index.order)
    labels = labels[order]
    members, clustered = upload_members(device, labels)
    dtype = np.float64 if device.has_float64 else np.float32
    weights = device.upload(probabilities[order].astype(dtype))
    sums = device.zeros(len(order), dtype)
    index.scan(_DistanceSums(members, weights, index.conversion, sums), clustered)
    ranked = np.lexsort((order, device.download(sums), labels))
    return order[ranked[np.searchsorted(labels[ranked], np.arange(n_labels))]]
