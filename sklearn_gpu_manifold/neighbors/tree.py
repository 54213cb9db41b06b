"""The index for few features: a balanced k-d tree with a box around each node.

The tree is implicit. Node 1 is the root, node i has the children 2i and 2i + 1, and the nodes of a
level share the positions evenly.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import (
    Array,
    Scalar,
    Static,
    Team,
    advance,
    as_element,
    device_function,
    kernel,
    leading_zeros,
    private_array,
)
from ..distance.rows import DenseRows
from ..distance.space import Space
from ..matrices import DeviceMatrix
from .index import Index

WIDTHS = (2, 4, 8)
"""Rows are padded with zeros to one of these, which is compiled in."""

_LEAF_ROWS = 24  # at most; larger leaves mean fewer boxes and more distances
_SPLIT_SAMPLE = 32
_MOST_LEVELS = 32
_BOX_MARGIN = 1 - 2.0**-20  # a box's distance may round differently from that of a row in it


class Tree(NamedTuple):
    rows: DenseRows
    boxes: Array  # for each node, its lowest and then its highest corner
    n_rows: int
    first_leaf: int


class TreeQueries(NamedTuple):
    rows: DenseRows
    order: Array


class TreeIndex(Index[TreeQueries]):
    """For metrics that a box bounds, up to 8 features."""

    space: Space

    def __init__(self, space: Space, values: Array) -> None:
        self.device, self.conversion, self.dtype = space.device, space.conversion, space.dtype
        self.space = space
        n_rows = values.shape[0]
        n_levels = ((n_rows - 1) // _LEAF_ROWS).bit_length()
        self.fitted = self._padded(values, self._split_order(values, n_levels))
        rows = self.fitted.rows
        boxes = self.device.empty((2 << n_levels, 2, rows.n_features), self.dtype)
        self._tree = Tree(rows, boxes, n_rows, 1 << n_levels)
        for level in range(n_levels, -1, -1):
            self.device.for_each(_fit_box, 1 << level, self._tree, level)

    def place(self, data: DeviceMatrix) -> TreeQueries:
        values = self.space.dense(data)
        queries = self._padded(values, self.device.arange(values.shape[0]))
        leaves = self.device.empty(values.shape[0], np.int32)
        self.device.for_each(_find_leaf, leaves.size, self._tree, queries.rows, leaves)
        return self._padded(values, self.device.argsort(leaves))

    def _scan(self, consumer: Any, positions: Array, queries: TreeQueries) -> None:
        arguments = (positions, self._tree, queries.rows, consumer)
        self.device.for_each_team(_walk, positions.size, *arguments, width=1)

    def _split_order(self, values: Array, n_levels: int) -> Array:
        """Sort each node's rows along its widest feature, level by level."""
        device, (n_rows, n_features) = self.device, values.shape
        order, keys = device.arange(n_rows), device.empty(n_rows, np.int32)
        features = device.empty(1 << n_levels, np.int32)
        ranges = device.empty((1 << n_levels, 2), self.dtype)
        for level in range(n_levels):
            state = (values, n_features, order, n_rows, level, features, ranges)
            device.for_each(_choose_split, 1 << level, *state)
            device.for_each(_split_key, n_rows, *state, keys)
            order = order[device.argsort(keys, reach=n_rows >> level)]
        return order

    def _padded(self, values: Array, order: Array) -> TreeQueries:
        n_features = values.shape[1]
        width = next(width for width in WIDTHS if width >= n_features)
        padded = self.device.zeros((order.size, width), self.dtype)
        padded[:, :n_features] = values[order]
        return TreeQueries(DenseRows(padded, Static(width), self.space.measure), order)


@device_function
def _span(node: int, n_rows: int) -> tuple[int, int]:
    """The positions under a node."""
    level = 63 - leading_zeros(node)
    number = node - (1 << level)
    return (number * n_rows) >> level, ((number + 1) * n_rows) >> level


@kernel
def _choose_split(
    number: int,
    values: Array,
    n_features: int,
    order: Array,
    n_rows: int,
    level: int,
    features: Array,
    ranges: Array,
) -> None:
    """An item owns a node of the level. It writes the feature over which a sample spreads most."""
    start, stop = _span((1 << level) + number, n_rows)
    n_samples = min(stop - start, _SPLIT_SAMPLE)
    stride = (stop - start) // n_samples
    widest = as_element(values, -1)
    for feature in range(n_features):
        low = high = values[order[start] * n_features + feature]
        for sample in range(1, n_samples):
            value = values[order[start + sample * stride] * n_features + feature]
            low, high = min(low, value), max(high, value)
        if high - low > widest:
            widest = high - low
            features[number], ranges[2 * number], ranges[2 * number + 1] = feature, low, widest


@kernel
def _split_key(
    position: int,
    values: Array,
    n_features: int,
    order: Array,
    n_rows: int,
    level: int,
    features: Array,
    ranges: Array,
    keys: Array,
) -> None:
    """An item writes one position's key: its node, then its place along the node's feature."""
    number = (((position + 1) << level) - 1) // n_rows
    offset = values[order[position] * n_features + features[number]] - ranges[2 * number]
    width = ranges[2 * number + 1]
    share = np.float32(offset / width if width > 0 else offset)
    share = min(max(share, np.float32(-1)), np.float32(2)) + np.float32(1)
    keys[position] = (number << (31 - level)) + (np.int64(share * np.float32(2.0**29)) >> level)


@kernel
def _fit_box(number: int, tree: Tree, level: int) -> None:
    """An item writes one node's box, around its rows or its children's four corners."""
    node, width = (1 << level) + number, tree.rows.n_features
    points, start, stop = tree.boxes, 4 * node, 4 * node + 4
    if node >= tree.first_leaf:
        points = tree.rows.values
        start, stop = _span(node, tree.n_rows)
    for feature in range(width):
        low = high = points[start * width + feature]
        for point in range(start + 1, stop):
            value = points[point * width + feature]
            low, high = min(low, value), max(high, value)
        tree.boxes[2 * node * width + feature] = low
        tree.boxes[(2 * node + 1) * width + feature] = high


@device_function
def _box_distance(tree: Tree, node: int, point: Array) -> Scalar:
    width, measure = tree.rows.n_features, tree.rows.measure
    box = advance(tree.boxes, 2 * node * width)
    total = extra = as_element(point, 0)
    for feature in range(width):
        value, low, high = point[feature], box[feature], box[width + feature]
        inside = low if value < low else value
        total, extra = measure.fold(total, extra, value, high if inside > high else inside)
    return measure.finish_fold(total, extra, width) * np.float32(_BOX_MARGIN)


@kernel
def _find_leaf(row: int, tree: Tree, queries: DenseRows, leaves: Array) -> None:
    """An item follows the nearer child down to a leaf, so that near queries can be put together."""
    point = advance(queries.values, row * queries.n_features)
    node = 1
    while node < tree.first_leaf:
        node *= 2
        node += _box_distance(tree, node + 1, point) < _box_distance(tree, node, point)
    leaves[row] = node


@device_function
def _offer_leaf(
    tree: Tree, start: int, stop: int, queries: DenseRows, row: int, consumer: Any
) -> None:
    limit = consumer.limit(row)
    for column in range(start, stop):
        distance = queries.reduced_distance(row, tree.rows, column)
        if distance < limit and consumer.wants(row, column, column + 1):
            consumer.offer(row, column, distance)
            limit = consumer.limit(row)


@kernel
def _walk(
    _: Team, number: int, positions: Array, tree: Tree, queries: DenseRows, consumer: Any
) -> None:
    """An item owns one query. It goes down the nearer child first, and stacks the other."""
    row = positions[number]
    point = advance(queries.values, row * queries.n_features)
    stacked = private_array(_MOST_LEVELS, np.int32)
    bounds = private_array(_MOST_LEVELS, np.float32)
    stacked[0], bounds[0], height = 1, np.float32(0), 1
    while height > 0:
        height -= 1
        node: Scalar = np.int64(stacked[height])
        bound, limit = bounds[height], consumer.limit(row)
        while bound < limit:
            start, stop = _span(node, tree.n_rows)
            if not consumer.wants(row, start, stop):
                break
            if node >= tree.first_leaf:
                _offer_leaf(tree, start, stop, queries, row, consumer)
                break
            left = np.float32(_box_distance(tree, 2 * node, point))
            right = np.float32(_box_distance(tree, 2 * node + 1, point))
            node = 2 * node + (right < left)
            bound, stacked[height], bounds[height] = min(left, right), node ^ 1, max(left, right)
            height += bounds[height] < limit
