"""Improves neighbour lists over their own graph: a neighbour's neighbour may be a neighbour."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Device, Team, device_function, kernel, private_array
from ..graph import event_product, from_neighbors, transposed
from ..matrices import Csr
from .heap import Heaps, Neighbors, empty_heaps, sorted_neighbors
from .sweep import Visits

FAN = 16
"""The most links that a row follows in a step. A round's work grows with its square."""

_REMEMBERED = 1024  # candidates that a row remembers having measured; a power of two


class _Graph(NamedTuple):
    """Last round's lists, both ways round. A round reads only this, so its order cannot matter."""

    forward: Csr
    backward: Csr
    is_fresh: Array  # rows whose lists changed in the last round
    fan: int  # how many links of each kind a row follows


class _Seeker(NamedTuple):
    """What a row needs to try a candidate."""

    rows: Any
    visits: Visits
    heaps: Heaps


def refine(
    device: Device, rows: Any, visits: Visits, found: Neighbors, is_fresh: Array, fan: int
) -> tuple[Neighbors, Array]:
    """One round. Return the new lists, and which rows' lists changed.

    A row tries the rows that list it, and then what lies two links away, over `fan` links a step.
    """
    forward = from_neighbors(device, *found)
    graph = _Graph(forward, transposed(device, forward), is_fresh, fan)
    news = event_product(device, forward, is_fresh, count=True)
    news += event_product(device, graph.backward, is_fresh, count=True)
    n_rows, k = found.indices.shape
    heaps = empty_heaps(device, n_rows, k, found.distances.dtype)
    changed = device.empty(n_rows, np.uint8)
    seeker = _Seeker(rows, visits, heaps)
    device.for_each_team(_revisit, n_rows, graph, news, seeker, changed, width=1)
    return sorted_neighbors(device, heaps, k), changed


@device_function
def _admit(heaps: Heaps, row: int, column: int, distance: Any) -> int:
    """Put a column in the row's heap if it is near and not there yet. Return 1 if so."""
    if not distance < heaps.limit(row):
        return 0
    n_copies = 0
    for place in range(row * heaps.k, (row + 1) * heaps.k):
        n_copies += heaps.columns[place] == column
    if n_copies:
        return 0
    heaps.offer(row, column, distance)
    return 1


@device_function
def _try_links(graph: Csr, via: int, fan: int, seeker: _Seeker, row: int, tried: Array) -> int:
    """Measure the rows that `via` links to. Return how many were admitted."""
    n_admitted = 0
    for entry in range(graph.indptr[via], min(graph.indptr[via] + fan, graph.indptr[via + 1])):
        column = graph.indices[entry]
        if tried[column & (_REMEMBERED - 1)] != column and not seeker.visits.covers(row, column):
            tried[column & (_REMEMBERED - 1)] = column
            distance = seeker.rows.reduced_distance(row, seeker.rows, column)
            n_admitted += _admit(seeker.heaps, row, column, distance)
    return n_admitted


@kernel
def _revisit(
    _: Team, row: int, graph: _Graph, news: Array, seeker: _Seeker, changed: Array
) -> None:
    """An item writes one row's heap. It looks further only if a list near it has changed."""
    forward, backward, heaps = graph.forward, graph.backward, seeker.heaps
    first, last = row * heaps.k, (row + 1) * heaps.k - 1
    for place in range(heaps.k):  # a list in falling order is a heap
        heaps.columns[first + place] = forward.indices[last - place]
        heaps.distances[first + place] = forward.data[last - place]
    n_admitted = 0
    if news[row] > 0:
        for entry in range(backward.indptr[row], backward.indptr[row + 1]):
            n_admitted += _admit(heaps, row, backward.indices[entry], backward.data[entry])
        tried = private_array(_REMEMBERED, np.int32)
        for slot in range(_REMEMBERED if graph.fan else 0):
            tried[slot] = -1
        for place in range(heaps.k):
            tried[heaps.columns[first + place] & (_REMEMBERED - 1)] = heaps.columns[first + place]
        for side in range(2):
            links = backward if side else forward
            start = links.indptr[row]
            for entry in range(start, min(start + graph.fan, links.indptr[row + 1])):
                via = links.indices[entry]
                if graph.is_fresh[row] or graph.is_fresh[via]:
                    n_admitted += _try_links(forward, via, graph.fan, seeker, row, tried)
                    n_admitted += _try_links(backward, via, graph.fan, seeker, row, tried)
    changed[row] = n_admitted > 0
