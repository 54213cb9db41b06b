"""Blends a target into the fuzzy graph: edges between unlike rows weaken."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    device_function,
    fast_exp2,
    fast_log2,
    kernel,
    team_max,
    team_share,
)
from ..graph import FuzzyUnion, symmetrize
from ..matrices import Csr, download_csr, upload_csr, upload_matrix
from ..neighbors import NeighborSearch
from .fuzzy import fuzzy_graph, memberships
from .label_distances import count_ranks, hierarchy_distances, ordinal_ranks, string_distances

UNKNOWN = -1
"""The label of a row that has none."""

_RANKS = {"ordinal": ordinal_ranks, "count": count_ranks}
_PAIRWISE = "string", "hierarchical_categorical"
LABEL_METRICS = "categorical", *_RANKS, *_PAIRWISE
"""The target metrics that take one label for each row."""

# Weights are handled as their logarithms to the base 2.
_UNKNOWN_PENALTY = np.float32(math.log2(math.e))
_VANISHING = np.float32(-60)


class Target(NamedTuple):
    """Checked targets, and how to use them."""

    values: NDArray[Any]
    metric: Any
    metric_params: dict[str, Any] | None
    weight: float
    n_neighbors: int


class _Categories(NamedTuple):
    labels: Array
    penalty: float

    @device_function
    def log_weight(self, row: int, column: int, weight: Scalar) -> Scalar:
        own, other = self.labels[row], self.labels[column]
        if own == UNKNOWN or other == UNKNOWN:
            return fast_log2(weight) - _UNKNOWN_PENALTY
        return fast_log2(weight) - (np.float32(0) if own == other else self.penalty)


class _Ranks(NamedTuple):
    ranks: Array
    penalty: float

    @device_function
    def log_weight(self, row: int, column: int, weight: Scalar) -> Scalar:
        gap = abs(self.ranks[row] - self.ranks[column])
        return fast_log2(weight) - self.penalty * gap


class _Logarithms(NamedTuple):
    scale: float

    @device_function
    def log_weight(self, row: int, column: int, weight: Scalar) -> Scalar:
        return self.scale * weight


def checked_target(y: Any, n_rows: int, metric: Any) -> NDArray[Any]:
    """int32 codes for "categorical", labels for those that compare pairs, or a float matrix."""
    y = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if y.ndim not in (1, 2) or len(y) != n_rows:
        raise ValueError(f"y must have a row for each of the {n_rows} rows of X, not {y.shape}.")
    y = y.reshape(n_rows, -1)
    if metric in LABEL_METRICS and y.shape[1] != 1:
        raise ValueError(
            f"target_metric={metric!r} takes one column, and y has {y.shape[1]}. Name a metric "
            "such as 'euclidean', or None to ignore y."
        )
    if metric == "categorical":
        return _label_codes(y[:, 0])
    if metric == "string" and not all(isinstance(label, str) for label in y[:, 0]):
        raise ValueError("target_metric='string' needs a string for each row, and none missing.")
    if metric in _PAIRWISE:
        return y[:, 0]
    return check_array(y, dtype=[np.float32, np.float64], order="C", input_name="y")


def _numbered(labels: NDArray[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct labels, and each row's number among them."""
    if labels.dtype == object:  # may mix names with -1, and then does not sort
        seen: dict[Any, int] = {}
        codes = np.array([seen.setdefault(label, len(seen)) for label in labels])
        return list(seen), codes
    classes, codes = np.unique(labels, return_inverse=True)
    return classes.tolist(), codes


def _label_codes(labels: NDArray[Any]) -> NDArray[np.int32]:
    classes, codes = _numbered(labels)
    if any(
        label is None or (label == label) is False or type(label).__name__ == "NAType"
        for label in classes
    ):
        raise ValueError("Input y contains NaN or missing values. Mark unknown labels with -1.")
    is_unknown = np.array([label in (UNKNOWN, str(UNKNOWN)) for label in classes])
    return np.where(is_unknown[codes], UNKNOWN, codes).astype(np.int32)


def supervise(device: Device, graph: Csr, target: Target, seed: int) -> Csr:
    """The intersection of `graph` with the target's, with each row's strongest edge back at 1."""
    if graph.indices.size == 0:
        return graph
    penalty = 2.5 / math.log(2) / (1 - target.weight) if target.weight < 1 else 1e12
    rule: _Categories | _Ranks | _Logarithms
    if target.metric == "categorical":
        rule = _Categories(device.upload(target.values), penalty)
    elif isinstance(target.metric, str) and target.metric in _RANKS:
        rule = _Ranks(device.upload(_RANKS[target.metric](target.values).astype("f")), penalty)
    elif target.metric in _PAIRWISE:
        graph, rule = _log_damped(device, graph, target, penalty), _Logarithms(1.0)
    else:
        graph, rule = _log_product(
            device, graph, _target_graph(device, target, seed), target.weight
        )
    weights = device.empty(graph.data.size, np.float32)
    device.for_each_team(_reweigh_row, graph.n_rows, graph, rule, weights)
    return symmetrize(device, graph._replace(data=weights), FuzzyUnion())


def _log_damped(device: Device, graph: Csr, target: Target, penalty: float) -> Csr:
    """The logarithms of the weights, less `penalty` times the distance between the ends' labels."""
    edges = download_csr(device, graph).tocoo()
    classes, codes = _numbered(target.values)
    pairs, of_edge = np.unique(
        codes[edges.row] * len(classes) + codes[edges.col], return_inverse=True
    )
    compared = classes, *np.divmod(pairs, len(classes))
    if target.metric == "string":
        distances = string_distances(*compared)
    elif levels := (target.metric_params or {}).get("cat_hierarchy"):
        distances = hierarchy_distances(*compared, levels)
    else:
        raise ValueError(
            "target_metric='hierarchical_categorical' needs target_metric_kwds={'cat_hierarchy': "
            "[...]}, with a dict from label to class for each level, the finest first."
        )
    logs = np.log2(edges.data) - penalty * distances[of_edge]
    return graph._replace(data=device.upload(logs.astype(np.float32)))


def _target_graph(device: Device, target: Target, seed: int) -> Csr:
    values = upload_matrix(device, target.values)
    search = NeighborSearch(device, values, target.metric, target.metric_params, "auto", seed)
    neighbors = search.of_fitted(min(target.n_neighbors, len(target.values)))
    return fuzzy_graph(device, neighbors, memberships(device, neighbors).weights)


def _log_product(device: Device, data: Csr, target: Csr, weight: float) -> tuple[Csr, _Logarithms]:
    """The logarithm, plus a constant, of data^(1 - weight) target^weight over the edges of either.

    An absent edge has a small floor as its weight. The rule raises the larger exponent to 1.
    """
    terms = []
    for graph, share, highest_floor in ((data, 1 - weight, 1.0), (target, weight, 1e-4)):
        term = download_csr(device, graph)
        floor = np.clip(term.data.min(initial=1) / 2, 1e-8, highest_floor)
        # A sum of sparse matrices drops zeros, so the terms are kept just above them.
        term.data = (share * np.log2(term.data / floor) + 1e-30).astype(np.float32)
        terms.append(term)
    return upload_csr(device, terms[0] + terms[1]), _Logarithms(1 / max(weight, 1 - weight))


@kernel
def _reweigh_row(
    team: Team, row: int, graph: Csr, rule: _Categories | _Ranks | _Logarithms, weights: Array
) -> None:
    """A team owns a row, and writes its new weights over their largest, which cannot underflow."""
    start, stop, largest = graph.indptr[row], graph.indptr[row + 1], np.float32(-np.inf)
    for entry in team_share(team, start, stop):
        weights[entry] = rule.log_weight(row, graph.indices[entry], graph.data[entry])
        largest = max(largest, weights[entry])
    largest = team_max(team, largest)
    for entry in team_share(team, start, stop):
        exponent = weights[entry] - largest
        weights[entry] = fast_exp2(exponent) if exponent > _VANISHING else np.float32(0)
