"""Lets host code read a matrix that the user passed on a device, downloading only what it reads."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .backend import Array, Device


class Mirror:
    """A C-contiguous device array that reads as a NumPy array, and pickles as one."""

    ndim = 2

    def __init__(self, device: Device, values: Array) -> None:
        self.device, self.values = device, values
        self.shape, self.dtype, self.size = values.shape, np.dtype(values.dtype), values.size
        self._whole: NDArray[Any] | None = None

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._whole is None:
            with self.device.activate():
                self._whole = self.device.download(self.values)
        return np.array(self._whole, dtype) if copy else np.asarray(self._whole, dtype)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        if self._whole is not None or not (isinstance(key, slice) or _is_vector(key)):
            return np.asarray(self)[key]
        with self.device.activate():
            return self.device.download(self.take(key).values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)

    def take(self, rows: slice | NDArray[Any]) -> Mirror:
        """Some rows, still on the device."""
        if isinstance(rows, slice):
            taken = self.values[rows]
            return Mirror(self.device, taken if rows.step in (None, 1) else taken.copy(order="C"))
        numbers = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Mirror(self.device, self.values[self.device.upload(numbers)])


def _is_vector(key: Any) -> bool:
    return isinstance(key, np.ndarray) and key.ndim == 1 and key.size > 0
