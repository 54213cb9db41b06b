"""Checks that precomputed distances are symmetric up to rounding, and makes them exactly so.

Where mirrored entries differ, the larger counts: an edge has one weight.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..backend import (
    Array,
    Device,
    Item,
    Scalar,
    as_element,
    atomic_max,
    device_function,
    float_bits,
    group_id,
    group_share,
    kernel,
)
from ..matrices import DeviceMatrix
from ..mirror import Mirror

# The side of the blocks that are compared with their mirror images: both stay in a core's cache.
_BLOCK = 256
_EXPECTED = "The precomputed distance matrix is expected to be symmetric"
_DIFFERS = f"{_EXPECTED}, but its values differ across the diagonal."


class _Square(NamedTuple):
    """A dense matrix, in blocks that are numbered row by row."""

    values: Array
    side: int
    n_blocks: int  # along a side

    @device_function
    def block_corners(self, block: int) -> tuple[int, int, int, int]:
        """The block's first row and column, and those past its last."""
        top, left = block // self.n_blocks * _BLOCK, block % self.n_blocks * _BLOCK
        return top, left, min(top + _BLOCK, self.side), min(left + _BLOCK, self.side)


def symmetric_distances(device: Device, data: DeviceMatrix) -> DeviceMatrix:
    """Refuse a matrix that is not square or holds NaN, or a dense one that is not symmetric.

    A dense matrix is copied if any mirrored entries differ. A sparse one is left to `undirected`.
    """
    if np.isnan(data.magnitude):
        kind = "sparse" if data.is_sparse else "dense"
        raise ValueError(f"np.nan values found in precomputed-{kind} distances.")
    if data.shape[0] != data.shape[1]:
        raise ValueError(f"{_EXPECTED}, but it has shape {data.shape}.")
    if data.is_sparse:
        return data
    square = _Square(data.values, data.shape[0], -(-data.shape[0] // _BLOCK))
    tolerance, n_blocks = _tolerance(data.dtype), square.n_blocks**2
    bits = device.zeros((n_blocks, 3), f"int{8 * data.dtype.itemsize}")
    device.for_each_group(_compare_block, n_blocks, square, tolerance, bits)
    scales, gaps, excesses = device.download(bits).view(data.dtype).T
    if (excesses > tolerance * scales).any():
        raise ValueError(_DIFFERS)
    if not gaps.any():
        return data
    job = "A symmetric copy of the distances"
    device.require(
        square.side**2 * data.dtype.itemsize, job, "Pass np.maximum(X, X.T), which needs none."
    )
    larger = device.empty(data.shape, data.dtype)
    device.for_each_group(_take_larger, n_blocks, square, larger)
    return DeviceMatrix(Mirror(device, larger), larger, data.magnitude)


def undirected(graph: Any) -> Any:
    """Every entry in both directions. It works on entry numbers, so stored zeros survive."""
    values = graph.data[: graph.nnz]
    structure = graph.indices[: graph.nnz], graph.indptr
    numbers = sparse.csr_array((np.arange(1, graph.nnz + 1), *structure), shape=graph.shape)
    mirrored = numbers.T.tocsr()
    either = numbers.maximum(mirrored)
    other = (numbers + mirrored).data - either.data  # 0 if only one direction is stored
    other = np.where(other > 0, other, either.data)
    pairs, tolerance = (values[either.data - 1], values[other - 1]), _tolerance(values.dtype)
    scale = np.abs(values[np.isfinite(values)]).max(initial=0)
    if not np.allclose(*pairs, rtol=tolerance, atol=tolerance * scale):
        raise ValueError(_DIFFERS)
    either.data = np.maximum(*pairs)
    return either


def _tolerance(dtype: np.dtype[Any]) -> Scalar:
    """What rounding does to a distance from dot products, as a share of it and of those near it."""
    return dtype.type(8 * np.sqrt(np.finfo(dtype).eps))


@kernel
def _compare_block(item: Item, square: _Square, tolerance: Scalar, bits: Array) -> None:
    """A group owns a block, unless it is under the diagonal, and writes the bits of three maxima.

    They are of its finite entries, of their gaps to their mirror images, and of what each gap
    exceeds its entry's own tolerance by.
    """
    top, left, bottom, right = square.block_corners(group_id(item))
    scale = widest = excess = zero = as_element(square.values, 0)
    for row in range(top, bottom if top <= left else top):
        for column in group_share(item, left, right):
            value = square.values[row * square.side + column]
            mirrored = square.values[column * square.side + row]
            gap = zero if value == mirrored else abs(value - mirrored)
            size = abs(value) if abs(value) < np.float32(np.inf) else zero
            scale, widest = max(scale, size), max(widest, gap)
            excess = max(excess, gap - tolerance * size)
    atomic_max(bits, 3 * group_id(item), float_bits(scale))
    atomic_max(bits, 3 * group_id(item) + 1, float_bits(widest))
    atomic_max(bits, 3 * group_id(item) + 2, float_bits(excess))


@kernel
def _take_larger(item: Item, square: _Square, larger: Array) -> None:
    """A group owns a block, and writes the larger of each entry and its mirror image."""
    top, left, bottom, right = square.block_corners(group_id(item))
    for row in range(top, bottom):
        for column in group_share(item, left, right):
            entry, mirrored = row * square.side + column, column * square.side + row
            larger[entry] = max(square.values[entry], square.values[mirrored])
