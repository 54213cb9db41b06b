"""What the estimator asks of its input, answered by chunks."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backend import Array
from ..lloyd import Clustering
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

    def seeds(self, init: str, n_clusters: int, rng: np.random.RandomState) -> Array:
        """The first centres, by the method's name."""
        return chunked_seeds(self._rows, init, n_clusters, rng)

    def run(self, start: Array, max_iter: int, tolerance: float, verbose: bool) -> Clustering:
        """Lloyd's iterations from `start`."""
        return chunked_lloyd(self._rows, start, max_iter, tolerance, verbose, self._with_labels)


def _moments(chunk: Chunk, outline: Outline) -> tuple[int, NDArray[Any], float]:
    return chunk.n_rows, *feature_moments(outline.load(chunk).samples)
