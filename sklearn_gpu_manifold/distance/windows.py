"""The row side of a product, packed a window of positions at a time where that saves memory."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..backend import Array, Device
from ..backend.tile import Panel
from .screen import SKIPPED, Frame, Screen, make_screen, pack_rows

# Each pass over the rows packs them again, unless they are all one window. It has this many bytes,
# or this many blocks of rows for each running group if that is more, so that few wait at its end.
_WINDOW_BYTES = 20 * 2**20
_BLOCKS_IN_TURN = 24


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
        self._device, self._frame, self._values, self._order = device, frame, values, order
        self._size = window_rows(device, *values.shape)
        self.whole = pack_rows(device, frame, values, order) if self._size == order.size else None

    def screens(
        self, positions: Array, columns: Panel, splits: int = 1
    ) -> Iterator[tuple[Array, Screen]]:
        """The ascending `positions` in parts, each with a screen that is valid until the next."""
        device, frame = self._device, self._frame
        if self.whole:
            yield positions, make_screen(device, frame, self.whole, columns, splits)
            return
        firsts = np.arange(0, self._order.size + self._size, self._size)
        cuts = np.searchsorted(device.download(positions), firsts).tolist()
        panel = None
        for first, start, stop in zip(firsts.tolist(), cuts, cuts[1:], strict=False):
            if start < stop:
                part, order = positions[start:stop], device.full(self._size, SKIPPED, np.int32)
                order[part - first] = self._order[part]
                panel = pack_rows(device, frame, self._values, order, panel)
                yield part, make_screen(device, frame, panel, columns, splits, first)
