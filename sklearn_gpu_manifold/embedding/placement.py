"""Places new rows in a fitted embedding, each by its own neighbours and nothing else.

A transform is `start_among_neighbors`, then the method's own descent with the fitted points held
still, then `pin_training_rows`. For a row's place not to depend on its batch, that descent must
take a fixed number of steps, key its draws on the seed and the step alone, and share no statistic
between rows.

Throughout, `indices`, `distances` and `weights` are (n_new, k) device arrays, nearest first, and
`embedding` is the fitted (n, n_components) float32 device array.
"""

from __future__ import annotations

import numpy as np

from ..backend import Array, Device, Scalar, Team, advance, as_element, device_function, kernel

# A row this close to a training row, as a share of the distance to its last neighbour, is that
# row. More would forgive coarser rounding, but move more new rows onto old ones.
_SAME_ROW_SHARE = 0.01
# How many of the nearest neighbours may anchor a start. Each costs a pass over all of them.
_MOST_ANCHORS = 8


def start_among_neighbors(
    device: Device, indices: Array, weights: Array, embedding: Array
) -> Array:
    """(n_new, n_components) float32 starts, from float32 `weights`.

    A start is a weighted mean of the neighbours' places, around the one with the most weight near
    it. A plain mean would strand a row between two clusters. Neighbours of weight zero are not
    read, and a row with no others starts at NaN.
    """
    (n_new, k), n_components = indices.shape, embedding.shape[1]
    starts = device.empty((n_new, n_components), np.float32)
    arguments = indices, weights, k, embedding, n_components, starts
    device.for_each_team(_start_row, n_new, *arguments, width=1)
    return starts


def training_rows(
    device: Device, indices: Array, distances: Array, embedding: Array | None = None
) -> Array:
    """For each new row, the training row that it is, up to rounding, or -1. An int32 vector.

    With `embedding`, a row whose neighbours all have one place matches too: it may be a rounded
    copy of a row that has more than k copies.
    """
    n_new, k = indices.shape
    matches = device.empty(n_new, np.int32)
    places = (device.empty(1, np.float32), 0)
    if embedding is not None:
        places = (embedding, embedding.shape[1])
    device.for_each(_match_row, n_new, indices, distances, k, *places, matches)
    return matches


def pin_training_rows(
    device: Device, indices: Array, distances: Array, embedding: Array, places: Array
) -> None:
    """Give the rows that `training_rows` matches their fitted places. A NaN in `places` stays."""
    matches = training_rows(device, indices, distances, embedding)
    device.for_each(_pin_row, matches.size, matches, embedding, embedding.shape[1], places)


@device_function
def _nearness(embedding: Array, n_components: int, left: Scalar, right: Scalar) -> Scalar:
    """One for the same place, falling off over the unit length that both methods share."""
    total = np.float32(1)
    for axis in range(n_components):
        gap = embedding[left * n_components + axis] - embedding[right * n_components + axis]
        total += gap * gap
    return np.float32(1) / total


@kernel
def _start_row(
    team: Team,
    row: int,
    indices: Array,
    weights: Array,
    k: int,
    embedding: Array,
    n_components: int,
    starts: Array,
) -> None:
    """One lane owns a new row, and writes its start."""
    near, weight = advance(indices, row * k), advance(weights, row * k)
    anchor, most, zero = np.int32(0), np.float32(0), np.float32(0)
    for candidate in range(k):
        if weight[candidate] > zero and (candidate < _MOST_ANCHORS or most == zero):
            support = zero
            for j in range(k):
                if weight[j] > zero:
                    nearness = _nearness(embedding, n_components, near[candidate], near[j])
                    support += weight[j] * nearness
            if support > most:
                anchor, most = near[candidate], support
    start = advance(starts, row * n_components)
    for axis in range(n_components):
        start[axis] = zero if most > zero else np.float32(np.nan)
    for j in range(k):
        if weight[j] > zero:
            share = weight[j] * _nearness(embedding, n_components, anchor, near[j]) / most
            for axis in range(n_components):
                start[axis] += share * embedding[near[j] * n_components + axis]


@kernel
def _match_row(
    row: int,
    indices: Array,
    distances: Array,
    k: int,
    embedding: Array,
    n_components: int,
    matches: Array,
) -> None:
    """An item owns a new row, and writes the training row that it is."""
    near, distance = advance(indices, row * k), advance(distances, row * k)
    reach, is_one_place = distance[0], n_components > 0
    for j in range(1, k):
        if distance[j] < as_element(distances, np.float32(np.inf)):
            reach = distance[j]
        for axis in range(n_components if is_one_place else 0):
            if embedding[near[j] * n_components + axis] != embedding[near[0] * n_components + axis]:
                is_one_place = False
    is_close = distance[0] <= np.float32(_SAME_ROW_SHARE) * reach
    matches[row] = near[0] if is_close or is_one_place else -1


@kernel
def _pin_row(row: int, matches: Array, embedding: Array, n_components: int, places: Array) -> None:
    """An item owns a new row, and writes its place if it is a training row."""
    if matches[row] >= 0 and places[row * n_components] == places[row * n_components]:
        for axis in range(n_components):
            places[row * n_components + axis] = embedding[matches[row] * n_components + axis]
