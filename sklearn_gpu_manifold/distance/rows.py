"""Dense and sparse rows, as kernels see them: something that gives a reduced distance."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Scalar, advance, as_element, device_function, fold_pairs
from ..matrices import Csr

_PAST_EVERY_COLUMN = 2**31 - 1


class DenseRows(NamedTuple):
    """Rows that lie one after another."""

    values: Array
    n_features: int
    measure: Any

    @device_function
    def reduced_distance(self, row: int, other: DenseRows, column: int) -> Scalar:
        left = advance(self.values, row * self.n_features)
        right = advance(other.values, column * self.n_features)
        total, extra = fold_pairs(self.measure, left, right, self.n_features)
        return self.measure.finish_fold(total, extra, self.n_features)


class SparseRows(NamedTuple):
    """CSR rows with sorted columns. Features that a row does not store equal its background.

    The background is zero except in centred rows, which only the squared Euclidean measure gets.
    It does not reach a column past `n_features`, which marks the rows that have no direction.
    """

    matrix: Csr
    background: Array
    n_features: int
    measure: Any

    @device_function
    def reduced_distance(self, row: int, other: SparseRows, column: int) -> Scalar:
        left, right = self.matrix, other.matrix
        i, i_stop = left.indptr[row], left.indptr[row + 1]
        j, j_stop = right.indptr[column], right.indptr[column + 1]
        zero = total = extra = as_element(left.data, 0)
        n_unstored = self.n_features
        while i < i_stop or j < j_stop:
            left_feature = left.indices[i] if i < i_stop else _PAST_EVERY_COLUMN
            right_feature = right.indices[j] if j < j_stop else _PAST_EVERY_COLUMN
            a = b = zero
            if min(left_feature, right_feature) < self.n_features:
                a, b = self.background[row], other.background[column]
                n_unstored -= 1
            if left_feature <= right_feature:
                a = left.data[i]
                i += 1
            if right_feature <= left_feature:
                b = right.data[j]
                j += 1
            total, extra = self.measure.fold(total, extra, a, b)
        gap = self.background[row] - other.background[column]
        total += np.float32(n_unstored) * (gap * gap)
        return self.measure.finish_fold(total, extra, self.n_features)


class OrderedRows(NamedTuple):
    """Other rows, read in a given order without being moved."""

    rows: Any
    order: Array

    @device_function
    def reduced_distance(self, row: int, other: OrderedRows, column: int) -> Scalar:
        return self.rows.reduced_distance(self.order[row], other.rows, other.order[column])
