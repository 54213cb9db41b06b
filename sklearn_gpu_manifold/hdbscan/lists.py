"""Core distances, and the neighbour lists that give Borůvka's rounds most edges without a scan."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Device, Scalar, as_element, device_function
from ..graph import from_neighbors
from ..matrices import Csr, DeviceMatrix
from ..neighbors import Index, Neighbors

# Longer lists than the core distance needs spare scans, and cost a dearer first search.
_SHORTEST_LIST = 8
# Past this many neighbours in all, rows search in batches and keep only the start of their lists.
# Smaller batches would leave a GPU idle.
_MOST_LISTED, _CUT_LIST = 2**25, 32
_UNREAD, _EXHAUSTED = -2, -1


class Lists(NamedTuple):
    """The edges that are known without a scan."""

    edges: Csr
    has_lengths: bool  # if not, no edge is longer than its row's core distance
    best: Array  # for each row, the place in its list of its cheapest edge out of its component

    @device_function
    def listed_weight(self, row: int, entry: int, cores: Array) -> Scalar:
        """The mutual reachability along one of the row's entries."""
        weight = max(cores[row], cores[self.edges.indices[entry]])
        return abs(max(weight, self.edges.data[entry]) if self.has_lengths else weight)  # not -0.0

    @device_function
    def cheapest_entry(self, row: int, components: Array, cores: Array) -> int:
        """The row's first cheapest entry that leads out of its component, or -1 if none does."""
        start, best = self.edges.indptr[row], self.best[row]
        if best == _UNREAD or (
            best >= 0 and components[self.edges.indices[start + best]] == components[row]
        ):
            self.best[row] = best = _best_place(self, row, components, cores)
        return int(start + best if best >= 0 else -1)


@device_function
def _best_place(lists: Lists, row: int, components: Array, cores: Array) -> int:
    start, component = lists.edges.indptr[row], components[row]
    best, least = _EXHAUSTED, as_element(cores, np.float32(np.inf))
    for entry in range(start, lists.edges.indptr[row + 1]):
        if components[lists.edges.indices[entry]] != component:
            weight = lists.listed_weight(row, entry, cores)
            if weight < least:
                best, least = entry - start, weight
                if weight <= cores[row]:
                    break
    return best


def unread_lists(device: Device, edges: Csr, has_lengths: bool = True) -> Lists:
    """A graph's rows as lists. Without `has_lengths` its values are let go."""
    edges = edges if has_lengths else edges._replace(data=device.empty(1, edges.data.dtype))
    return Lists(edges, has_lengths, device.full(edges.n_rows, _UNREAD, np.int32))


def neighbor_lists(
    index: Index[Any], data: DeviceMatrix, min_samples: int, alpha: float
) -> tuple[Lists, Array, Array]:
    """For each position: its list, its core distance, and the distance that its list reaches."""
    if _cuts_lists(*data.shape, min_samples):
        found, cores = _nearest_in_batches(index, data, min_samples)
    else:
        found = index.nearest(min(max(min_samples, _SHORTEST_LIST), data.shape[0]))
        cores = found.distances[:, min_samples - 1].copy()
    has_lengths = bool(alpha != 1 or found.indices.shape[1] > min_samples)
    lists = unread_lists(index.device, from_neighbors(index.device, *found), has_lengths)
    return lists, cores, found.distances[:, -1].copy()


def held_neighbors(n_rows: int, n_features: int, min_samples: int) -> int:
    """The most neighbours that a fit holds at once, for each row."""
    if _cuts_lists(n_rows, n_features, min_samples):
        return _CUT_LIST + _MOST_LISTED // n_rows
    return max(min_samples, _SHORTEST_LIST)


def _cuts_lists(n_rows: int, n_features: int, min_samples: int) -> bool:
    """Whether whole lists would be large, and larger than the rows themselves."""
    return min_samples > max(_CUT_LIST, n_features) and n_rows * min_samples > _MOST_LISTED


def _nearest_in_batches(
    index: Index[Any], data: DeviceMatrix, min_samples: int
) -> tuple[Neighbors, Array]:
    """The first neighbours of each position, and its core distance."""
    device, n_rows = index.device, data.shape[0]
    shape = n_rows, _CUT_LIST
    kept = Neighbors(device.empty(shape, np.int32), device.empty(shape, index.dtype))
    cores, rows = device.empty(n_rows, index.dtype), device.download(index.order)
    step = max(_MOST_LISTED // min_samples, 1)
    for start in range(0, n_rows, step):
        queries = index.place(data.take(device, rows[start : start + step]))
        found, positions = index.nearest(min_samples, queries), queries.order + np.int32(start)
        kept.indices[positions] = found.indices[:, :_CUT_LIST]
        kept.distances[positions] = found.distances[:, :_CUT_LIST]
        cores[positions] = found.distances[:, -1]
        del found  # or two batches would be held at once
    return kept, cores
