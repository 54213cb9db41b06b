"""Finds the rows that are one point, so that an embedding can give them one place."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    device_function,
    float_bits,
    kernel,
    team_lane,
    team_share,
    team_sum,
)
from ..matrices import Csr, DeviceMatrix


def representatives(
    device: Device, data: DeviceMatrix | None, indices: Array, distances: Array
) -> NDArray[np.intp] | None:
    """For each row, the first row at distance zero from it. None if all rows are distinct.

    `embedding[representatives]` gives duplicates the same coordinates, which is also what lets
    `placement.training_rows` return any one of them. `indices` and `distances` are the (n, k)
    neighbour lists of a fit, with the row itself first. A list holds only k copies, so `data` is
    read to join larger groups; pass None for precomputed distances. Where no second neighbour is
    at zero, this costs one pass over a column.

    Under some dissimilarities, such as Yule's, unlike rows are at zero, and a chain of them could
    join all rows. So two rows are one point only if they have equally many neighbours at zero.
    """
    n_rows, n_neighbors = indices.shape
    if n_neighbors < 2:
        return None
    suspects = device.flatnonzero(distances[:, 1] == 0)
    if suspects.size == 0:
        return None
    rows = device.download(suspects)
    at, column = np.nonzero(device.download(distances[suspects]) == 0)
    left, right = rows[at], device.download(indices[suspects])[at, column]
    n_zeros = np.bincount(left, minlength=n_rows)
    is_alike = n_zeros[left] == n_zeros[right]
    left, right = left[is_alike], right[is_alike]
    are_lists_enough = is_alike.all() and n_zeros.max() < n_neighbors
    if data is not None and not are_lists_enough:
        left = np.concatenate([left, rows])
        right = np.concatenate([right, rows[_first_of_each(_fingerprints(device, data, suspects))]])
    return _least_connected(n_rows, left, right)


def first_copies(device: Device, data: DeviceMatrix) -> NDArray[np.intp]:
    """For each row, the first row with the same values, as told by a 64-bit fingerprint."""
    return _first_of_each(_fingerprints(device, data, device.arange(data.shape[0])))


def _least_connected(n_rows: int, left: NDArray[Any], right: NDArray[Any]) -> NDArray[np.intp]:
    """For each row, the least row that the edges between `left` and `right` connect it to."""
    roots, members = np.arange(n_rows), np.concatenate([left, right])
    while (is_open := roots[left] != roots[right]).any():
        left, right = roots[left[is_open]], roots[right[is_open]]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while ((above := roots[roots[members]]) != roots[members]).any():
            roots[members] = above
    return roots


def _first_of_each(keys: NDArray[Any]) -> NDArray[np.intp]:
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def _fingerprints(device: Device, data: DeviceMatrix, rows: Array) -> NDArray[np.int64]:
    found = device.empty(rows.size, np.int64)
    if data.is_sparse:
        device.for_each_team(_fingerprint_sparse, rows.size, data.values, rows, found)
    else:
        arguments = data.values, data.shape[1], rows, found
        device.for_each_team(_fingerprint_dense, rows.size, *arguments, width=32)
    return device.download(found)


@device_function
def _mix(bits: Scalar) -> Scalar:
    """A bijection of 64-bit integers, with the multipliers of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@device_function
def _entry_hash(column: int, value: Scalar) -> Scalar:
    """Zero for a zero of either sign, so that it does not matter whether one is stored."""
    bits = _mix(_mix(np.uint64(float_bits(value))) + np.uint64(column))
    return np.int64(bits) if value else np.int64(0)


@kernel
def _fingerprint_dense(
    team: Team, at: int, values: Array, n_features: int, rows: Array, found: Array
) -> None:
    """A team owns one of `rows`, and writes the sum of its entries' hashes."""
    total = np.int64(0)
    for column in team_share(team, 0, n_features):
        total += _entry_hash(column, values[rows[at] * n_features + column])
    total = team_sum(team, total)
    if team_lane(team) == 0:
        found[at] = total


@kernel
def _fingerprint_sparse(team: Team, at: int, matrix: Csr, rows: Array, found: Array) -> None:
    """A team owns one of `rows`, and writes the sum of its entries' hashes."""
    total = np.int64(0)
    for entry in team_share(team, matrix.indptr[rows[at]], matrix.indptr[rows[at] + 1]):
        total += _entry_hash(matrix.indices[entry], matrix.data[entry])
    total = team_sum(team, total)
    if team_lane(team) == 0:
        found[at] = total
