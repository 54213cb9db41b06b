"""The arrays of a SYCL device that is the CPU lie in the host's memory, where NumPy can work."""

from __future__ import annotations

import ctypes
import mmap
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..declarations import Array

_HUGE_BYTES = 2**22  # from two huge pages on, as for NumPy's own arrays
_madvise = ctypes.CDLL(None).madvise


def host_view(array: Array) -> NDArray[Any]:
    """A CPU device's array, of any strides, as NumPy's. The two share their memory."""
    interface = {
        "version": 3,
        "data": (array.get_array()._pointer, False),
        "shape": array.shape,
        "strides": tuple(step * array.itemsize for step in array.get_array().strides),
        "typestr": array.dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def ask_for_huge_pages(array: Array) -> None:
    """Advise on a new array. The first touch of its small pages would take longer than a copy."""
    if array.nbytes >= _HUGE_BYTES:
        start = array.get_array()._pointer & -mmap.PAGESIZE
        _madvise(ctypes.c_void_p(start), ctypes.c_size_t(array.nbytes), mmap.MADV_HUGEPAGE)
