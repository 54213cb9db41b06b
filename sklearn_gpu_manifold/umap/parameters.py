"""The constraints on UMAP's parameters, and the values that their defaults stand for."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._sklearn import Interval, Options, StrOptions
from ..neighbors import METRIC_CONSTRAINT, SEARCH_CONSTRAINT
from .curve import Curve, fit_curve
from .start import START_NAMES
from .supervision import LABEL_METRICS

_WIDEST_UNIT = 1e6  # of the curve, or its inverse: float32 must hold powers of it
_FROM_ZERO = Interval(Real, 0, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_STRENGTH = Interval(Real, 0, 1e6, closed="both")  # far more would overflow a squared force
_SHARE = Interval(Real, 0, 1, closed="both")

LAYOUT_CONSTRAINTS: dict[str, Any] = {
    "n_components": [Interval(Integral, 1, None, closed="left")],
    "n_epochs": [None, Interval(Integral, 0, None, closed="left")],
    "learning_rate": [_STRENGTH],
    "init": [StrOptions(START_NAMES), "array-like"],
    "min_dist": [_FROM_ZERO],
    "spread": [Interval(Real, 1 / _WIDEST_UNIT, _WIDEST_UNIT, closed="both")],
    "repulsion_strength": [_STRENGTH],
    "negative_sample_rate": [_STRENGTH],
    "a": [None, _POSITIVE],
    "b": [None, _POSITIVE],
    "random_state": ["random_state"],
}

EFFORT = 20
"""For `Source.choose_device`."""

CONSTRAINTS: dict[str, Any] = {
    **LAYOUT_CONSTRAINTS,
    "n_epochs": [*LAYOUT_CONSTRAINTS["n_epochs"], "array-like"],
    "n_neighbors": [Interval(Integral, 2, None, closed="left")],
    "metric": METRIC_CONSTRAINT,
    "output_metric": [StrOptions({"euclidean", "l2"})],
    "local_connectivity": [_FROM_ZERO],
    "transform_queue_size": [Real],
    "target_n_neighbors": [
        Interval(Integral, 2, None, closed="left"),
        Options(Integral, {-1}),
    ],
    "target_metric": [None, StrOptions(set(LABEL_METRICS)), *METRIC_CONSTRAINT],
    "transform_seed": ["random_state"],
    "transform_mode": [StrOptions({"embedding", "graph"})],
    "verbose": ["verbose"],
    "disconnection_distance": [None, Interval(Real, 0, math.inf, closed="both")],
    "precomputed_knn": [None, tuple, list],
    "search": SEARCH_CONSTRAINT,
    **dict.fromkeys(("set_op_mix_ratio", "target_weight", "dens_frac"), (_SHARE,)),
    **dict.fromkeys(("dens_lambda", "dens_var_shift"), (_FROM_ZERO,)),
    **dict.fromkeys(
        ("metric_kwds", "output_metric_kwds", "target_metric_kwds", "tqdm_kwds"), (None, dict)
    ),
    **dict.fromkeys(("unique", "densmap", "output_dens", "low_memory"), ("boolean",)),
    **dict.fromkeys(("angular_rp_forest", "force_approximation_algorithm"), ("boolean",)),
}

# Rows as far apart as a bounded metric allows have nothing in common.
_GREATEST_DISTANCES = {"correlation": 2, "cosine": 2, "dice": 1, "hellinger": 1, "jaccard": 1}
_MOST_ROWS_FOR_A_LONG_RUN = 10_000


def chosen_curve(spread: float, min_dist: float, a: float | None, b: float | None) -> Curve:
    """The curve of `a` and `b` if both are given, else that of `spread` and `min_dist`."""
    if a is not None and b is not None:
        if abs(math.log(a)) > 2 * b * math.log(_WIDEST_UNIT):
            raise ValueError(
                f"With a = {a} and b = {b}, the curve falls to one half at a distance outside "
                f"{1 / _WIDEST_UNIT:g} to {_WIDEST_UNIT:g}."
            )
        return Curve(float(a), float(b))
    if min_dist > spread:
        raise ValueError(f"min_dist = {min_dist} must be at most spread = {spread}.")
    return fit_curve(float(spread), float(min_dist))


def epoch_stops(n_epochs: Any) -> list[int]:
    """The epochs after which to keep the embedding: none, unless `n_epochs` is a list."""
    if n_epochs is None or isinstance(n_epochs, Integral):
        return []
    stops = np.asarray(n_epochs)
    if stops.ndim != 1 or stops.size == 0 or stops.dtype.kind not in "iu" or stops.min() < 0:
        raise ValueError(f"A list for n_epochs must hold integers from 0 up. Got {n_epochs!r}.")
    return sorted(stops.tolist())


def epoch_count(n_epochs: Any, n_rows: int, densmap: bool = False) -> int:
    """How many epochs a fit runs."""
    if n_epochs is not None:
        return int(np.max(n_epochs))
    return (500 if n_rows <= _MOST_ROWS_FOR_A_LONG_RUN else 200) + 200 * bool(densmap)


def cutoff_distance(disconnection_distance: float | None, metric: Any) -> float:
    """The distance from which on rows are not neighbours."""
    if disconnection_distance is not None:
        return float(disconnection_distance)
    return _GREATEST_DISTANCES.get(metric, math.inf) if isinstance(metric, str) else math.inf
