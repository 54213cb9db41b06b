"""The Rayleigh-Ritz step: per component, the smoothest mixtures of a block of vectors."""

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
    device_function,
    kernel,
    serial_blas,
    team_lane,
    team_share,
    team_sum,
)
from ..matrices import Csr
from .components import Components
from .products import QUAD, row_times_quad
from .segments import ROW_LANES

# Rows that are summed in float32. The host adds these sums up in float64.
_CHUNK_ROWS = 512
# A direction of the block with less than this share of the largest's variance is rounding noise.
_LEAST_VARIANCE = 1e-6
_ABOVE_ANY_EIGENVALUE = 4.0


class Parts(NamedTuple):
    """The components that are large enough to solve, cut into chunks of rows."""

    of_row: Array  # the number of parts, for a row of a smaller component
    order: Array  # the rows, part by part
    chunk_bounds: Array  # places in `order`
    sizes: NDArray[np.int64]
    first_chunks: NDArray[np.int64]


class Ritz(NamedTuple):
    """How good each part's vectors are."""

    values: NDArray[np.float64]  # (n_parts, width); zero for a vector that was lost
    residuals: NDArray[np.float64]


class _Columns(NamedTuple):
    """A block by columns, with its rows part by part, each times the root of its degree."""

    vectors: Array
    images: Array  # of the vectors under the Laplacian
    constant: Array  # the vector of ones
    n_rows: int


def split_into_parts(device: Device, components: Components, least_size: int) -> Parts:
    """Number the components of at least `least_size` vertices, and group their rows."""
    n_rows = components.labels.size
    if components.n_components == 1 and n_rows >= least_size:
        sizes, of_row, order = np.array([n_rows]), components.labels, device.arange(n_rows)
    else:
        sizes = np.bincount(device.download(components.labels))
        is_solved = sizes >= least_size
        numbers = np.where(is_solved, np.cumsum(is_solved) - 1, is_solved.sum())
        sizes, of_row = sizes[is_solved], device.upload(numbers.astype(np.int32))[components.labels]
        order = device.argsort(of_row)
    n_chunks = -(-sizes // _CHUNK_ROWS)
    first_chunks = np.cumsum(n_chunks) - n_chunks
    origins = np.repeat(np.cumsum(sizes) - sizes - first_chunks * _CHUNK_ROWS, n_chunks)
    bounds = np.append(origins + np.arange(origins.size) * _CHUNK_ROWS, sizes.sum())
    return Parts(of_row, order, device.upload(bounds), sizes, first_chunks)


def rayleigh_ritz(
    device: Device, graph: Csr, degrees: Array, parts: Parts, block: Array, spare: Array
) -> Ritz:
    """Replace `block` by each part's Ritz vectors, smoothest first. `spare` is overwritten."""
    width, n_chunks = block.shape[1], parts.chunk_bounds.size - 1
    n_rows = int(parts.sizes.sum())
    images, constant = device.empty(block.shape, np.float32), device.empty(n_rows, np.float32)
    columns = _Columns(spare, images, constant, n_rows)
    arguments = parts.order, graph, degrees, block, width, columns
    device.for_each_team(_lay_out_row, n_rows, *arguments, width=ROW_LANES)
    sums, bounds = device.empty((n_chunks, width, width, 5), np.float32), parts.chunk_bounds
    device.for_each_team(_sum_pair, n_chunks * width**2, bounds, columns, width, sums, width=32)
    totals = np.add.reduceat(device.download(sums), parts.first_chunks, dtype=np.float64)
    with serial_blas():
        maps, ritz = _solve(totals / totals[:, :1, :1, 4:])
    spare[:] = block
    device.for_each(_mix_row, len(block), parts.of_row, device.upload(maps), width, spare, block)
    return ritz


def _solve(moments: NDArray[Any]) -> tuple[NDArray[np.float32], Ritz]:
    """From each part's mean products, the affine map to its Ritz vectors."""
    mass, stiffness, roughness = (moments[..., kind] for kind in range(3))
    means, width = moments[:, :, 0, 3], moments.shape[1]
    basis, is_alive = _whitening(mass - means[:, :, None] * means[:, None, :], mass)
    reduced = basis.swapaxes(1, 2) @ stiffness @ basis
    reduced += np.eye(width) * (_ABOVE_ANY_EIGENVALUE * ~is_alive[:, None])
    values, vectors = np.linalg.eigh(reduced + reduced.swapaxes(1, 2))
    values = np.where(values < 1.5 * _ABOVE_ANY_EIGENVALUE, values / 2, 0)
    mixtures = basis @ vectors
    squares = (mixtures * (roughness @ mixtures)).sum(axis=1) - values**2
    maps = np.zeros((len(moments) + 1, width + 1, width), np.float32)
    maps[:-1, :width], maps[:-1, width] = mixtures.swapaxes(1, 2), means
    maps[-1, :width] = np.eye(width)
    return maps, Ritz(values, np.sqrt(np.maximum(squares, 0)))


def _whitening(
    covariance: NDArray[Any], mass: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Mixtures of unit variance that are uncorrelated; zero for directions that are lost."""
    lengths = np.sqrt(np.diagonal(mass, axis1=1, axis2=2))[:, :, None] + 1e-30
    variances, axes = np.linalg.eigh(covariance / lengths / lengths.swapaxes(1, 2))
    is_alive = variances > _LEAST_VARIANCE * np.maximum(variances[:, -1:], 1)
    scales = is_alive / np.sqrt(np.where(is_alive, variances, 1))
    return axes / lengths * scales[:, None, :], is_alive


@device_function
def _lay_out(columns: _Columns, column: int, place: int, value: Scalar, around: Scalar) -> None:
    """Store an element, given the mean of its neighbours on the same scale."""
    at = column * columns.n_rows + place
    columns.vectors[at], columns.images[at] = value, value - around


@kernel
def _lay_out_row(
    team: Team,
    place: int,
    order: Array,
    graph: Csr,
    degrees: Array,
    block: Array,
    width: int,
    columns: _Columns,
) -> None:
    """A team owns one element of each of `columns`."""
    row = order[place]
    own, root = advance(block, row * width), np.float32(math.sqrt(degrees[row]))
    for first in range(0, width, QUAD):
        a, b, c, d = row_times_quad(team, graph, row, advance(block, first), width)
        if team_lane(team) == 0:
            _lay_out(columns, first, place, root * own[first], a / root)
            _lay_out(columns, first + 1, place, root * own[first + 1], b / root)
            _lay_out(columns, first + 2, place, root * own[first + 2], c / root)
            _lay_out(columns, first + 3, place, root * own[first + 3], d / root)
    if team_lane(team) == 0:
        columns.constant[place] = root


@kernel
def _sum_pair(
    team: Team, task: int, bounds: Array, columns: _Columns, width: int, sums: Array
) -> None:
    """A team owns a chunk and two columns x and y of the block.

    With L the Laplacian, it writes the degree-weighted sums of xy, x Ly, Lx Ly, x and 1.
    """
    chunk = task // (width * width)
    first, second = task // width % width * columns.n_rows, task % width * columns.n_rows
    mass = stiffness = roughness = total = volume = np.float32(0)
    for place in team_share(team, bounds[chunk], bounds[chunk + 1]):
        x, one = columns.vectors[first + place], columns.constant[place]
        mass += x * columns.vectors[second + place]
        stiffness += x * columns.images[second + place]
        roughness += columns.images[first + place] * columns.images[second + place]
        total += x * one
        volume += one * one
    mass, stiffness = team_sum(team, mass), team_sum(team, stiffness)
    roughness, total = team_sum(team, roughness), team_sum(team, total)
    volume = team_sum(team, volume)
    if team_lane(team) == 0:
        own = advance(sums, 5 * task)
        own[0], own[1], own[2], own[3], own[4] = mass, stiffness, roughness, total, volume


@kernel
def _mix_row(
    row: int, part_of_row: Array, maps: Array, width: int, block: Array, mixed: Array
) -> None:
    """An item owns a row. Its part's map has a row for each mixture, then the means to subtract."""
    mixture = advance(maps, part_of_row[row] * (width + 1) * width)
    for column in range(width):
        total = np.float32(0)
        for source in range(width):
            centered = block[row * width + source] - mixture[width * width + source]
            total += centered * mixture[column * width + source]
        mixed[row * width + column] = total
