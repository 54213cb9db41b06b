"""How a sweep is cut into launches: by windows of its queries, and by tiles of centres."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..backend import Array, Device, Local
from ..backend.tile import TILE_COLUMNS
from ..distance.screen import Screen
from ..distance.windows import ColumnWindows, RowWindows, Window
from .index import wait_if_long
from .partition import Cells
from .sweep import Block, Leg, Sweep

OWN_CELLS = Leg(0, 0, visits_own=True)

_FEWEST_BUSY_GROUPS = 512  # more, each with fewer rows, would only read the columns more often
_SPLIT_DEPTH = 256  # from here on, the rows of all running groups would overflow the cache
_FEW_COLUMNS = 2**13  # so few rows cannot keep a device busy unless they split twice as much
_CACHED_BYTES = 24 * 2**20  # a launch visits about this much of the columns, so they stay in cache
# Windows of columns. Fewer save little memory, and the queries are packed again for each.
_FEWEST_WINDOWS, _MOST_WINDOWS = 3, 4


def _wanted_splits(columns: ColumnWindows) -> int:
    """Among how many tiles' lanes a group should share out the features."""
    if columns.n_columns <= _FEW_COLUMNS and columns.depth >= 2 * _SPLIT_DEPTH:
        return 4
    return 2 if columns.depth >= _SPLIT_DEPTH else 1


class Launcher:
    """Runs kernels that take a leg, a sweep, the cells, a screen, a `Block`, and what else."""

    def __init__(self, device: Device, columns: ColumnWindows, cells: Cells) -> None:
        self._device, self.columns, self.cells = device, columns, cells
        self._splits = min(_wanted_splits(columns), device.tile.most_splits)
        self._n_groups = _FEWEST_BUSY_GROUPS // (2 if self._splits > 2 else 1)  # so all run at once
        self._n_tiles = -(-cells.n_cells // TILE_COLUMNS)

    def launch(
        self, kernel: Callable[..., None], sweep: Sweep, rows: RowWindows, *arguments: Any
    ) -> None:
        """Take each block of a sweep's queries through all the cells, its own first."""
        everywhere = Leg(0, self._n_tiles, visits_own=True)
        self._take(kernel, sweep, rows, self.columns.whole, everywhere, arguments)

    def launch_once(
        self, kernel: Callable[..., None], sweep: Sweep, rows: RowWindows, *arguments: Any
    ) -> None:
        """`launch`, for a lone search of the fitted rows: large columns are packed in passing."""
        n_windows = min(self.columns.pending_bytes // _CACHED_BYTES, self._n_tiles, _MOST_WINDOWS)
        if n_windows < _FEWEST_WINDOWS:
            self.launch(kernel, sweep, rows, *arguments)
            return
        tiles = self._even_cuts(n_windows)
        cuts = self._tile_starts[tiles].tolist()
        own = np.searchsorted(self._device.download(sweep.positions), cuts).tolist()
        window, numbers = self.columns.in_passing(cuts), range(len(cuts) - 1)
        for number in reversed(numbers):  # so that the second pass finds its first window packed
            part = sweep._replace(positions=sweep.positions[own[number] : own[number + 1]])
            if part.positions.size:
                self._take(kernel, part, rows, window(number), OWN_CELLS, arguments)
        for number in numbers:
            leg = Leg(tiles[number], tiles[number + 1], visits_own=False)
            self._take(kernel, sweep, rows, window(number), leg, arguments)

    def blocks(
        self, sweep: Sweep, rows: RowWindows, window: Window, n_groups: int
    ) -> Iterator[tuple[Sweep, Screen]]:
        """The sweep for each window of packed queries, with its screen.

        Few queries are spread over up to `n_groups`, or most of the device would wait for a few.
        """
        n_groups = min(self._device.concurrency, n_groups)
        for part, screen in rows.screens(sweep.positions, window, self._splits):
            size = min(-(-part.size // n_groups), self._device.tile.block_rows)
            yield sweep._replace(positions=part, n_positions=part.size, block_rows=size), screen

    def run(self, kernel: Callable[..., None], n_groups: int, *arguments: Any) -> None:
        """One launch, on the lanes that a screen of `blocks` needs."""
        lanes = self._device.tile.lanes * self._splits
        self._device.for_each_group(kernel, n_groups, *arguments, lanes=lanes)

    @functools.cached_property
    def block(self) -> Block:
        """A group's local memory, as a kernel's argument."""
        most = self._device.tile.block_rows
        return Block(Local(np.int64, most), Local(np.int32, most), Local(np.int32, 1))

    @functools.cached_property
    def _tile_starts(self) -> Array:
        """On the host: the first column of each tile of cells, and the end."""
        return self._device.download(self.cells.starts)[::TILE_COLUMNS]

    def _even_cuts(self, n_windows: int) -> list[int]:
        """The tiles at which windows of about equally many columns start, and the end."""
        starts = self._tile_starts
        wanted = np.arange(1, n_windows)[:, None] * starts[-1] // n_windows
        return sorted({0, *abs(starts - wanted).argmin(axis=1).tolist(), self._n_tiles})

    def _take(
        self,
        kernel: Callable[..., None],
        sweep: Sweep,
        rows: RowWindows,
        window: Window,
        leg: Leg,
        arguments: tuple[Any, ...],
    ) -> None:
        """Take the queries along a leg, in as many launches as keep the columns in cache."""
        device, n_tiles = self._device, max(leg.stop_tile - leg.first_tile, 1)
        for blocks, screen in self.blocks(sweep, rows, window, self._n_groups):
            is_full = blocks.block_rows == device.tile.block_rows
            n_launches = -(-4 * window.panel.values.size // _CACHED_BYTES) if is_full else 1
            step = -(-n_tiles // n_launches)
            for start in range(leg.first_tile, leg.first_tile + n_tiles, step):
                part = Leg(start, min(start + step, leg.stop_tile), leg.visits_own and start == 0)
                given = part, blocks, self.cells, screen, self.block, *arguments
                self.run(kernel, blocks.n_blocks, *given)
                wait_if_long(device, blocks.n_positions * self.columns.n_columns)
