"""Dense and sparse rows behind one interface, through which the kernels measure them.

- `entry_span(row)` and `entry_feature(entry, start)` walk a row's stored `values`.
- `center_distance(team, row, centers, center)` is the squared distance at the input's precision.
- `stage_feature` follows a change to one of a centre's values, and `stage_center` the last of them.
- `score_tile` fills a tile's scores from the rows' `panel` and the one that those two write.
  A score plus the row's bias, times `unit`, is a lower bound on the squared distance.
  `rank_centers` gives only the two least of those sums for each row.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from ..backend import (
    Array,
    Item,
    Scalar,
    Team,
    advance,
    as_element,
    device_function,
    local_id,
    local_range,
    team_lane,
    team_share,
    team_squared_distance,
    team_sum,
)
from ..backend.ranking import Ranking, rank_scores, rank_tile
from ..backend.tile import SCORE_STRIDE, Panel, TileMemory, product_tile
from ..distance.screen import Frame, pack_position
from .lists import group_teams


class Centers(NamedTuple):
    """Dense centres, with what the rows need to measure them."""

    values: Array
    size: int
    ranks: Array  # each centre's label, by which ties break
    panel: Panel  # of depth 0 if they have none
    norms: Array  # squared, for sparse rows, in the widest type that the device has


class DenseRows(NamedTuple):
    """The rows of a dense matrix. Tiles are the device's product tile."""

    values: Array
    n_features: int
    panel: Panel
    unit: float
    frame: Frame
    as_columns: int

    @device_function
    def entry_span(self, row: Scalar) -> tuple[int, int]:
        """Where the row lies in `values`."""
        return row * self.n_features, (row + 1) * self.n_features

    @device_function
    def entry_feature(self, entry: int, start: int) -> Scalar:
        """The feature of an entry of the row that begins at `start`."""
        return entry - start

    @device_function
    def center_distance(self, team: Team, row: Scalar, centers: Centers, center: Scalar) -> Scalar:
        """The squared distance, by differences."""
        left = advance(self.values, row * self.n_features)
        right = advance(centers.values, center * self.n_features)
        return team_squared_distance(team, left, right, self.n_features)

    @device_function
    def stage_feature(
        self, centers: Centers, center: Scalar, feature: Scalar, value: Scalar
    ) -> None:
        """Nothing: a centre is packed whole."""

    @device_function
    def stage_center(self, team: Team, centers: Centers, center: Scalar) -> None:
        """Bring the panel up to date with a centre's values."""
        values = advance(centers.values, center * self.n_features)
        panel = centers.panel
        if panel.depth:
            pack_position(team, panel, self.as_columns, center, self.frame, values, self.n_features)

    @device_function
    def score_tile(
        self,
        item: Item,
        team: Team,
        n_rows: int,
        centers: Centers,
        first: int,
        count: int,
        memory: TileMemory,
    ) -> None:
        """Score the rows that `memory` lists against `count` centres from `first`."""
        product_tile(item, self.panel, n_rows, centers.panel, first, count, memory)

    @device_function
    def rank_centers(
        self,
        item: Item,
        team: Team,
        n_rows: int,
        centers: Centers,
        first: int,
        count: int,
        memory: TileMemory,
        ranking: Ranking,
    ) -> None:
        """`score_tile`, reduced to each row's two least results."""
        rank_tile(item, self.panel, n_rows, centers.panel, first, count, memory, ranking)


class SparseRows(NamedTuple):
    """The rows of a CSR matrix without repeated entries. The centres' panel is their transpose."""

    values: Array
    n_features: int
    panel: Panel  # only its bias is used
    unit: float
    indptr: Array
    indices: Array
    half: float  # a little under 1/2: the rest covers the rounding of a float32 score
    cancellation: float  # a distance under this share of the centre's norm has lost digits

    @device_function
    def entry_span(self, row: Scalar) -> tuple[int, int]:
        """Where the row lies in `values`."""
        return self.indptr[row], self.indptr[row + 1]

    @device_function
    def entry_feature(self, entry: int, start: int) -> Scalar:
        """The feature of an entry."""
        return np.int64(self.indices[entry])

    @device_function
    def center_distance(self, team: Team, row: Scalar, centers: Centers, center: Scalar) -> Scalar:
        """Differences at the stored entries, plus what those leave of the centre's norm."""
        right = advance(centers.values, center * self.n_features)
        start, stop = self.indptr[row], self.indptr[row + 1]
        total, covered = as_element(right, 0), as_element(centers.norms, 0)
        for entry in team_share(team, start, stop):
            value = right[self.indices[entry]]
            difference, wide = self.values[entry] - value, as_element(centers.norms, value)
            total += difference * difference
            covered += wide * wide
        total, norm = team_sum(team, total), centers.norms[center]
        rest = as_element(right, norm - team_sum(team, covered))
        if total + rest < self.cancellation * norm:
            rest = _sum_of_gaps(team, self, start, stop, right)
        return total + max(rest, as_element(right, 0))

    @device_function
    def stage_feature(
        self, centers: Centers, center: Scalar, feature: Scalar, value: Scalar
    ) -> None:
        """Write one value into the panel."""
        centers.panel.values[feature * centers.panel.depth + center] = np.float32(value)

    @device_function
    def stage_center(self, team: Team, centers: Centers, center: Scalar) -> None:
        """Bring the bias and the norm up to date with a centre's values."""
        values = advance(centers.values, center * self.n_features)
        norm = as_element(centers.norms, 0)
        for feature in team_share(team, 0, self.n_features):
            wide = as_element(centers.norms, values[feature])
            norm += wide * wide
        norm = team_sum(team, norm)
        if team_lane(team) == 0:
            centers.norms[center] = norm
            centers.panel.bias[center] = np.float32(norm) * self.half

    @device_function
    def score_tile(
        self,
        item: Item,
        team: Team,
        n_rows: int,
        centers: Centers,
        first: int,
        count: int,
        memory: TileMemory,
    ) -> None:
        """Score the rows that `memory` lists against `count` centres from `first`.

        A team shares a row's columns. Where there are no teams, the whole group does.
        """
        panel, slots = centers.panel, group_teams(item, team, n_rows) if team > 1 else range(n_rows)
        lane, lanes = (team_lane(team), team) if team > 1 else (local_id(item), local_range(item))
        n_columns = (count + 3) & -4  # whole vectors, which the panel has room for
        for slot in slots:
            row = memory.positions[slot]
            scores = advance(memory.scores, slot * SCORE_STRIDE)
            for column in range(lane, n_columns, lanes):
                scores[column] = panel.bias[first + column]
            stop = self.indptr[row + 1]
            for entry in range(self.indptr[row], stop, 4):  # to store each score less often
                a, by_a = _term(self, panel, first, entry, stop)
                b, by_b = _term(self, panel, first, entry + 1, stop)
                c, by_c = _term(self, panel, first, entry + 2, stop)
                d, by_d = _term(self, panel, first, entry + 3, stop)
                for column in range(lane, n_columns, lanes):
                    total = a * by_a[column] + b * by_b[column]
                    scores[column] -= total + c * by_c[column] + d * by_d[column]

    @device_function
    def rank_centers(
        self,
        item: Item,
        team: Team,
        n_rows: int,
        centers: Centers,
        first: int,
        count: int,
        memory: TileMemory,
        ranking: Ranking,
    ) -> None:
        """`score_tile`, reduced to each row's two least results."""
        self.score_tile(item, team, n_rows, centers, first, count, memory)
        rank_scores(item, self.panel.bias, n_rows, first, count, memory, ranking)


Rows: TypeAlias = DenseRows | SparseRows


@device_function
def nearer_center(
    centers: Centers, best: Scalar, squared: Scalar, other: Scalar, distance: Scalar
) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """The nearer of two centres and its squared distance, then the other and its."""
    if distance < squared or (
        distance == squared and (best < 0 or centers.ranks[other] < centers.ranks[best])
    ):
        return other, distance, best, squared
    return best, squared, other, distance


@device_function
def _term(
    rows: SparseRows, panel: Panel, first: int, entry: int, stop: int
) -> tuple[Scalar, Array]:
    """An entry's value, or 0 past the row's end, and the centres' values at its feature."""
    last = min(entry, stop - 1)
    value = np.float32(rows.values[last]) if entry < stop else np.float32(0)
    return value, advance(panel.values, rows.indices[last] * panel.depth + first)


@device_function
def _sum_of_gaps(team: Team, rows: SparseRows, start: int, stop: int, center: Array) -> Scalar:
    """The sum of a centre's squares at the features that a row does not store."""
    total, feature = as_element(center, 0), 0
    for entry in range(start, stop + 1):
        stored: Scalar = np.int64(rows.indices[entry]) if entry < stop else rows.n_features
        for gap in team_share(team, feature, stored):
            total += center[gap] * center[gap]
        feature = stored + 1
    return team_sum(team, total)
