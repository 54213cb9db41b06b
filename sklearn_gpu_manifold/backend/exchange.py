"""Takes the arrays of CuPy, PyTorch and dpnp where they are, and gives results back as such.

A library is imported only by the caller, who has an array of it. Work on an input starts after
what the caller has issued on the current stream or on the array's queue, and a result is complete
when it is handed over.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .declarations import Array
from .device import Device


class Origin:
    """The kind of array that a caller passed. This one stands for all that NumPy reads."""

    device_name: str | None = None
    """The device that holds it, if the package can work on it there."""

    def view(self, array: Any, device: Device) -> Array:
        """`array`, which is on `device`, as one of the device's own, with no copy."""
        raise NotImplementedError

    def to_host(self, array: Any) -> Any:
        """`array` as something that NumPy or SciPy reads."""
        return array

    def from_host(self, array: np.ndarray) -> Any:
        """A NumPy array as this kind, in this place."""
        return array

    def from_device(self, array: Array) -> Any:
        """An array of the device `device_name` as this kind."""
        raise NotImplementedError

    def deliver(self, result: Array, device: Device) -> Any:
        """A result, from the host or from `device`, as the kind of array that came in."""
        if isinstance(result, np.ndarray):
            return self.from_host(result)
        if device.name != self.device_name:
            return self.from_host(device.download(result))
        device.synchronize()
        return self.from_device(result)


class _CuPy(Origin):
    """The CUDA backend's own arrays, and it launches on CuPy's current stream."""

    def __init__(self, array: Any) -> None:
        self._device = array.device
        self.device_name = f"cuda:{array.device.id}"

    def view(self, array: Any, device: Device) -> Array:
        return array

    def to_host(self, array: Any) -> Any:
        with self._device:
            return array.get()

    def from_host(self, array: np.ndarray) -> Any:
        with self._device:
            return sys.modules["cupy"].asarray(array, blocking=True)

    def from_device(self, array: Array) -> Any:
        return array


class _CuPySparse(_CuPy):
    """Sparse rows are indexed on the host, so they go there. Dense results come back."""

    def __init__(self, array: Any) -> None:
        self._device = array.data.device


class _PyTorch(Origin):
    def __init__(self, array: Any) -> None:
        self._torch, self._device = sys.modules["torch"], array.device
        if array.layout != self._torch.strided:
            raise TypeError("Sparse PyTorch tensors are not supported. Pass a SciPy matrix.")
        if array.is_cuda and self._torch.version.cuda:
            self.device_name = f"cuda:{array.device.index}"

    def _plain(self, array: Any) -> Any:
        """Without gradients, and in a type that NumPy has."""
        torch = self._torch
        is_known = array.dtype in (torch.float16, torch.float64) or not array.is_floating_point()
        return array.detach() if is_known else array.detach().float()

    def view(self, array: Any, device: Device) -> Array:
        """DLPack makes the device's stream wait for PyTorch's current one."""
        with self._torch.cuda.device(self._device):
            return sys.modules["cupy"].from_dlpack(self._plain(array))

    def to_host(self, array: Any) -> Any:
        return self._plain(array).numpy(force=True)

    def from_host(self, array: np.ndarray) -> Any:
        return self._torch.as_tensor(np.require(array, requirements="W"), device=self._device)

    def from_device(self, array: Array) -> Any:
        """A copy in PyTorch's memory: CuPy would reuse its own without regard to other streams."""
        tensor = self._torch.from_dlpack(array).clone()
        self._torch.cuda.current_stream(self._device).synchronize()
        return tensor


class _Dpnp(Origin):
    def __init__(self, array: Any) -> None:
        self._dpnp = sys.modules["dpnp"]
        self._placement = {"sycl_queue": array.sycl_queue, "usm_type": array.usm_type}
        self.device_name = array.sycl_device.filter_string

    def view(self, array: Any, device: Any) -> Array:
        array.sycl_queue.wait()
        return self._dpnp.asarray(array, sycl_queue=device.queue)

    def to_host(self, array: Any) -> Any:
        array.sycl_queue.wait()
        return self._dpnp.asnumpy(array)

    def from_host(self, array: np.ndarray) -> Any:
        return self._dpnp.asarray(np.ascontiguousarray(array), **self._placement)

    def from_device(self, array: Array) -> Any:
        return self._dpnp.asarray(array, **self._placement)


HOST = Origin()
_KINDS = [
    ("cupy", "ndarray", _CuPy),
    ("cupyx.scipy.sparse", "spmatrix", _CuPySparse),
    ("torch", "Tensor", _PyTorch),
    ("dpnp", "ndarray", _Dpnp),
]


def origin_of(array: Any) -> Origin:
    """What kind of array this is, and where."""
    for module, name, kind in _KINDS:
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return kind(array)
    return HOST


def to_host(array: Any) -> Any:
    """A CuPy, PyTorch or dpnp array as a NumPy one, and anything else as it is."""
    return origin_of(array).to_host(array)


def like(original: Any, result: np.ndarray) -> Any:
    """A NumPy result as the kind of array that `original` is, in its place."""
    return origin_of(original).from_host(result)
