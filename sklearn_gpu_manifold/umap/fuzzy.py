"""From neighbour lists to membership strengths, and to the symmetric fuzzy graph."""

from __future__ import annotations

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    advance,
    as_element,
    device_function,
    fast_exp2,
    fast_log2,
    kernel,
)
from ..graph import FuzzyUnion, from_neighbors, symmetrize
from ..matrices import Csr
from ..neighbors import Neighbors

_LEAST_BANDWIDTH = 1e-3  # as a share of the row's mean distance
_MOST_NEWTON_STEPS = 32
_TOLERANCE = np.float32(2e-5)  # on the logarithm of a row's total
_VANISHING = np.float32(60)  # a membership under 2**-60 is zero, so that products stay normal
_LOG2_E = np.float32(math.log2(math.e))


class Memberships(NamedTuple):
    """How strongly each row holds each of its neighbours."""

    weights: Array  # (n, k) float32
    bandwidths: Array  # the paper's sigma
    offsets: Array  # the paper's rho


def memberships(
    device: Device,
    neighbors: Neighbors,
    local_connectivity: float = 1.0,
    disconnection_distance: float = math.inf,
    are_fitted: bool = True,
) -> Memberships:
    """exp(-(distance - offset) / bandwidth), with columns 1 onwards summing to log2(k).

    Neighbours from `disconnection_distance` on get zero. If the rows `are_fitted`, so does a row's
    link to itself.
    """
    (n_rows, k), dtype = neighbors.indices.shape, neighbors.distances.dtype
    result = Memberships(
        device.empty((n_rows, k), np.float32),
        device.empty(n_rows, dtype),
        device.empty(n_rows, dtype),
    )
    cutoff = math.inf if disconnection_distance > np.finfo(dtype).max else disconnection_distance
    settings = (
        k,
        math.log2(max(k, 2)),
        dtype.type(min(local_connectivity, k)),
        dtype.type(cutoff),
        are_fitted,
    )
    device.for_each_team(_weigh_row, n_rows, neighbors, *settings, result, width=1)
    return result


def fuzzy_graph(
    device: Device, neighbors: Neighbors, weights: Array, set_op_mix_ratio: float = 1.0
) -> Csr:
    """The fuzzy union of the rows' neighbourhoods, blended with their intersection."""
    directed = from_neighbors(device, neighbors.indices, weights)
    return symmetrize(device, directed, FuzzyUnion(set_op_mix_ratio), weights.shape[1])


def lone_vertices(graph: sparse.csr_matrix) -> NDArray[np.intp]:
    """The vertices with no edge. The only vertex of a graph does not count."""
    return np.flatnonzero((graph.indptr[1:] == graph.indptr[:-1]) & (graph.shape[0] > 1))


def warn_of_lone_vertices(graph: sparse.csr_matrix, disconnection_distance: float) -> None:
    """Say how many rows of a fit will have no place, and why."""
    if count := len(lone_vertices(graph)):
        warnings.warn(
            f"{count} of {graph.shape[0]} rows have no edge, and are embedded at NaN. Rows are "
            f"disconnected by disconnection_distance = {disconnection_distance}, or by "
            "set_op_mix_ratio = 0.",
            stacklevel=5,
        )


@device_function
def _offset(distances: Array, count: int, local_connectivity: Scalar) -> Scalar:
    """The distance to the neighbour of that rank among those not at zero, interpolated."""
    zero, first = as_element(distances, 0), 0
    for j in range(count):
        first += 1 if distances[j] <= zero else 0
    if first == count:
        return zero
    whole = np.int64(local_connectivity)
    if first + whole >= count:
        return distances[count - 1]
    below = distances[first + whole - 1] if whole > 0 else zero
    fraction = local_connectivity - as_element(distances, whole)
    return below + fraction * (distances[first + whole] - below)


@device_function
def _decay_rate(excess: Array, count: int, target: Scalar) -> Scalar:
    """The rate at which exp(-rate * excess) sums to `target`, from element 1 on.

    The sum's logarithm is convex and falling, so Newton's steps from zero never overshoot.
    """
    rate, fastest = np.float32(0), np.float32(1 / _LEAST_BANDWIDTH)
    for _ in range(_MOST_NEWTON_STEPS):
        total = slope = np.float32(1e-30)
        for j in range(1, count):
            weight = fast_exp2(max(-rate * _LOG2_E * excess[j], -_VANISHING))
            total += weight
            slope += weight * excess[j]
        error = fast_log2(total / target) / _LOG2_E
        if error < _TOLERANCE:
            break
        rate += error * total / slope
        if rate >= fastest:
            return fastest
    return rate


@kernel
def _weigh_row(
    team: Team,
    row: int,
    neighbors: Neighbors,
    k: int,
    target: Scalar,
    local_connectivity: Scalar,
    cutoff: Scalar,
    are_fitted: bool,
    result: Memberships,
) -> None:
    """One lane owns a row, and writes its weights, bandwidth and offset."""
    distances, weights = advance(neighbors.distances, row * k), advance(result.weights, row * k)
    zero, count = as_element(distances, 0), 0
    for j in range(k):
        count += 1 if distances[j] < cutoff else 0
    offset, mean = _offset(distances, count, local_connectivity), zero
    for j in range(count):
        mean += distances[j] / as_element(distances, count)
    for j in range(count):  # in units of the mean, so that the data's scale cannot matter
        weights[j] = (distances[j] - offset) / mean if distances[j] > offset else zero
    rate = _decay_rate(weights, count, target)
    for j in range(k):
        exponent = rate * _LOG2_E * weights[j] if j < count else _VANISHING
        is_itself = are_fitted and neighbors.indices[row * k + j] == row
        is_kept = exponent < _VANISHING and not is_itself
        weights[j] = fast_exp2(-exponent) if is_kept else np.float32(0)
    result.bandwidths[row] = mean / rate if rate > np.float32(0) else np.float32(np.inf)
    result.offsets[row] = offset
