"""Makes `Centers` for given samples, and copies rows out to serve as centres."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Array, Device, Item, Static, Team, advance, group_id, kernel, team_share
from ..backend.tile import COLUMN_GRANULE, TILE_COLUMNS, Panel
from .rows import Centers, Rows, SparseRows
from .samples import Samples, round_up

_STAGED_VALUES = 2**11  # by a CPU's work-group. Fewer take less time than handing them to a thread.


def make_centers(
    samples: Samples, values: Array, ranks: Array | None = None, has_panel: bool = True
) -> Centers:
    """Centres with these dense `values`, which are not copied. `ranks` defaults to their order.

    Dense rows that never meet the centres on the tile can do without the panel.
    """
    device, rows, size = samples.device, samples.rows, values.shape[0]
    ranks = device.arange(size) if ranks is None else ranks
    if not has_panel:
        return Centers(values, size, ranks, rows.panel._replace(depth=0), rows.panel.bias)
    n_positions = round_up(size, COLUMN_GRANULE)
    if isinstance(rows, SparseRows):
        panel = _blank_panel(device, n_positions * rows.n_features, n_positions, n_positions)
        norms = device.empty(size, np.float64 if device.has_float64 else np.float32)
    else:
        n_positions += TILE_COLUMNS
        n_words = n_positions * rows.panel.depth * device.tile.value_bits // 32
        panel = _blank_panel(device, n_words, n_positions, rows.panel.depth)
        norms = panel.bias
    centers = Centers(values, size, ranks, panel, norms)
    stage_centers(samples, centers)
    return centers


def stage_centers(samples: Samples, centers: Centers) -> None:
    """Write the centres into their panel, if they have one. For sparse rows it must be blank."""
    if centers.panel.depth:
        device, rows = samples.device, samples.rows
        size = 1 if device.is_wide else -(-_STAGED_VALUES // rows.n_features)
        arguments = (Static(device.max_team), size, rows, centers)
        n_groups = -(-centers.size // size)
        device.for_each_group(_stage_block, n_groups, *arguments, lanes=device.max_team)


def copy_rows(samples: Samples, listed: NDArray[Any]) -> Array:
    """The listed rows as a dense device matrix."""
    device, rows = samples.device, samples.rows
    copies = device.zeros((len(listed), rows.n_features), samples.dtype)
    on_device = device.upload(listed.astype(np.int32))
    device.for_each_team(_copy_row, len(listed), rows, on_device, copies, width=32)
    return copies


def _blank_panel(device: Device, n_words: int, n_positions: int, depth: int) -> Panel:
    memory = device.empty(n_words + 2 * n_positions, np.float32)  # aligned, unlike `zeros`
    memory[:] = np.float32(0)
    return Panel(memory[:n_words], memory[n_words:-n_positions], memory[-n_positions:], depth)


@kernel
def _stage_block(item: Item, team: Team, size: int, rows: Rows, centers: Centers) -> None:
    """A group of one team owns a block of centres, and writes their part of a blank panel."""
    for center in range(group_id(item) * size, min((group_id(item) + 1) * size, centers.size)):
        values = advance(centers.values, center * rows.n_features)
        for feature in team_share(team, 0, rows.n_features):
            if values[feature] != 0:
                rows.stage_feature(centers, center, feature, values[feature])
        rows.stage_center(team, centers, center)


@kernel
def _copy_row(team: Team, index: int, rows: Rows, listed: Array, copies: Array) -> None:
    """A team owns one listed row, and writes its stored entries into a row of zeros."""
    start, stop = rows.entry_span(listed[index])
    for entry in team_share(team, start, stop):
        copies[index * rows.n_features + rows.entry_feature(entry, start)] = rows.values[entry]
