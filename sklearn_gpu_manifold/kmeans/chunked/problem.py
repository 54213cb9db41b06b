"""What the estimator asks of its input, answered by chunks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backend import Array
from ..centers import make_centers
from ..iterations.loop import Clustering, Series
from ..measures import feature_moments
from .lloyd import chunked_lloyd
from .rows import ChunkedRows, Outline
from .seeding import chunked_seeds
from .storage import Chunk, collect


class ChunkedProblem:
    """The counterpart of `Problem`, for rows in chunks. Without `with_labels`, runs have none."""

    def __init__(self, rows: ChunkedRows, with_labels: bool = True) -> None:
        self._rows, self._with_labels = rows, with_labels
        self.device, self.zero_weight = rows.device, rows.zero_weight
        self.scale, self.has_weight = rows.stand_in.scale, rows.stand_in.has_weight

    def mean_variance(self) -> float:
        """The variance within the chunks, plus that between them."""
        found = collect(self._rows.chunks, _moments, self._rows.outline).values()
        sizes, means, variances = map(np.array, zip(*found, strict=True))
        between = np.square(means - np.average(means, 0, sizes)).mean(axis=1)
        return float(np.average(variances + between, weights=sizes))

    def seeds(
        self, init: str, n_clusters: int, n_runs: int, rng: np.random.RandomState
    ) -> Iterator[Array]:
        """The first centres of each run, by the method's name."""
        return (chunked_seeds(self._rows, init, n_clusters, rng) for _ in range(n_runs))

    def run(
        self, start: Array, max_iter: int, tolerance: float, verbose: bool, series: Series
    ) -> Clustering:
        """Lloyd's iterations from `start`. Each run of a series starts afresh."""
        return chunked_lloyd(self._rows, start, max_iter, tolerance, verbose, self._with_labels)

    def labels(self, run: Clustering) -> Any:
        """A run's labels, which are on the host already, or None."""
        return run.labels

    def paired_labels(self, run: Clustering, other: Clustering) -> tuple[Any, Any]:
        """Two host vectors that hold each pair of labels that a row has in the two runs."""
        if self._with_labels:
            return run.labels, other.labels
        both = [self.device.download(one.centers) for one in (run, other)]
        found = collect(self._rows.chunks, _label_pairs, self._rows.outline, both)
        return np.divmod(np.concatenate(list(found.values())), len(both[0]))

    def in_user_terms(self, inertia: float) -> float:
        """The input's inertia, from that of the chunks' samples."""
        return self._rows.stand_in._replace(zero_weight=self.zero_weight).in_user_terms(inertia)


def _label_pairs(chunk: Chunk, outline: Outline, both: list[NDArray[Any]]) -> NDArray[np.int64]:
    """The pairs of labels that the chunk's rows have among two sets of centres, a number each."""
    problem, device = outline.load(chunk), chunk.device

    def labels(values: NDArray[Any]) -> NDArray[np.int64]:
        nearest = problem.nearest(make_centers(problem.samples, device.upload(values)))
        return device.download(nearest).astype(np.int64)

    return np.unique(labels(both[0]) * len(both[0]) + labels(both[1]))


def _moments(chunk: Chunk, outline: Outline) -> tuple[int, NDArray[Any], float]:
    return chunk.n_rows, *feature_moments(outline.load(chunk).samples)
