"""Renumbers rows so that neighbours in the embedding are neighbours in memory."""

from __future__ import annotations

import numpy as np

from ..backend import Array, Device, Team, kernel, team_share
from ..matrices import Csr


def renumber_graph(device: Device, graph: Csr, order: Array) -> None:
    """Make row and column `order[i]` number `i`, in place. Each row keeps its entries' order."""
    positions, lengths = (device.empty(graph.n_rows, np.int32) for _ in range(2))
    device.for_each(_invert, graph.n_rows, graph, order, positions, lengths)
    old = graph._replace(indptr=graph.indptr.copy(), indices=graph.indices.copy())
    old = old._replace(data=graph.data.copy())
    graph.indptr[:] = device.offsets(lengths)
    device.for_each_team(_move_row, graph.n_rows, old, order, positions, graph, width=32)


@kernel
def _invert(position: int, graph: Csr, order: Array, positions: Array, lengths: Array) -> None:
    """An item owns a new position. It tells its row so, and notes the row's length."""
    row = order[position]
    positions[row], lengths[position] = position, graph.indptr[row + 1] - graph.indptr[row]


@kernel
def _move_row(
    team: Team, position: int, old: Csr, order: Array, positions: Array, new: Csr
) -> None:
    """A team owns a row of `new`."""
    shift = old.indptr[order[position]] - new.indptr[position]
    for entry in team_share(team, new.indptr[position], new.indptr[position + 1]):
        new.indices[entry] = positions[old.indices[entry + shift]]
        new.data[entry] = old.data[entry + shift]
