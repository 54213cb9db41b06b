"""The first centres. The chunks draw pools of rows, and the driver picks from them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backend import Array, select_device
from ..centers import copy_rows
from ..problem import bytes_for_rows
from ..samples import Samples, Weights
from ..seeding.picks import draw_different, plus_plus_rows, pooled_rows, uses_pools
from ..seeding.potentials import Potentials, find_targets
from ..seeding.rounds import Pool, bring_nearer, pool_potentials, whole_pool
from .rows import ChunkedRows, Outline
from .storage import Chunk, collect

# A pool this small goes to the device whatever the budget, since another would pick other seeds.
_SMALL_POOL_BYTES = 2**26


def chunked_seeds(
    rows: ChunkedRows, init: str, n_clusters: int, rng: np.random.RandomState
) -> Array:
    """What `Problem.seeds` gives one run on the whole matrix."""
    n_rows = rows.chunks.shape[0]
    if init == "random":
        picks = draw_different(n_rows, _every_weight(rows), n_clusters, rng)
    elif uses_pools(rows.chunks.shape, n_clusters):
        picks = pooled_rows(_Population(rows, n_clusters), n_clusters, rng)
    else:
        picks = plus_plus_rows(_gathered(rows, np.arange(n_rows), n_clusters), n_clusters, rng)
    return _copies(rows, picks)


class _Picked(NamedTuple):
    """The centres so far, in the batches in which they were measured."""

    stamp: int
    batches: tuple[NDArray[Any], ...]


class _Measured(NamedTuple):
    """A chunk's rows against the first `n_batches`, on the host."""

    n_batches: int
    distances: NDArray[np.float32]
    potentials: NDArray[Any]
    offsets: NDArray[np.float64]


class _Population:
    """A `seeding.Population` in chunks."""

    def __init__(self, rows: ChunkedRows, n_clusters: int) -> None:
        self._rows, self._n_clusters = rows, n_clusters
        self._picked = _Picked(rows.new_stamp(), ())

    def measure(self, picks: list[int]) -> float:
        rows = self._rows
        if picks:
            batch = rows.device.download(_copies(rows, np.array(picks)))
            self._picked = self._picked._replace(batches=(*self._picked.batches, batch))
        totals = collect(rows.chunks, _total, rows.outline, self._picked)
        self._firsts, self._offsets = list(totals), np.cumsum([0.0, *totals.values()])
        return float(self._offsets[-1])

    def find(self, targets: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[np.float32]]:
        rows, offsets = self._rows, self._offsets
        targets = np.minimum(targets, np.nextafter(offsets[-1], 0))
        shares = np.split(targets, targets.searchsorted(offsets[1:-1]))
        parts = zip(self._firsts, shares, offsets[:-1], strict=True)
        by_chunk = {first: part - offset for first, part, offset in parts if part.size}
        found = collect(rows.chunks, _find, rows.outline, self._picked, by_chunk).values()
        drawn, distances = map(np.concatenate, zip(*filter(None, found), strict=True))
        return drawn, distances

    def pool(
        self, rows: NDArray[Any], distances: NDArray[np.float32], weights: NDArray[Any]
    ) -> tuple[Pool, NDArray[Any]]:
        samples = _gathered(self._rows, rows, self._n_clusters)
        pool = whole_pool(samples, self._n_clusters)
        pool.bounds.upper[:] = samples.device.upload(distances)
        on_device = Weights(samples.device.upload(weights.astype(samples.dtype)), 1)
        return pool._replace(weights=on_device), np.arange(len(rows))


def _gathered(rows: ChunkedRows, listed: NDArray[Any], n_clusters: int) -> Samples:
    """Rows to pick from: on the driver's device, or on the CPU if that has no room for them."""
    (source, weights), device = rows.gather(listed), rows.device
    n_bytes = bytes_for_rows(device, source, n_clusters, rows.outline.spherical)
    if n_bytes > _SMALL_POOL_BYTES and device.share_that_fits(n_bytes) < 1:
        device = select_device("cpu", rows.n_jobs)
    return rows.outline.pose(device, source.upload(device), weights).samples


def _copies(rows: ChunkedRows, picks: NDArray[Any]) -> Array:
    distinct, places = np.unique(picks, return_inverse=True)
    return copy_rows(rows.prepared(distinct).samples, places)


def _every_weight(rows: ChunkedRows) -> NDArray[np.float64] | None:
    if not rows.outline.is_weighted:
        return None
    parts = collect(rows.chunks, _relative_weights, rows.outline)
    return np.concatenate(list(parts.values()), dtype=np.float64)


def _relative_weights(chunk: Chunk, outline: Outline) -> NDArray[Any]:
    return chunk.device.download(outline.load(chunk).samples.weights.values)


def _measured(chunk: Chunk, outline: Outline, picked: _Picked) -> _Measured:
    """Bring the chunk's distances up to date, from whichever batch its memory has reached."""
    device, batches = chunk.device, picked.batches
    known: _Measured | None = chunk.memory.take(picked.stamp)
    if known is None or known.n_batches != len(batches):
        pool = whole_pool(outline.load(chunk).samples, max(map(len, batches), default=1))
        if known is not None and known.n_batches < len(batches):
            pool.bounds.upper[:] = device.upload(known.distances)
            batches = batches[known.n_batches :]
        for batch in batches:
            bring_nearer(pool, device.upload(batch))
        potentials = pool_potentials(pool, has_centers=bool(batches))
        distances, values = map(device.download, (pool.bounds.upper, potentials.values))
        known = _Measured(len(picked.batches), distances, values, potentials.offsets)
    chunk.memory.keep(picked.stamp, known)
    return known


def _total(chunk: Chunk, outline: Outline, picked: _Picked) -> float:
    return float(_measured(chunk, outline, picked).offsets[-1])


def _find(
    chunk: Chunk, outline: Outline, picked: _Picked, targets: dict[int, NDArray[np.float64]]
) -> tuple[NDArray[np.int64], NDArray[np.float32]] | None:
    if chunk.first not in targets:
        return None
    device, known = chunk.device, _measured(chunk, outline, picked)
    values = device.upload(known.potentials)
    potentials = Potentials(device.arange(chunk.n_rows), values, known.offsets)
    drawn = find_targets(device, potentials, targets[chunk.first])[1]
    return drawn.astype(np.int64) + chunk.first, known.distances[drawn]
