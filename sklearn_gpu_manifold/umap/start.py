"""The places from which a layout starts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from ..backend import Array, Device, fast_log2, kernel, random_bits, random_unit
from ..embedding.starts import pca_start, spectral_start
from ..matrices import Csr, DeviceMatrix
from .curve import Curve

START_NAMES = {"spectral", "tswspectral", "auto", "pca", "random"}

# Lengths are in the curve's unit. A wider start keeps more neighbours and less global order.
_DEVIATION = 4.0
# Each axis of an eigenmap adds to its distances, and long ones pull too weakly to keep the global
# order. At 1/2 they would stay those of a plane, but the last of many axes would end nearly flat.
_NARROWING = 1 / 3
_RANDOM_WIDTH = 13.0
_JITTER = 2e-4  # parts points that start in one place, and lifts them off an axis left empty
_FAR = 2.5  # standard deviations. A start is compressed beyond it, or islands would stay far out.
_LOG_2 = np.float32(math.log(2))
_GIVEN_WIDTH = 10.0  # as in umap-learn, whatever the curve


def checked_start(init: Any, n_rows: int, n_components: int) -> str | NDArray[np.float32]:
    """A start's name, or the given array with each axis stretched from 0 to 10."""
    if isinstance(init, str):
        return init
    given = check_array(init, dtype=np.float64, ensure_2d=False, input_name="init")
    if given.shape != (n_rows, n_components):
        raise ValueError(f"init must have the shape {(n_rows, n_components)}, not {given.shape}.")
    given = given / 2  # so that no span overflows
    spans = np.ptp(given, axis=0)
    stretched = (given - given.min(axis=0)) / np.where(spans > 0, spans, 1) * _GIVEN_WIDTH
    return stretched.astype(np.float32)


def starting_layout(
    device: Device,
    init: str | NDArray[np.float32],
    graph: Csr,
    data: DeviceMatrix | None,
    n_components: int,
    curve: Curve,
    seed: int,
) -> Array:
    """An (n, n_components) float32 start. `data` is None where only the graph is known."""
    far, scale, jitter = _FAR, _DEVIATION * curve.unit, _JITTER * curve.unit
    if not isinstance(init, str):
        start, far, scale = device.upload(init), math.inf, 1.0
    elif init == "random":
        start = device.zeros((graph.n_rows, n_components), np.float32)
        jitter = _RANDOM_WIDTH * curve.unit
    elif init == "pca":
        if data is None:
            raise ValueError("init='pca' needs the rows' features, not a graph or distances.")
        start = pca_start(device, data, n_components, seed)
    else:
        start = spectral_start(device, graph, data, n_components, seed)
        scale *= (2 / max(n_components, 2)) ** _NARROWING
    result = device.empty(start.shape, np.float32)
    device.for_each(_scale_and_jitter, start.size, start, far, scale, jitter, seed + 1, result)
    return result


@kernel
def _scale_and_jitter(
    index: int, start: Array, far: float, scale: float, jitter: float, seed: int, result: Array
) -> None:
    """An item owns one coordinate."""
    noise = random_unit(random_bits(seed, index)) - np.float32(0.5)
    value, size = start[index], abs(start[index])
    if size > far:
        value *= (far + _LOG_2 * fast_log2(np.float32(1) + size - far)) / size
    result[index] = scale * value + jitter * noise
