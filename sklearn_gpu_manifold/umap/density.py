"""densMAP: local radii, and the force that makes the embedding's correlate with the data's."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    advance,
    as_element,
    device_function,
    fast_divide,
    kernel,
    team_lane,
    team_share,
    team_sum,
)
from ..distance.euclidean import squared_distance
from ..matrices import Csr, upload_matrix
from ..neighbors import Neighbors, NeighborSearch
from .curve import Curve
from .fuzzy import fuzzy_graph, memberships

_LEAST_SQUARE = 1e-8  # of a radius, in typical distances: duplicates have none
_STRONGEST = np.float32(4)  # the cap on one edge's force, for each unit of its weight


class DensitySettings(NamedTuple):
    """densMAP's parameters."""

    strength: float
    share_of_epochs: float
    variance_shift: float


def log_radii(device: Device, graph: Csr, neighbors: Neighbors) -> NDArray[np.float32]:
    """The logarithm of each row's weighted mean squared distance along its edges, or NaN."""
    n_rows, k = neighbors.indices.shape
    reaches = device.download(neighbors.distances[:, min(k - 1, 2)].copy())
    reaches = reaches[(reaches > 0) & np.isfinite(reaches)]
    unit = reaches.dtype.type(np.median(reaches) if reaches.size else 1)
    squares = device.empty(n_rows, np.float32)
    device.for_each_team(_radius_in_data, n_rows, graph, neighbors, k, unit, squares)
    return np.log(device.download(squares)) + np.float32(2 * math.log(unit))


def embedded_log_radii(device: Device, places: NDArray[Any], k: int) -> NDArray[np.float32]:
    """The same measure of an embedding, over the fuzzy graph of the rows that have a place."""
    radii, is_placed = np.full(len(places), np.nan, np.float32), np.isfinite(places).all(axis=1)
    if (n_placed := int(is_placed.sum())) > 1:
        search = NeighborSearch(device, upload_matrix(device, places[is_placed]))
        neighbors = search.of_fitted(min(k, n_placed))
        graph = fuzzy_graph(device, neighbors, memberships(device, neighbors).weights)
        radii[is_placed] = log_radii(device, graph, neighbors)
    return radii


class _Surroundings(NamedTuple):
    """Each point's neighbourhood in the embedding."""

    totals: Array  # of its edges' memberships
    squares: Array  # their weighted mean squared length
    urges: Array  # the correlation's derivative by the point's log radius


class DensityForce:
    """The gradient of the correlation between log radii, from `first_epoch` on."""

    def __init__(
        self,
        device: Device,
        graph: Csr,
        radii: NDArray[Any],
        curve: Curve,
        settings: DensitySettings,
        n_epochs: int,
    ) -> None:
        self.first_epoch = int(n_epochs * (1 - settings.share_of_epochs))
        self._device, self._graph, self._curve, self._settings = device, graph, curve, settings
        self._linked = np.isfinite(radii)
        radii = radii[self._linked].astype(np.float64)
        self._wanted = (radii - radii.mean()) / (radii.std() or 1)
        self._mean_weight = float(device.download(graph.data).sum(dtype=np.float64)) / len(radii)
        self._totals = device.empty(graph.n_rows, np.float32)
        self._squares = device.empty(graph.n_rows, np.float32)

    def write(self, places: Array, force: Array) -> None:
        """Write the force on each of the padded `places`, for each unit of its row's weight."""
        device, graph = self._device, self._graph
        scene = graph, self._curve, places, places.shape[1]
        device.for_each_team(
            _radius_in_embedding, graph.n_rows, *scene, self._totals, self._squares
        )
        around = _Surroundings(self._totals, self._squares, device.upload(self._urges()))
        device.for_each_team(_density_force, graph.n_rows, *scene, around, force, width=1)

    def _urges(self) -> NDArray[np.float32]:
        radii = np.log(self._device.download(self._squares)[self._linked], dtype=np.float64)
        radii -= radii.mean()
        variance = (radii**2).mean() + self._settings.variance_shift or 1.0
        slope = (radii * self._wanted).mean() / variance
        scale = self._settings.strength * self._mean_weight / math.sqrt(variance)
        urges = np.zeros(len(self._linked), np.float32)
        urges[self._linked] = scale * (self._wanted - slope * radii)
        return urges


@device_function
def _listed_distance(neighbors: Neighbors, k: int, row: int, other: int) -> Scalar:
    distance = as_element(neighbors.distances, 0)
    for at in range(row * k, (row + 1) * k):
        if neighbors.indices[at] == other:
            distance = neighbors.distances[at]
    return distance


@kernel
def _radius_in_data(
    team: Team, row: int, graph: Csr, neighbors: Neighbors, k: int, unit: Scalar, squares: Array
) -> None:
    """A team owns a row, and writes its squared radius. Either end may list an edge."""
    total = moment = np.float32(0)
    for entry in team_share(team, graph.indptr[row], graph.indptr[row + 1]):
        other = graph.indices[entry]
        distance = max(
            _listed_distance(neighbors, k, row, other), _listed_distance(neighbors, k, other, row)
        )
        length = min(np.float32(distance / unit), np.float32(1e15))
        total += graph.data[entry]
        moment += graph.data[entry] * length * length
    square = team_sum(team, moment) / team_sum(team, total)
    if team_lane(team) == 0:
        squares[row] = np.float32(_LEAST_SQUARE) + square


@kernel
def _radius_in_embedding(
    team: Team,
    row: int,
    graph: Csr,
    curve: Curve,
    places: Array,
    width: int,
    totals: Array,
    squares: Array,
) -> None:
    """A team owns a point, and writes its total membership and its squared radius."""
    own, total, moment = advance(places, row * width), np.float32(0), np.float32(0)
    for entry in team_share(team, graph.indptr[row], graph.indptr[row + 1]):
        square = squared_distance(own, advance(places, graph.indices[entry] * width), width)
        membership = fast_divide(np.float32(1), np.float32(1) + curve.odds_against(square))
        total += membership
        moment += membership * square
    total, moment = team_sum(team, total), team_sum(team, moment)
    if team_lane(team) == 0:
        totals[row], squares[row] = total, np.float32(_LEAST_SQUARE) + moment / total


@device_function
def _gain(around: _Surroundings, point: int, direct: Scalar, indirect: Scalar) -> Scalar:
    """What the correlation gains through one end of an edge, as the edge's square grows."""
    return around.urges[point] * (direct / around.squares[point] + indirect) / around.totals[point]


@kernel
def _density_force(
    team: Team,
    row: int,
    graph: Csr,
    curve: Curve,
    places: Array,
    width: int,
    around: _Surroundings,
    forces: Array,
) -> None:
    """One lane owns a point, and writes the force on it."""
    own, force = advance(places, row * width), advance(forces, row * width)
    one, total = np.float32(1), np.float32(1e-30)
    for entry in range(graph.indptr[row], graph.indptr[row + 1]):
        total += graph.data[entry]
    for axis in range(width):
        force[axis] = np.float32(0)
    for entry in range(graph.indptr[row], graph.indptr[row + 1]):
        column = graph.indices[entry]
        other = advance(places, column * width)
        square = squared_distance(own, other, width) + np.float32(_LEAST_SQUARE)
        odds = curve.odds_against(square)
        membership = one / (one + odds)
        decline = curve.b * odds * membership  # of the log membership, by the log square
        direct, indirect = membership * (one - decline), membership * decline / square
        gain = _gain(around, row, direct, indirect) + _gain(around, column, direct, indirect)
        cap = _STRONGEST * graph.data[entry] / np.float32(math.sqrt(square))
        strength = min(max(gain + gain, -cap), cap) / total
        for axis in range(width):
            force[axis] += strength * (own[axis] - other[axis])
