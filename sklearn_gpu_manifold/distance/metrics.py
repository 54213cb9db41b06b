"""The metrics that run on a device. To add one, write its `fold` and list it in `METRICS`.

Searches compare *reduced* distances, which rise with the metric and are cheaper. Several metrics
reduce to the squared Euclidean distance between transformed rows, and so share its fast searches.
"""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ..backend import Scalar, device_function

Transform = Literal["unit", "centred unit", "root unit", "sphere"]


class Measure(NamedTuple):
    """A reduced distance, as a fold of two numbers over the features. Both start at zero.

    Neither may become negative. A feature that is zero in both rows must change nothing, and the
    rows must be exchangeable. Between rows that share no feature, the distance must not fall as
    either moves from zero.
    """

    power: Any  # Minkowski's p, in the rows' type

    @device_function
    def finish_fold(self, total: Scalar, extra: Scalar, n_features: int) -> Scalar:
        return total


class SquaredEuclidean(Measure):
    @device_function
    def fold(self, total: Scalar, extra: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        return total + (a - b) * (a - b), extra


class Manhattan(Measure):
    @device_function
    def fold(self, total: Scalar, extra: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        return total + abs(a - b), extra


class Chebyshev(Measure):
    @device_function
    def fold(self, total: Scalar, extra: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        return (abs(a - b) if abs(a - b) > total else total), extra


class Minkowski(Measure):
    """Sums the powers relative to the largest difference so far, so that none overflows."""

    @device_function
    def fold(self, total: Scalar, extra: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        gap = abs(a - b)
        if gap > extra:
            return total * math.pow(extra / gap, self.power) + np.float32(1), gap
        return (total + math.pow(gap / extra, self.power) if gap > 0 else total), extra

    @device_function
    def finish_fold(self, total: Scalar, extra: Scalar, n_features: int) -> Scalar:
        return extra * math.pow(total, np.float32(1) / self.power)


class Hamming(Measure):
    @device_function
    def fold(self, total: Scalar, extra: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        return total + np.float32(a != b), extra

    @device_function
    def finish_fold(self, total: Scalar, extra: Scalar, n_features: int) -> Scalar:
        return total / np.float32(n_features)


class Canberra(Measure):
    @device_function
    def fold(self, total: Scalar, extra: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        return total + abs(a - b) / (abs(a) + abs(b) + np.float32(a == b)), extra


class Quotient(Measure):
    """A measure whose two numbers are a numerator and a denominator."""

    @device_function
    def finish_fold(self, total: Scalar, extra: Scalar, n_features: int) -> Scalar:
        return total / extra if total > 0 else total


class Jaccard(Quotient):
    @device_function
    def fold(self, total: Scalar, extra: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        return total + np.float32((a != 0) != (b != 0)), extra + np.float32((a != 0) | (b != 0))


class BrayCurtis(Quotient):
    @device_function
    def fold(self, total: Scalar, extra: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
        return total + abs(a - b), extra + abs(a + b)


class Metric(NamedTuple):
    """A metric: `measure` between rows after `transform`, times `factor`, then root, then arc."""

    measure: type[Measure]
    degree: int = 0  # scaling the data by s scales the reduced distance by s**degree
    transform: Transform | None = None
    factor: float = 1.0
    root: bool = False
    arc: bool = False  # from half a chord of the unit sphere to its angle
    power: float = 2.0
    rises_with_gaps: bool = False  # it depends only on each |a - b|, and never falls with one

    @property
    def is_euclidean(self) -> bool:
        """Whether the product tile can screen it."""
        return self.measure is SquaredEuclidean

    @property
    def is_norm(self) -> bool:
        """Whether a box around rows bounds it."""
        return self.is_euclidean or self.rises_with_gaps


METRICS = {
    name: metric
    for names, metric in {
        "euclidean l2": Metric(SquaredEuclidean, degree=2, root=True),
        "sqeuclidean": Metric(SquaredEuclidean, degree=2),
        "cosine": Metric(SquaredEuclidean, transform="unit", factor=0.5),
        "correlation": Metric(SquaredEuclidean, transform="centred unit", factor=0.5),
        "hellinger": Metric(SquaredEuclidean, transform="root unit", factor=0.5, root=True),
        "haversine": Metric(SquaredEuclidean, transform="sphere", factor=0.25, root=True, arc=True),
        "manhattan cityblock taxicab l1": Metric(Manhattan, degree=1, rises_with_gaps=True),
        "chebyshev infinity linf linfty linfinity": Metric(
            Chebyshev, degree=1, rises_with_gaps=True
        ),
        "minkowski p": Metric(Minkowski, degree=1, rises_with_gaps=True),
        "hamming": Metric(Hamming),
        "jaccard": Metric(Jaccard),
        "canberra": Metric(Canberra),
        "braycurtis": Metric(BrayCurtis),
    }.items()
    for name in names.split()
}


def device_metric(name: Any, parameters: dict[str, Any]) -> Metric | None:
    """The metric of this name and these parameters, or None if it does not run on a device."""
    metric = METRICS.get(name) if isinstance(name, str) else None
    given = {key: value for key, value in parameters.items() if value is not None}
    if metric is None or metric.measure is not Minkowski:
        return None if given else metric
    power = given.pop("p", 2)
    if not power > 0:
        raise ValueError(f"The Minkowski metric needs p > 0. Got p={power!r}.")
    special = {1: METRICS["l1"], 2: METRICS["l2"], math.inf: METRICS["linf"]}
    return None if given else special.get(power, metric._replace(power=power))
