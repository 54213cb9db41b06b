"""Rows grouped by cluster, for scans of an index that stay within each row's own."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, device_function
from ..graph.bisection import holds_any


class Members(NamedTuple):
    """The clusters, in an index's positions."""

    labels: Array  # for each position; negative for noise
    starts: Array  # for each label, where its segment of `positions` begins
    positions: Array  # ascending in each segment

    @device_function
    def share_cluster(self, row: int, start: int, stop: int) -> bool:
        """Whether any of these columns is in the row's cluster."""
        label = self.labels[row]
        if self.labels[start] == label:
            return True
        if stop - start == 1:
            return False
        return holds_any(self.positions, self.starts[label], self.starts[label + 1], start, stop)


def upload_members(device: Device, labels: NDArray[Any]) -> tuple[Members, Array]:
    """The clusters of `labels`, which has one for each position, and the positions in any."""
    clustered = np.flatnonzero(labels >= 0).astype(np.int32)
    starts = np.append(0, np.cumsum(np.bincount(labels[clustered])))
    positions = clustered[np.argsort(labels[clustered], kind="stable")]
    arrays = labels.astype(np.int32), starts, positions
    return Members(*map(device.upload, arrays)), device.upload(clustered)
