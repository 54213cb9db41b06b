"""Repulsion by interpolation on a grid, in one or two dimensions.

Each point spreads a unit charge over 4 x 4 nodes by cubic B-splines. One convolution with the
similarity gives a potential, whose spline yields both sums at a point: its value is the sum of
similarities, and its slope is the force. This is the smooth particle-mesh method of molecular
dynamics, and takes one pair of transforms where separate charges for each sum would take four.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..backend import (
    Array,
    Device,
    Item,
    Local,
    Scalar,
    Static,
    advance,
    atomic_add,
    device_function,
    group_barrier,
    group_id,
    group_share,
    kernel,
)
from .pairs import ZERO, Repulsion, Space, Step, coordinates
from .splines import SUPPORT, Four, by_lag, contract, sharpening, slopes, weights

_HALF = np.float32(1 / 2)
# Charges are integers, so that the order of adding them changes nothing. With at most this many
# points, 32 bits hold every node's total and still resolve 1/4096 of a charge.
_MOST_POINTS_IN_32_BITS = 2**20
_BITS_IN_64 = 24  # of a charge, where totals have 64: all that float32 resolves
_HEAVIEST_SHARE = 0.45  # of a charge on one node: (2/3)², and room for rounding
# One more copy of the grid pays on a CPU if it takes this many points, and one for so many nodes.
_POINTS_PER_COPY, _NODES_PER_POINT = 1024, 16
_MOST_COPIES = 16
_BLOCK = 128  # points in local memory at once
_SHARE_PITCH = _BLOCK + 8  # puts a point's shares in different banks
# On a grid narrower than this, the similarity is so near 1 that its slope would drown in rounding.
_NARROW = 4.0


class Layout(NamedTuple):
    """Where the nodes are. Rows run along the second axis, so one dimension has `SUPPORT` rows."""

    rows: int
    columns: int
    left: float  # the coordinates of the second node, where the usable area starts
    bottom: float
    nodes_per_unit: float

    @device_function
    def locate_on_grid(self, points: Array, row: int, n_axes: int) -> Four:
        """A point's first row and column of nodes, and its fractions of the way to the next."""
        x, y, _ = coordinates(points, row, n_axes)
        i, down = _split((y - self.bottom) * self.nodes_per_unit, self.rows)
        j, across = _split((x - self.left) * self.nodes_per_unit, self.columns)
        return i, j, down, across


class _Potential(NamedTuple):
    nodes: Array
    pitch: int
    of_one_charge: Array  # on the nodes next to it
    baseline: float  # what the filter leaves out of a sum of similarities
    force_scale: float


class Grid:
    """Repulsion among points inside a layout. One that strays outside counts as on the edge."""

    def __init__(self, device: Device, space: Space, layout: Layout, n_points: int) -> None:
        self._space, self.layout = space, layout
        self._convolution = device.convolution(layout.rows, layout.columns)
        narrow = max(layout.rows, layout.columns) < _NARROW * layout.nodes_per_unit
        self._baseline = float(narrow)
        self._set_filter(device)
        self._self_response = self._impulse_response(device)

        small = n_points <= _MOST_POINTS_IN_32_BITS
        bits = math.floor(31 - math.log2(_HEAVIEST_SHARE * n_points)) if small else _BITS_IN_64
        self._unit_charge = 2.0**bits
        # A CPU's atomics are slow, so each of its threads fills a copy of its own.
        self._is_shared = device.is_wide
        n_nodes = layout.rows * layout.columns
        points_per_copy = max(_POINTS_PER_COPY, n_nodes // _NODES_PER_POINT)
        n_copies = min(device.concurrency, -(-n_points // points_per_copy), _MOST_COPIES)
        shape = 1 if self._is_shared else n_copies, layout.rows, layout.columns
        self._charges = device.zeros(shape, np.int32 if small else np.int64)
        self._n_spreaders = -(-n_points // _BLOCK) if self._is_shared else n_copies
        self._n_collectors = layout.rows if device.is_wide else min(device.concurrency, layout.rows)

    def repel(self, device: Device, points: Array, out: Repulsion) -> None:
        """Write the repulsion of the points on one another."""
        layout, convolution = self.layout, self._convolution
        n_points, n_axes = len(points), self._space.n_axes
        device.for_each_group(
            _spread,
            self._n_spreaders,
            *(layout, points, n_points, n_axes, self._n_spreaders, self._unit_charge),
            *(Static(self._is_shared), self._charges),
            *(Local(np.int32, _BLOCK), Local(np.int32, SUPPORT**2 * _SHARE_PITCH)),
            lanes=_BLOCK if self._is_shared else 1,
        )
        device.for_each_group(
            _collect,
            self._n_collectors,
            *(layout, self._charges, len(self._charges), self._n_collectors),
            *(1 / self._unit_charge, convolution.signal, convolution.pitch),
            lanes=_BLOCK,
        )
        potential = _Potential(
            convolution.run(device),
            convolution.pitch,
            self._self_response,
            self._baseline * (n_points - 1),
            -layout.nodes_per_unit / self._space.steepness,
        )
        device.for_each_group(
            _interpolate,
            -(-n_points // _BLOCK),
            *(layout, points, n_points, n_axes, potential, out, Local(np.float32, 3 * _BLOCK)),
            lanes=_BLOCK,
        )

    def record(self, device: Device, step: Step) -> Callable[[], None]:
        """The cheapest way to repeat a step that calls `repel`."""
        if self._convolution.only_launches:
            return device.record_launches(step)
        return device.record(functools.partial(step, device))

    def _set_filter(self, device: Device) -> None:
        layout, space = self.layout, self._space
        taps = device.empty((2 * layout.rows, 2 * layout.columns), np.float32)
        shape = space.inverse_scale / layout.nodes_per_unit**2, space.exponent, self._baseline
        device.for_each(_sample, (layout.rows + 1) * (layout.columns + 1), layout, *shape, taps)
        self._convolution.set_filter(taps, *(device.upload(sharpening(n)) for n in taps.shape))

    def _impulse_response(self, device: Device) -> Array:
        """The potential on the nodes next to a unit charge: what a point does to itself."""
        convolution = self._convolution
        convolution.signal[0, 0] = 1
        return convolution.run(device).reshape(-1, convolution.pitch)[:SUPPORT, :SUPPORT].copy()


@kernel
def _sample(
    index: int, layout: Layout, step: Scalar, exponent: Scalar, baseline: Scalar, taps: Array
) -> None:
    """An item owns an offset, and writes its similarity less `baseline` in the four quadrants."""
    i, j = index // (layout.columns + 1), index % (layout.columns + 1)
    logarithm = -exponent * math.log1p(step * np.float32(i * i + j * j))
    value = math.expm1(logarithm) if baseline else math.exp(logarithm)
    for row in (i, 2 * layout.rows - i if i else 0):
        for column in (j, 2 * layout.columns - j if j else 0):
            taps[row * 2 * layout.columns + column] = value


@kernel
def _spread(
    item: Item,
    layout: Layout,
    points: Array,
    n_points: int,
    n_axes: int,
    n_groups: int,
    unit_charge: Scalar,
    is_shared: bool,
    charges: Array,
    corners: Array,
    shares: Array,
) -> None:
    """A group owns a run of points, and adds their charges to the shared grid or to its own."""
    own = advance(charges, 0 if is_shared else group_id(item) * layout.rows * layout.columns)
    length = (n_points + n_groups - 1) // n_groups
    stop = min((group_id(item) + 1) * length, n_points)
    for start in range(group_id(item) * length, stop, _BLOCK):
        count = min(_BLOCK, stop - start)
        for point in group_share(item, 0, count):
            i, j, down, across = layout.locate_on_grid(points, start + point, n_axes)
            corners[point] = i * layout.columns + j
            _write_shares(advance(shares, point), weights(down), weights(across), unit_charge)
        group_barrier(item)
        for index in group_share(item, 0, count * SUPPORT):  # adjacent lanes, adjacent nodes
            point, column = index >> 2, index & 3
            for row in range(SUPPORT):
                node = corners[point] + row * layout.columns + column
                share = shares[(row * SUPPORT + column) * _SHARE_PITCH + point]
                if is_shared:
                    atomic_add(own, node, share)
                else:
                    own[node] += share
        group_barrier(item)


@device_function
def _write_shares(shares: Array, down: Four, across: Four, unit_charge: Scalar) -> None:
    step = SUPPORT * _SHARE_PITCH
    _write_row(shares, down[0] * unit_charge, across)
    _write_row(advance(shares, step), down[1] * unit_charge, across)
    _write_row(advance(shares, 2 * step), down[2] * unit_charge, across)
    _write_row(advance(shares, 3 * step), down[3] * unit_charge, across)


@device_function
def _write_row(shares: Array, charge: Scalar, across: Four) -> None:
    shares[0] = np.int32(charge * across[0] + _HALF)
    shares[_SHARE_PITCH] = np.int32(charge * across[1] + _HALF)
    shares[2 * _SHARE_PITCH] = np.int32(charge * across[2] + _HALF)
    shares[3 * _SHARE_PITCH] = np.int32(charge * across[3] + _HALF)


@kernel
def _collect(
    item: Item,
    layout: Layout,
    charges: Array,
    n_copies: int,
    n_groups: int,
    scale: Scalar,
    signal: Array,
    pitch: int,
) -> None:
    """A group owns some rows of nodes. It moves their charges, from every copy, into `signal`."""
    for row in range(group_id(item), layout.rows, n_groups):
        total, out = advance(charges, row * layout.columns), advance(signal, row * pitch)
        for copy in range(1, n_copies):
            part = advance(total, copy * layout.rows * layout.columns)
            for column in group_share(item, 0, layout.columns):
                total[column] += part[column]
                part[column] = 0
        for column in group_share(item, 0, layout.columns):
            out[column] = np.float32(total[column]) * scale
            total[column] = 0


@kernel
def _interpolate(
    item: Item,
    layout: Layout,
    points: Array,
    n_points: int,
    n_axes: int,
    potential: _Potential,
    out: Repulsion,
    found: Array,
) -> None:
    """A group owns a block of points. It writes the potential's value and slope at each."""
    start = group_id(item) * _BLOCK
    count = min(_BLOCK, n_points - start)
    for k in group_share(item, 0, count):  # through local memory, so that the loop vectorises
        i, j, down, across = layout.locate_on_grid(points, start + k, n_axes)
        found[k], found[_BLOCK + k], found[2 * _BLOCK + k] = _felt(potential, i, j, down, across)
    for k in group_share(item, 0, count):
        out.similarities[start + k] = found[k] + potential.baseline
        out.forces[(start + k) * n_axes] = found[_BLOCK + k] * potential.force_scale
        if n_axes > 1:
            out.forces[(start + k) * n_axes + 1] = found[2 * _BLOCK + k] * potential.force_scale


@device_function
def _felt(
    potential: _Potential, i: int, j: int, down: Scalar, across: Scalar
) -> tuple[Scalar, Scalar, Scalar]:
    """The value and the two slopes at a point, less those of its own charge."""
    wy, sy, wx, sx = weights(down), slopes(down), weights(across), slopes(across)
    nodes = advance(potential.nodes, i * potential.pitch + j)
    value, along_x, along_y = contract(nodes, potential.pitch, wy, sy, wx, sx)
    wy, sy, wx, sx = by_lag(wy, wy), by_lag(sy, wy), by_lag(wx, wx), by_lag(sx, wx)
    own, own_x, own_y = contract(potential.of_one_charge, SUPPORT, wy, sy, wx, sx)
    return value - own, along_x - own_x, along_y - own_y


@device_function
def _split(place: Scalar, n_nodes: int) -> tuple[Scalar, Scalar]:
    place = min(max(ZERO, place), np.float32(n_nodes - SUPPORT + 1))
    cell = min(np.int32(place), np.int32(n_nodes - SUPPORT))
    return cell, place - np.float32(cell)
