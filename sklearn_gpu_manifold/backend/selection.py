"""Turns what a user writes in `device=` into a device, importing only the backend that it needs."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .device import Device, DeviceUnavailableError

GPU_WORTHY_SIZE = 200_000
"""`"auto"` takes a GPU for as much work as k-means on this many values. Less is all launches."""

PINNING_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR")
"""With these, processes of one machine can mean different devices by one name."""

_REQUIRES = {
    "cuda": (
        ("cupy", "numba_cuda"),
        'run pip install ".[cuda13]" (or ".[cuda12]") in a clone of sklearn-gpu-manifold',
    ),
    "sycl": (
        ("dpctl", "dpnp", "numba_dpex"),
        'run pip install ".[sycl]" in a clone of sklearn-gpu-manifold, on Linux with Python 3.11',
    ),
}
_GPUS = ("cuda", "level_zero:gpu,opencl:gpu")
_CUDA_NAME = re.compile(r"cuda(?::(\d+))?")
_SYCL_NAME = re.compile(r"(opencl|level_zero|cpu|gpu|accelerator|\d+)([:,]\w+)*")


class DeviceStatus(NamedTuple):
    """One line of :func:`available_devices`."""

    name: str
    """What to pass as `device=`, or the backend's name if it has no usable device."""

    usable: bool

    detail: str
    """The hardware's name, or why the backend cannot be used."""


def available_devices() -> list[DeviceStatus]:
    """List the devices that can be used, and say why each other backend cannot.

    Returns
    -------
    list of DeviceStatus
        Named tuples of `name`, `usable` and `detail`. The CPU is always first.

    Examples
    --------
    >>> from sklearn_gpu_manifold import available_devices
    >>> available_devices()[0].name
    'cpu'
    """
    statuses = [DeviceStatus("cpu", True, select_device("cpu").description)]
    for backend in _REQUIRES:
        try:
            names = _backend(backend).device_names()
            statuses += [DeviceStatus(n, True, select_device(n).description) for n in names]
        except DeviceUnavailableError as error:
            statuses.append(DeviceStatus(backend, False, str(error)))
    return statuses


def select_device(
    request: Any,
    n_jobs: int | None = None,
    *,
    size: int = 0,
    needs_float64: bool = False,
    home: str | None = None,
) -> Device:
    """The device for `request`.

    `"auto"` takes `home`, the device that holds the input, or goes by the `size` of the job.
    """
    if is_device_object(request):
        device: Device = _backend("sycl").sycl_device(request, n_jobs)
    elif request == "cpu":
        device = _backend("cpu").CpuDevice(n_jobs)
    elif request == "auto":
        requests = (home,) if home else _GPUS if size >= GPU_WORTHY_SIZE else ()
        gpus = _usable(requests, n_jobs, [])
        able = (gpu for gpu in gpus if gpu.has_float64 or not needs_float64)
        device = next(able, None) or select_device("cpu", n_jobs)
    elif request == "gpu":
        device = _first_gpu(home, n_jobs)
    elif isinstance(request, str) and (match := _CUDA_NAME.fullmatch(request)):
        device = _backend("cuda").CudaDevice(int(match[1] or 0), n_jobs)
    elif isinstance(request, str) and _SYCL_NAME.fullmatch(request):
        device = _backend("sycl").sycl_device(request, n_jobs)
    else:
        raise ValueError(
            "The 'device' parameter must be 'auto', 'cpu', 'gpu', 'cuda', 'cuda:<number>', a dpctl "
            f"filter string such as 'level_zero:gpu', or a dpctl device or queue. Got {request!r}."
        )
    if needs_float64 and not device.has_float64:
        raise ValueError(
            f"{device.name} has no float64. Convert the input to float32, or use 'cpu'."
        )
    return device


def is_device_object(request: Any) -> bool:
    """Whether `request` is a library's own object, not a name: a dpctl device or queue."""
    return type(request).__module__.startswith("dpctl.")


@functools.cache  # a refusal is not kept, so a backend that is installed later is found
def _backend(name: str) -> Any:
    modules, advice = _REQUIRES.get(name, ((), ""))
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise DeviceUnavailableError(f"The {name} backend needs {', '.join(missing)}: {advice}.")
    try:
        return importlib.import_module(f"{__package__}.{name}.device")
    except ImportError as error:
        raise DeviceUnavailableError(f"The {name} backend does not load: {error}") from error


def _usable(requests: tuple[str, ...], n_jobs: int | None, reasons: list[str]) -> Iterator[Device]:
    """The devices that can be used. Why the others cannot goes to `reasons`."""
    for request in requests:
        try:
            yield select_device(request, n_jobs)
        except DeviceUnavailableError as error:
            reasons.append(str(error))


def _first_gpu(home: str | None, n_jobs: int | None) -> Device:
    reasons: list[str] = []
    for gpu in _usable((home,) if home and "cpu" not in home else _GPUS, n_jobs, reasons):
        return gpu
    raise DeviceUnavailableError(" ".join(["No GPU can be used.", *reasons]))
