"""A matrix and its weights, made ready for k-means on one device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Scalar,
    Static,
    Team,
    as_element,
    device_function,
    kernel,
    team_lane,
    team_share,
    team_sum,
)
from ..backend.tile import Panel
from ..distance.screen import choose_frame, pack_rows
from ..matrices import Csr
from .rows import DenseRows, Rows, SparseRows

_VALUES_PER_THREAD = 2**17  # fewer do not pay for waking a thread
_TYPICAL_SAMPLE = 31
_LEAST_WEIGHT = 2.0**-100  # of the largest. Lighter rows are raised to it, or they would sum to 0.


class Weights(NamedTuple):
    """Sample weights, divided by a power of two that leaves them at most 1."""

    values: Array
    step: int  # 0 if all rows share one weight

    @device_function
    def row_weight(self, row: int) -> Scalar:
        """The weight of one row."""
        return self.values[row] if self.step else self.values[0]  # a product would not vectorise


class Whole(NamedTuple):
    """What the chunks of a matrix must agree on, to give the distances and sums that it would."""

    n_rows: int
    n_terms: int  # the most values that a row stores
    sample: NDArray[Any]  # the rows that `choose_frame` reads or, if sparse, their stored values
    weights: NDArray[np.float64]  # the least that is not zero, and the largest


@dataclass(frozen=True)
class Samples:
    """What every stage takes. Make it with `prepare`."""

    device: Device
    rows: Rows
    packed: Callable[[], Rows]  # `rows` with their panel, which is made when a tile first needs it
    n_rows: int
    n_summed: int  # the rows of all the chunks that add to the same sums
    magnitude: float  # no value is larger
    typical: float  # the size of the differences that matter
    weights: Weights
    weight_unit: float  # what the weights were divided by
    least_weight: float  # the smallest that is not zero, after that division; 0 if there is none
    team: Static  # the lanes that share a row
    slack: float  # a factor that covers the rounding of two distances
    n_workers: int  # the work-groups that it takes to keep the device busy with these rows

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 or float64."""
        return self.rows.values.dtype

    def share(self, n_rows: int, most: int) -> int:
        """How many of `n_rows` a work-group should own: a multiple of 32, up to `most`."""
        return min(round_up(-(-n_rows // self.n_workers), 32), most)


def unit_weights(device: Device, dtype: np.dtype[Any]) -> Weights:
    """A weight of 1 for every row."""
    return Weights(device.upload(np.ones(1, dtype)), 0)


def prepare(
    device: Device,
    values: Array | Csr,
    magnitude: float,
    weights: NDArray[Any] | None = None,
    whole: Whole | None = None,
) -> Samples:
    """Wrap a matrix whose `magnitude` needs no `safe_scale`, and its non-negative host weights.

    If it is a chunk of a `whole`, the magnitude is that of the whole.
    """
    rows: Rows
    if isinstance(values, Csr):
        n_rows = values.n_rows
        n_terms = whole.n_terms if whole else int((values.indptr[1:] - values.indptr[:-1]).max())
        rows, typical = _sparse_rows(device, values, n_terms, whole)
    else:
        n_rows, n_terms = values.shape
        rows, typical = _dense_rows(device, values, whole)
    dtype = rows.values.dtype
    most = n_rows // 32 if device.is_wide else rows.values.size // _VALUES_PER_THREAD
    n_workers = min(device.concurrency, most + 1)

    unit, least = 1.0, 1.0
    if weights is None:
        relative = unit_weights(device, dtype)
    else:
        every = whole.weights if whole else weights
        unit = 2.0 ** math.ceil(math.log2(every.max() or 1))
        least = float(every.min(where=every > 0, initial=every.max())) / unit
        shares = weights / np.float64(unit)
        if every.any() and least < _LEAST_WEIGHT:
            least, shares = _LEAST_WEIGHT, np.maximum(shares, _LEAST_WEIGHT * (weights > 0))
        relative = Weights(device.upload(shares.astype(dtype)), 1)
    team = Static(min(device.max_team, _team_width(n_terms)))
    slack = 1 + (n_terms + 16) * 2.0**-23
    n_summed, rest = whole.n_rows if whole else n_rows, (unit, least, team, slack, n_workers)
    packed = functools.cache(functools.partial(_with_panel, device, rows))
    return Samples(device, rows, packed, n_rows, n_summed, magnitude, typical, relative, *rest)


def _team_width(n_terms: int) -> int:
    """Narrow teams keep more rows in flight, and wide ones read a row in fewer steps."""
    return 2 if n_terms <= 16 else 4 if n_terms <= 64 else 8 if n_terms <= 256 else 32


def round_up(value: int, multiple: int) -> int:
    """The least multiple that is not under `value`."""
    return -(-value // multiple) * multiple


def _dense_rows(device: Device, values: Array, whole: Whole | None) -> tuple[DenseRows, float]:
    frame = choose_frame(device, device.upload(whole.sample) if whole else values)
    granule, unused = device.tile.depth_granule, device.empty(1, np.float32)
    panel = Panel(unused, unused, unused, round_up(values.shape[1], granule))
    as_columns = Static(not device.tile.one_layout)
    rows = DenseRows(values, values.shape[1], panel, frame.unit, frame, as_columns)
    return rows, 2.0**6 / frame.scale


def _with_panel(device: Device, rows: Rows) -> Rows:
    if isinstance(rows, SparseRows):
        return rows
    return rows._replace(panel=pack_rows(device, rows.frame, rows.values))


def _sparse_rows(
    device: Device, matrix: Csr, n_terms: int, whole: Whole | None
) -> tuple[SparseRows, float]:
    data, indices = matrix.data, matrix.indices
    if data.size == 0:  # a device may have no pointer to an empty array
        data, indices = device.zeros(1, data.dtype), device.zeros(1, np.int32)
    bias, half = device.empty(matrix.n_rows, np.float32), 0.5 - (n_terms + 8) * 2.0**-23
    device.for_each_team(_sparse_bias, matrix.n_rows, matrix.indptr, data, half, bias)
    panel = Panel(bias, bias, bias, 0)
    # Only float32 rows on a device with float64 have a norm with digits to spare.
    cancellation = 2.0**-24 if device.has_float64 else 2.0**-3
    if data.dtype == np.float64:
        cancellation = 2.0**-10
    rows = SparseRows(
        data, matrix.n_columns, panel, 2.0, matrix.indptr, indices, half, cancellation
    )
    stride = -(-data.size // _TYPICAL_SAMPLE)
    sample = np.abs(whole.sample if whole else device.download(data[::stride]))
    return rows, float(np.median(sample[sample > 0])) if sample.any() else 1.0


@kernel
def _sparse_bias(
    team: Team, row: int, indptr: Array, data: Array, half: float, bias: Array
) -> None:
    """A team owns one row, and writes a little under half its squared norm."""
    norm = as_element(data, 0)
    for entry in team_share(team, indptr[row], indptr[row + 1]):
        norm += data[entry] * data[entry]
    norm = team_sum(team, norm)
    if team_lane(team) == 0:
        bias[row] = np.float32(norm) * half
