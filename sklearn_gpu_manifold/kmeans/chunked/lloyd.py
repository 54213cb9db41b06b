"""Lloyd's iterations, with the assignment left to the chunks."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backend import Array
from ..assignment.bounds import HAS_MOVED, Bounds, Drift, make_bounds, make_queue, no_drift
from ..assignment.grouping import group_size
from ..assignment.routes import assign_rows, nearest_centers
from ..centers import make_centers
from ..iterations.loop import Clustering, repeat_until_finished
from ..iterations.refill import furthest_rows, update_with_refill
from ..iterations.state import State, labelled_centers, name_labels, start_state
from ..iterations.update import judge_and_update
from ..measures import inertia, squared_distances
from ..rows import Centers
from ..samples import Samples
from ..sums import Sums, make_sums
from .rows import ChunkedRows, Outline
from .storage import Chunk, collect


class _Question(NamedTuple):
    """One iteration's centres, on the host and in the order of their groups."""

    stamp: int
    values: NDArray[Any]
    ranks: NDArray[np.int32]
    group_size: int

    def centers(self, samples: Samples) -> Centers:
        return make_centers(samples, *map(samples.device.upload, (self.values, self.ranks)))


class _Moves(NamedTuple):
    """What an assignment adds to the sums of the clusters that it changed."""

    clusters: NDArray[np.intp]  # ascending
    digits: NDArray[np.int64]  # a row for each


def chunked_lloyd(
    rows: ChunkedRows,
    start: Array,
    max_iter: int,
    tolerance: float,
    verbose: bool,
    with_labels: bool,
) -> Clustering:
    """What `lloyd` gives for the whole matrix, but with the labels on the host, or None."""
    samples, outline, device = rows.stand_in.samples, rows.outline, rows.device
    state = start_state(samples, start, max_iter)
    ranks = device.download(state.centers.ranks)
    asked: Any = None

    def step() -> None:
        nonlocal asked
        values, *drift = (device.download(a).copy() for a in (state.centers.values, *state.drift))
        before, asked = asked, _Question(rows.new_stamp(), values, ranks, state.bounds.group_size)
        assign = functools.partial(_assign, outline, before, asked, Drift(*drift))
        _apply(samples, state, rows.chunks.reduce(assign, _add_moves))
        judge_and_update(samples, state, tolerance, outline.spherical)

    def refill() -> None:
        _refill(rows, state, asked)

    n_iter = repeat_until_finished(device, state, step, refill, max_iter, verbose)
    results = collect(rows.chunks, _conclude, outline, asked, with_labels).values()
    inertias, used, labels = zip(*results, strict=True)
    n_used = len(np.unique(np.concatenate(used)))
    every_label = np.concatenate(labels) if with_labels else None
    centers = labelled_centers(samples, state.centers.values, state.centers.ranks)
    return Clustering(centers, every_label, sum(inertias), n_iter, n_used)


def _apply(samples: Samples, state: State, moves: _Moves) -> None:
    """Leave the driver's state as `assign_rows` would."""
    device, sums = samples.device, state.sums
    digits = np.zeros((sums.n_clusters, moves.digits.shape[1]), np.int64)
    is_changed = np.zeros(sums.n_clusters, np.int32)
    digits[moves.clusters], is_changed[moves.clusters] = moves.digits, 1
    sums.digits[: digits.size] += device.upload(digits.ravel())
    sums.is_changed[:] += device.upload(is_changed)
    state.queue.counters[HAS_MOVED] = np.int64(moves.clusters.size)


def _add_moves(left: _Moves, right: _Moves) -> _Moves:
    clusters = np.union1d(left.clusters, right.clusters)
    digits = np.zeros((clusters.size, left.digits.shape[1]), np.int64)
    for moves in (left, right):
        digits[clusters.searchsorted(moves.clusters)] += moves.digits
    return _Moves(clusters, digits)


def _refill(rows: ChunkedRows, state: State, asked: _Question) -> None:
    """Run the refill on the only rows that it can pick: the furthest from their centres."""
    n_empty = int((rows.device.download(state.shifts) < 0).sum())
    found = collect(rows.chunks, _furthest, rows.outline, asked, n_empty).values()
    numbers, squared, nearest = map(np.concatenate, zip(*found, strict=True))
    best = np.lexsort((numbers, -squared))[:n_empty]
    best = best[numbers[best].argsort()]
    bounds = state.bounds._replace(nearest=rows.device.upload(nearest[best]))
    samples = rows.prepared(numbers[best]).samples
    update_with_refill(samples, state._replace(bounds=bounds), rows.outline.spherical)


def _assign(
    outline: Outline, before: _Question | None, asked: _Question, drift: Drift, chunk: Chunk
) -> _Moves:
    """Move the chunk's rows from their centres among those `before` to those `asked` about."""
    samples, device, size = outline.load(chunk).samples, chunk.device, len(asked.values)
    state = None if before is None else chunk.memory.take(before.stamp)
    if isinstance(state, Bounds):
        bounds, drift = state, Drift(*map(device.upload, drift))
    else:
        stays, drift = chunk.memory.stays, no_drift(samples, size)
        width = asked.group_size if stays else group_size(samples, size, once=True)
        bounds = make_bounds(samples, size, width)
        if before is not None:
            bounds.nearest[:] = _nearest(samples, before, state)
    queue, sums = make_queue(samples, samples.n_rows), make_sums(samples, size)
    assign_rows(samples, asked.centers(samples), bounds, drift, queue, sums)
    chunk.memory.keep(
        asked.stamp, bounds if chunk.memory.stays else device.download(bounds.nearest)
    )
    return _moves(samples, sums)


def _moves(samples: Samples, sums: Sums) -> _Moves:
    clusters = np.flatnonzero(samples.device.download(sums.is_changed))
    digits = samples.device.download(sums.digits).reshape(sums.n_copies, sums.n_clusters, -1)
    return _Moves(clusters, digits[:, clusters].sum(axis=0))


def _nearest(samples: Samples, asked: _Question, state: Any) -> Array:
    """Each row's position among the centres, from the state that `_assign` left, if any."""
    if state is None:
        return nearest_centers(samples, asked.centers(samples))
    return state.nearest if isinstance(state, Bounds) else samples.device.upload(state)


def _furthest(
    chunk: Chunk, outline: Outline, asked: _Question, count: int
) -> tuple[NDArray[Any], ...]:
    samples = outline.load(chunk).samples
    nearest = _nearest(samples, asked, chunk.memory.peek(asked.stamp))
    rows, squared = furthest_rows(samples, asked.centers(samples), nearest, count)
    return rows + chunk.first, squared, chunk.device.download(nearest)[rows]


def _conclude(
    chunk: Chunk, outline: Outline, asked: _Question, with_labels: bool
) -> tuple[float, NDArray[np.intp], NDArray[np.int32] | None]:
    """The chunk's inertia, the labels that it uses, and each row's."""
    problem = outline.load(chunk)
    samples, centers = problem.samples, asked.centers(problem.samples)
    labels = _nearest(samples, asked, chunk.memory.take(asked.stamp))
    total = inertia(samples, squared_distances(samples, centers, labels))
    used = np.flatnonzero(name_labels(samples, centers, labels))
    labels = chunk.device.download(problem.fill_zero_rows(labels, 0)) if with_labels else None
    return total, used, labels
