"""The constraints on UMAP's parameters, and the values that their defaults stand for."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._sklearn import Interval, Options, StrOptions
from ..neighbors import METRIC_CONSTRAINT, SEARCH_CONSTRAINT, Neighbors
from .curve import Curve, fit_curve
from .start import START_NAMES

_FROM_ZERO = Interval(Real, 0, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_SHARE = Interval(Real, 0, 1, closed="both")

LAYOUT_CONSTRAINTS: dict[str, Any] = {
    "n_components": [Interval(Integral, 1, None, closed="left")],
    "n_epochs": [None, Interval(Integral, 0, None, closed="left")],
    "learning_rate": [_FROM_ZERO],
    "init": [StrOptions(START_NAMES), "array-like"],
    "min_dist": [_FROM_ZERO],
    "spread": [_POSITIVE],
    "repulsion_strength": [_FROM_ZERO],
    "negative_sample_rate": [_FROM_ZERO],
    "a": [None, _POSITIVE],
    "b": [None, _POSITIVE],
    "random_state": ["random_state"],
}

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
    "target_metric": [None, StrOptions({"categorical", "ordinal"}), *METRIC_CONSTRAINT],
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


def given_neighbors(precomputed_knn: Any, n_rows: int, k: int) -> Neighbors | None:
    """The host arrays of `precomputed_knn`, in the form of a search's result.

    A row goes first in its own list, whether or not it was there. A missing neighbour, -1,
    becomes the row itself at infinity.
    """
    if precomputed_knn is None or all(part is None for part in precomputed_knn[:2]):
        return None
    indices, distances = (np.asarray(part) for part in (*precomputed_knn, None)[:2])
    if indices.dtype.kind not in "iu" or distances.dtype.kind not in "iuf":
        raise ValueError("precomputed_knn must start with integer indices and their distances.")
    if not (indices.shape == distances.shape and indices.ndim == 2 and len(indices) == n_rows):
        raise ValueError(
            f"precomputed_knn must hold two arrays of the shape ({n_rows}, n_neighbors), not "
            f"{indices.shape} and {distances.shape}."
        )
    if indices.shape[1] < k:
        raise ValueError(f"precomputed_knn has {indices.shape[1]} columns, but n_neighbors = {k}.")
    if indices.min() < -1 or indices.max() >= n_rows:
        raise ValueError(f"precomputed_knn has an index outside -1 to {n_rows - 1}.")
    rows = np.arange(n_rows)[:, None]
    is_other = (indices >= 0) & (indices != rows)
    if not (distances[is_other] >= 0).all():
        raise ValueError("precomputed_knn has a negative distance, or NaN.")
    indices = np.where(is_other, indices.astype(np.int32), rows)
    ranked = np.sort(indices, axis=1)
    if ((ranked[:, 1:] == ranked[:, :-1]) & (ranked[:, 1:] != rows)).any():
        raise ValueError("precomputed_knn lists a neighbour twice in one row.")
    dtype = np.float32 if distances.dtype.itemsize <= 4 else np.float64
    distances = np.where(is_other, distances.astype(dtype), dtype(np.inf))
    order = np.argsort(distances, axis=1, kind="stable")[:, : k - 1]
    return Neighbors(
        np.hstack([rows, np.take_along_axis(indices, order, 1)], dtype=np.int32),
        np.hstack([np.zeros((n_rows, 1), dtype), np.take_along_axis(distances, order, 1)]),
    )
