"""Dense and sparse rows on the host, as `greedy` measures them against the trials for a centre.

- `place_trial(trials, trial, row)` makes a row one of the trials.
- `measure_trials(batch, listed, count, trials, consumer)` is `measure_listed`, for a whole batch of
  consecutive rows or the last few.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...backend import ALONE, Array, Static, advance, device_function, select_device
from ...matrices import Csr
from ..batches import Batch, make_batch, measure_columns, measure_listed
from ..centers import copy_rows
from ..rows import SparseRows
from ..samples import Samples, prepare

# `measure_listed` reads longer rows in place, for this many trials. Others repay a copy in columns.
_FEW_FEATURES, _FEW_TRIALS = 32, 4
_ENTRY_BYTES = 80  # a sparse entry takes as long to measure as this much of a dense row
_ROW_BYTES = 256  # and so does a row, beside its values
_LONG_ROW_BYTES = 2**13


class Trials(NamedTuple):
    """The candidates for one centre. They stand in for `Centers`."""

    values: Array  # dense, and zero at first
    size: int
    norms: Array  # float64, squared
    rows: Array


class DensePoints(NamedTuple):
    """The rows of a dense matrix."""

    values: Array
    n_features: int
    has_columns: int
    columns: Array  # those of each batch in turn

    @device_function
    def place_trial(self, trials: Trials, trial: int, row: int) -> None:
        """Copy the row."""
        values = advance(trials.values, trial * self.n_features)
        for feature in range(self.n_features):
            values[feature] = self.values[row * self.n_features + feature]
        trials.rows[trial] = row

    @device_function
    def measure_trials(
        self, batch: Batch, listed: Array, count: int, trials: Any, consumer: Any
    ) -> None:
        """Read the batch from memory once for all the trials."""
        if not self.has_columns:
            measure_listed(batch, self, listed, count, trials, consumer)  # type: ignore[arg-type]
            return
        width, columns = self.n_features, advance(self.columns, listed[0] * self.n_features)
        for trial in range(trials.size):
            measure_columns(batch, columns, advance(trials.values, trial * width), width)
            consumer.take_squares(batch, trial)


class SparsePoints(NamedTuple):
    """The rows of a CSR matrix."""

    rows: SparseRows
    n_features: int

    @device_function
    def place_trial(self, trials: Trials, trial: int, row: int) -> None:
        """Erase the entries of the row that was there, and write those of this one."""
        rows, values = self.rows, advance(trials.values, trial * self.n_features)
        for entry in range(rows.indptr[trials.rows[trial]], rows.indptr[trials.rows[trial] + 1]):
            values[rows.indices[entry]] = 0
        trials.rows[trial], trials.norms[trial] = row, 0
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            values[rows.indices[entry]] = rows.values[entry]
            trials.norms[trial] += np.float64(rows.values[entry]) ** 2

    @device_function
    def measure_trials(
        self, batch: Batch, listed: Array, count: int, trials: Any, consumer: Any
    ) -> None:
        """Measure a pair at a time."""
        for trial in range(trials.size):
            for slot in range(count):
                batch.squares[slot] = self.rows.center_distance(ALONE, listed[slot], trials, trial)
            consumer.take_squares(batch, trial)


Points: TypeAlias = DensePoints | SparsePoints


def trial_bytes(samples: Samples) -> int:
    """How long the `host_points` take to measure against a trial, in bytes of dense rows."""
    rows, dense = samples.rows, _dense_bytes(samples)
    if isinstance(rows, SparseRows) or rows.n_features * samples.dtype.itemsize > _LONG_ROW_BYTES:
        dense *= 2  # for making them dense, or for trials that outgrow the nearest cache
    return min(dense, _sparse_bytes(samples)) + samples.n_rows * _ROW_BYTES


def host_points(samples: Samples, n_trials: int) -> Points:
    """All the rows, in the form that is quicker to measure."""
    rows, download = samples.rows, samples.device.download
    if not isinstance(rows, SparseRows):
        return dense_points(download(rows.values), n_trials)
    if 2 * _dense_bytes(samples) <= _sparse_bytes(samples):  # as `trial_bytes` counts them
        return dense_points(download(copy_rows(samples, np.arange(samples.n_rows))), n_trials)
    indptr, indices, values = map(download, (rows.indptr, rows.indices, rows.values))
    matrix = Csr(indptr, indices, values, samples.n_rows, rows.n_features)
    on_host: Any = prepare(select_device("cpu", 1), matrix, samples.magnitude).rows
    return SparsePoints(on_host, rows.n_features)


def dense_points(values: NDArray[Any], n_trials: int) -> DensePoints:
    """A host matrix, laid out for this many trials."""
    size, (n_rows, n_features) = make_batch(values.dtype).size, values.shape
    if n_features > _FEW_FEATURES and n_trials <= _FEW_TRIALS:
        return DensePoints(values, n_features, Static(False), values)
    columns = select_device("cpu", 1).empty((n_rows // size + 1, n_features, size), values.dtype)
    batches, (whole, rest) = columns.transpose(0, 2, 1), np.split(values, [n_rows // size * size])
    batches[:-1] = whole.reshape(-1, size, n_features)
    batches[-1] = np.resize(rest, (size, n_features))  # padded with copies, of no weight
    return DensePoints(values, n_features, Static(True), columns)


def _dense_bytes(samples: Samples) -> int:
    return samples.n_rows * samples.rows.n_features * samples.dtype.itemsize


def _sparse_bytes(samples: Samples) -> int:
    """Those of the entries and of the trial. For dense rows it is over `_dense_bytes`."""
    rows = samples.rows
    return rows.values.size * _ENTRY_BYTES + rows.n_features * samples.dtype.itemsize
