"""The sides of a product, packed a window of positions at a time where that saves memory."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..backend import Array, Device, Static
from ..backend.tile import COLUMN_GRANULE, Panel
from .screen import (
    SKIPPED,
    Frame,
    Screen,
    empty_panel,
    make_screen,
    pack_columns,
    pack_rows,
    panel_depth,
)

# Each pass over the rows packs them again, unless they are all one window. It has this many bytes,
# or this many blocks of rows for each running group if that is more, so that few wait at its end.
_WINDOW_BYTES = 4 * 2**20
_BLOCKS_IN_TURN = 12


class Window(NamedTuple):
    """Packed columns."""

    panel: Panel
    first: int = Static(0)  # the position that the panel starts with


def window_rows(device: Device, n_rows: int, n_features: int) -> int:
    """How many rows are packed at a time. All are, if their panel also serves as the columns."""
    if device.tile.one_layout:
        return n_rows
    most = _WINDOW_BYTES * 8 // (n_features * device.tile.value_bits)
    most = max(most, _BLOCKS_IN_TURN * device.concurrency * device.tile.block_rows)
    return -(-n_rows // -(-n_rows // most))


class RowWindows:
    """The rows of `values`, in the given order, as a source of screens."""

    def __init__(self, device: Device, frame: Frame, values: Array, order: Array) -> None:
        self.device, self.frame, self.values, self.order = device, frame, values, order
        self._size = window_rows(device, *values.shape)
        self.whole = pack_rows(device, frame, values, order) if self._size == order.size else None

    def screens(
        self, positions: Array, columns: Window, splits: int = 1
    ) -> Iterator[tuple[Array, Screen]]:
        """The ascending `positions` in parts, each with a screen that is valid until the next."""
        for part, rows, first in self._parts(positions):
            screen = make_screen(self.device, self.frame, rows, columns.panel, splits)
            yield part, screen._replace(first_row=first, first_column=columns.first)

    def _parts(self, positions: Array) -> Iterator[tuple[Array, Panel, int]]:
        if self.whole:
            yield positions, self.whole, 0
            return
        device, firsts = self.device, np.arange(0, self.order.size + self._size, self._size)
        cuts = np.searchsorted(device.download(positions), firsts).tolist()
        panel = None
        for first, start, stop in zip(firsts.tolist(), cuts, cuts[1:], strict=False):
            if start < stop:
                part, order = positions[start:stop], device.full(self._size, SKIPPED, np.int32)
                order[part - first] = self.order[part]
                panel = pack_rows(device, self.frame, self.values, order, panel)
                yield part, panel, first


class ColumnWindows:
    """The same rows as columns: packed whole when that is first asked for, or else in passing."""

    def __init__(self, rows: RowWindows) -> None:
        self._rows, tile = rows, rows.device.tile
        self._whole = rows.whole if tile.one_layout else None
        self.n_columns, self.depth = rows.order.size, panel_depth(rows.device, rows.values.shape[1])
        self._value_bits, self._packing = tile.value_bits, threading.Lock()

    @property
    def pending_bytes(self) -> int:
        """What `whole` has yet to allocate."""
        return 0 if self._whole else self.n_columns * self.depth * self._value_bits // 8

    @property
    def whole(self) -> Window:
        """All the columns, which are kept from then on."""
        rows = self._rows
        with self._packing:  # threads may share a fitted model
            if self._whole is None:
                self._whole = pack_columns(rows.device, rows.frame, rows.values, rows.order)
        return Window(self._whole)

    def in_passing(self, cuts: list[int]) -> Callable[[int], Window]:
        """What gives the columns from one of the cuts to the next, valid until it gives others."""
        rows = self._rows
        spans = [(start & -COLUMN_GRANULE, stop) for start, stop in itertools.pairwise(cuts)]
        longest = max(stop - start for start, stop in spans)
        panel = empty_panel(rows.device, longest, rows.values.shape[1])

        @functools.lru_cache(maxsize=1)
        def window(number: int) -> Window:
            start, stop = spans[number]
            pack_columns(rows.device, rows.frame, rows.values, rows.order[start:stop], panel)
            return Window(panel, start)

        return window
