"""Repulsion from a space-partitioning tree, in one to three dimensions.

The tree is the binary radix tree of the points' Morton codes (Karras, 2012): each node is a cell
of the cube, halved along one axis after another, and is found without looking at any other node.
Branches are numbered from 0, by one end of their run of sorted points, and the point at position
`p` is the leaf `n - 1 + p`. Every node links to the next one outside it, so a walk needs no stack.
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
    Scalar,
    Static,
    Team,
    advance,
    device_function,
    kernel,
    leading_zeros,
    private_array,
)
from .morton import morton_curve
from .pairs import ONE, ZERO, Repulsion, Space, Step, coordinates
from .reductions import bounding_box

# Targets that walk together where a group is one lane: more fill the vectors, but open more cells
# for one another. Other devices vectorise across lanes, which Intel's OpenCL 2024.2 gets wrong
# for packets of three-dimensional points.
_PACKET = 32
_PACKET_VALUES = 7 * _PACKET
# A cell of at most this many points is summed directly, which beats testing its descendants.
_BUCKET = 8
_END = -1
_FIELDS = 4


class Tree(NamedTuple):
    """The nodes over some points."""

    n_points: int
    order: Array  # the row at each position
    points: Array  # by position
    cells: Array  # for each node: its centre of mass on three axes, and its width
    links: Array  # for each node: its first position, its count, its first child, the next node


class _Packet(NamedTuple):
    """One lane's targets, and their running sums."""

    size: int
    positions: Array  # in the tree, or -1
    x: Array
    y: Array
    z: Array
    force_x: Array
    force_y: Array
    force_z: Array
    similarities: Array


class BarnesHut:
    """Takes a cell as one mass once its width is at most `angle` times its distance."""

    def __init__(self, space: Space, angle: float) -> None:
        self._space, self._angle = space, float(angle)

    def repel(self, device: Device, points: Array, out: Repulsion) -> None:
        """Write the repulsion of the points on one another."""
        tree = build_tree(device, points)
        self.repel_from(device, tree, tree.points, out)

    def record(self, device: Device, step: Step) -> Callable[[], None]:
        """A step that calls `repel` cannot be recorded, because sorting allocates."""
        return functools.partial(step, device)

    def repel_from(self, device: Device, tree: Tree, targets: Array, out: Repulsion) -> None:
        """Write the repulsion of a tree's points on themselves, or on others, which walk alone."""
        in_tree = targets is tree.points
        packet = _PACKET if in_tree and device.groups_are_threads else 1
        device.for_each_team(
            _walk,
            -(-len(targets) // packet),
            *(self._space, tree, self._angle**2, targets, len(targets), in_tree),
            *(Static(packet), out),
            width=1,
        )


def build_tree(device: Device, points: Array) -> Tree:
    """The tree over two or more points."""
    n_points, n_axes = points.shape
    box = bounding_box(device, points)
    curve = morton_curve(device, points, box)
    nodes = (device.empty((2 * n_points - 1, _FIELDS), dtype) for dtype in (np.float32, np.int32))
    tree = Tree(n_points, curve.order, device.empty(points.shape, np.float32), *nodes)
    # Running totals in fixed point give any run's centre of mass, with no cancellation.
    unit = 2.0 ** math.ceil(math.log2(max(np.abs(box).max(), 1e-15) * points.size) - 62)
    codes, fixed = device.empty(n_points, np.int64), device.empty(points.size, np.int64)
    device.for_each(_gather, n_points, points, n_axes, curve.codes, 1 / unit, tree, codes, fixed)
    totals = device.offsets(fixed)
    device.for_each(_link, n_points, codes, n_axes, curve.finest_width, totals, unit, tree)
    return tree


@kernel
def _gather(
    position: int,
    points: Array,
    n_axes: int,
    codes: Array,
    scale: Scalar,
    tree: Tree,
    sorted_codes: Array,
    fixed: Array,
) -> None:
    """An item owns a position, and writes the code and the coordinates of the point there."""
    row = tree.order[position]
    sorted_codes[position] = codes[row]
    for axis in range(n_axes):
        tree.points[position * n_axes + axis] = points[row * n_axes + axis]
        fixed[axis * tree.n_points + position] = np.int64(points[row * n_axes + axis] * scale)


@kernel
def _link(
    end: int, codes: Array, n_axes: int, finest: Scalar, totals: Array, unit: Scalar, tree: Tree
) -> None:
    """An item owns a position. It writes the leaf there, and the branch that ends there."""
    n_points, leaves = tree.n_points, tree.n_points - 1
    cell = advance(tree.cells, (leaves + end) * _FIELDS)
    cell[0], cell[1], cell[2] = coordinates(tree.points, end, n_axes)
    cell[3] = ZERO
    _write_links(tree, codes, leaves + end, end, end, _END)
    if end == leaves:
        return
    ahead, behind = _shared(codes, n_points, end, end + 1), _shared(codes, n_points, end, end - 1)
    direction = 1 if ahead > behind else -1
    other = _furthest(codes, n_points, end, direction, min(ahead, behind))
    first, last, shared = min(end, other), max(end, other), _shared(codes, n_points, end, other)
    split = _furthest(codes, n_points, first, 1, shared)
    _write_links(tree, codes, end, first, last, leaves + split if split == first else split)
    cell = advance(tree.cells, end * _FIELDS)
    for axis in range(3):
        run = advance(totals, min(axis, n_axes - 1) * n_points)
        mean = np.float32(run[last + 1] - run[first]) * unit / np.float32(last + 1 - first)
        cell[axis] = mean if axis < n_axes else ZERO
    # Points with one code count as one mass, however many they are.
    cell[3] = finest * np.float32(2 << (63 - shared) // n_axes) if shared < 64 else ZERO


@device_function
def _shared(codes: Array, n_points: int, a: int, b: int) -> int:
    """The leading bits that two positions' codes share. The positions themselves break ties."""
    if b < 0 or b >= n_points:
        return -1
    difference = codes[a] ^ codes[b]
    return leading_zeros(difference) if difference else 64 + leading_zeros(a ^ b)


@device_function
def _furthest(codes: Array, n_points: int, start: int, direction: int, bits: int) -> int:
    """The last position from `start` on that shares more than `bits` with it."""
    step, length = 1, 0
    while _shared(codes, n_points, start, start + step * direction) > bits:
        length, step = step, step * 2
    step >>= 2
    while step:
        if _shared(codes, n_points, start, start + (length + step) * direction) > bits:
            length += step
        step >>= 1
    return start + length * direction


@device_function
def _write_links(tree: Tree, codes: Array, node: int, first: int, last: int, child: int) -> None:
    links, after, n_points = advance(tree.links, node * _FIELDS), last + 1, tree.n_points
    links[0], links[1], links[2] = first, after - first, child
    if after == n_points:
        links[3] = _END
    elif _shared(codes, n_points, after, after + 1) > _shared(codes, n_points, after, last):
        links[3] = after
    else:
        links[3] = n_points - 1 + after


@kernel
def _walk(
    team: Team,
    index: int,
    space: Space,
    tree: Tree,
    squared_angle: Scalar,
    targets: Array,
    n_targets: int,
    in_tree: bool,
    packet_size: int,
    out: Repulsion,
) -> None:
    """One lane owns a packet of targets. It opens a cell if any of them is too near."""
    start = index * packet_size
    size = 1 if packet_size == 1 else min(packet_size, n_targets - start)
    memory, positions = private_array(_PACKET_VALUES, np.float32), private_array(_PACKET, np.int32)
    packet = _start_packet(space, advance(targets, start * space.n_axes), size, positions, memory)
    for i in range(size):
        positions[i] = start + i if in_tree else -1
    node: Scalar = 0
    while node != _END:
        cell, links = advance(tree.cells, node * _FIELDS), advance(tree.links, node * _FIELDS)
        first, count, node = links[0], links[1], np.int64(links[3])
        x, y, z, width = cell[0], cell[1], cell[2], cell[3]
        if not _any_nearer(space, packet, x, y, z, width * width, squared_angle):
            _add_mass(space, packet, x, y, z, first, count)
        elif count > _BUCKET:
            node = np.int64(links[2])
        else:
            for position in range(first, first + count):
                x, y, z = coordinates(tree.points, position, space.n_axes)
                _add_mass(space, packet, x, y, z, position, 1)
    for i in range(size):
        row = np.int64(tree.order[start + i]) if in_tree else start + i
        out.similarities[row] = packet.similarities[i]
        out.forces[row * space.n_axes] = packet.force_x[i]
        if space.n_axes > 1:
            out.forces[row * space.n_axes + 1] = packet.force_y[i]
        if space.n_axes > 2:
            out.forces[row * space.n_axes + 2] = packet.force_z[i]


@device_function
def _start_packet(
    space: Space, targets: Array, size: int, positions: Array, memory: Array
) -> _Packet:
    x, y, z = memory, advance(memory, _PACKET), advance(memory, 2 * _PACKET)
    sums = advance(memory, 3 * _PACKET)
    rest = advance(sums, _PACKET), advance(sums, 2 * _PACKET), advance(sums, 3 * _PACKET)
    packet = _Packet(size, positions, x, y, z, sums, rest[0], rest[1], rest[2])
    for i in range(size):
        x[i], y[i], z[i] = coordinates(targets, i, space.n_axes)
        packet.force_x[i] = packet.force_y[i] = packet.force_z[i] = packet.similarities[i] = ZERO
    return packet


@device_function
def _offset(
    space: Space, packet: _Packet, i: int, x: Scalar, y: Scalar, z: Scalar
) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """From a place to a target: the gap on each axis, and the squared distance."""
    dx = packet.x[i] - x
    dy = packet.y[i] - y if space.n_axes > 1 else ZERO
    dz = packet.z[i] - z if space.n_axes > 2 else ZERO
    return dx, dy, dz, dx * dx + dy * dy + dz * dz


@device_function
def _any_nearer(
    space: Space, packet: _Packet, x: Scalar, y: Scalar, z: Scalar, limit: Scalar, factor: Scalar
) -> bool:
    """Whether `factor` times a target's squared distance to the place is under `limit`."""
    found = False
    for i in range(packet.size):
        found |= factor * _offset(space, packet, i, x, y, z)[3] < limit
    return found


@device_function
def _add_mass(
    space: Space, packet: _Packet, x: Scalar, y: Scalar, z: Scalar, first: int, count: int
) -> None:
    """Add `count` points from the position `first`, all at one place. None repels itself."""
    whole = np.float32(count)
    for i in range(packet.size):
        dx, dy, dz, squared = _offset(space, packet, i, x, y, z)
        similarity, falloff = space.pair_terms(squared)
        is_inside = np.uint32(packet.positions[i] - first) < np.uint32(count)
        similarity *= whole - ONE if is_inside else whole
        packet.similarities[i] += similarity
        packet.force_x[i] += similarity * falloff * dx
        if space.n_axes > 1:
            packet.force_y[i] += similarity * falloff * dy
        if space.n_axes > 2:
            packet.force_z[i] += similarity * falloff * dz
