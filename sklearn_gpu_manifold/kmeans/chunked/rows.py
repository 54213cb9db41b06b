"""Prepares chunks, and the few rows that the driver gathers, as the whole matrix would be."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ...backend import Device
from ...distance.euclidean import SAMPLED_ROWS
from ...inputs import Source, checked_source
from ...matrices import DeviceMatrix, HostMatrix
from ..problem import Problem, pose, without_rows
from ..samples import Whole
from ..scaling import unit_rows
from .storage import Chunk, Chunks, collect


class Outline(NamedTuple):
    """What the preparation of a row depends on, beside the row."""

    spherical: bool
    magnitude: float
    extremes: NDArray[Any] | None  # of the centres that the user gave
    is_weighted: bool  # by the user, or because some rows have no direction
    whole: Whole | None

    def pose(
        self, device: Device, data: DeviceMatrix, weights: NDArray[np.float64] | None
    ) -> Problem:
        """Prepare some of the rows."""
        if weights is None and self.is_weighted:
            weights = np.ones(data.shape[0])
        data = data._replace(magnitude=self.magnitude)
        return pose(device, data, weights, self.spherical, self.extremes, self.whole)

    def load(self, chunk: Chunk) -> Problem:
        """A chunk's rows, prepared on its device."""
        problem = chunk.memory.problem or self.pose(chunk.device, _upload(chunk), chunk.weights)
        if chunk.memory.stays:
            chunk.memory.problem = problem
        return problem


class ChunkedRows:
    """The driver's view of the rows. Making it reads them all once, and refuses NaN."""

    def __init__(
        self,
        device: Device,
        n_jobs: int | None,
        chunks: Chunks,
        spherical: bool,
        centers: NDArray[Any] | None,
    ) -> None:
        self.device, self.n_jobs, self.chunks = device, n_jobs, chunks
        self._stamps = itertools.count()
        n_rows, surveys = chunks.shape[0], list(collect(chunks, _survey, spherical).values())
        self.zero_weight = sum(survey.zero_weight for survey in surveys)
        outline = Outline(
            spherical,
            max(survey.magnitude for survey in surveys),
            None if centers is None else np.array([centers.min(), centers.max()]),
            any(survey.is_weighted for survey in surveys),
            None,
        )
        source, weights = self.gather(np.arange(0, n_rows, -(-n_rows // SAMPLED_ROWS)))
        data = source.upload(device)
        whole = Whole(
            n_rows,
            max(survey.n_terms for survey in surveys),
            device.download(outline.pose(device, data, weights).samples.rows.values),
            _weight_range(np.concatenate([survey.weights for survey in surveys])),
        )
        self.outline = outline._replace(whole=whole)
        self.stand_in = self.outline.pose(device, data, weights)
        """A few of the rows, for the stages that read none but need their kind and format."""

    def new_stamp(self) -> int:
        """A name that no chunk's memory has yet."""
        return next(self._stamps)

    def gather(self, rows: NDArray[Any]) -> tuple[Source, NDArray[np.float64] | None]:
        """Some ascending rows, and the weights that the user gave them, on this host."""
        found = [part for part in collect(self.chunks, _take, rows).values() if part]
        matrices, weights = zip(*found, strict=True)
        is_sparse = sparse.issparse(matrices[0])
        matrix = sparse.vstack(matrices, "csr") if is_sparse else np.concatenate(matrices)
        return checked_source(matrix), None if weights[0] is None else np.concatenate(weights)

    def prepared(self, rows: NDArray[Any]) -> Problem:
        """Some ascending rows, prepared on the driver's device."""
        source, weights = self.gather(rows)
        return self.outline.pose(self.device, source.upload(self.device), weights)


class _Survey(NamedTuple):
    magnitude: float
    n_terms: int
    is_weighted: bool
    weights: NDArray[np.float64]  # their range
    zero_weight: float


def _upload(chunk: Chunk) -> DeviceMatrix:
    source = chunk.block.source
    return source.upload(chunk.device, None if chunk.n_rows == source.shape[0] else chunk.part)


def _survey(chunk: Chunk, spherical: bool) -> _Survey:
    data, weights, zero_weight = _upload(chunk), chunk.weights, 0.0
    if spherical:
        zero_rows = unit_rows(chunk.device, data.values)[1]
        weights, zero_weight = without_rows(weights, chunk.n_rows, zero_rows)
    n_terms = int(np.diff(data.host.indptr).max()) if data.is_sparse else data.shape[1]
    extremes = np.ones(2) if weights is None else _weight_range(weights)
    return _Survey(data.magnitude, n_terms, weights is not None, extremes, zero_weight)


def _weight_range(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array([weights.min(where=weights > 0, initial=weights.max()), weights.max()])


def _take(chunk: Chunk, rows: NDArray[Any]) -> tuple[HostMatrix, Any] | None:
    """The chunk's share of some ascending rows. Rows on the host do not pass through the device."""
    start, stop = rows.searchsorted([chunk.first, chunk.first + chunk.n_rows])
    if start == stop:
        return None
    own, source, weights = rows[start:stop] - chunk.first, chunk.block.source, chunk.weights
    is_on_host = source.origin.device_name is None
    matrix = source.rows[own + chunk.part.start] if is_on_host else _upload(chunk).host[own]
    return matrix.astype(source.dtype, copy=False), None if weights is None else weights[own]
