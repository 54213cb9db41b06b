"""The product of a CSR matrix with a vector or with a block of columns."""

from __future__ import annotations

from typing import NamedTuple

from ..backend import (
    Array,
    Device,
    Scalar,
    Team,
    advance,
    as_element,
    device_function,
    kernel,
    team_lane,
    team_share,
    team_sum,
)
from ..matrices import Csr
from .segments import ROW_LANES, sum_terms

QUAD = 4
"""The columns of a block that one pass over a row serves, each from its own register."""


class _Weighted(NamedTuple):
    matrix: Csr
    vector: Array

    @device_function
    def segment_term(self, entry: int) -> Scalar:
        return self.matrix.data[entry] * self.vector[self.matrix.indices[entry]]


def padded_to_quads(n_columns: int) -> int:
    """The least width from `n_columns` on that is a whole number of quads."""
    return -(-n_columns // QUAD) * QUAD


def product(device: Device, matrix: Csr, operand: Array) -> Array:
    """`matrix @ operand`, for a vector or a two-dimensional block of the matrix's type."""
    if operand.shape[0] != matrix.n_columns:
        raise ValueError(f"The operand has {operand.shape[0]} rows, not {matrix.n_columns}.")
    if operand.ndim == 1:
        return sum_terms(device, matrix.indptr, _Weighted(matrix, operand), operand.dtype)
    n_columns = operand.shape[1]
    width = padded_to_quads(n_columns)
    if width != n_columns:
        padded = device.zeros((matrix.n_columns, width), operand.dtype)
        padded[:, :n_columns] = operand
        return product(device, matrix, padded)[:, :n_columns].copy()
    result = device.empty((matrix.n_rows, width), operand.dtype)
    device.for_each_team(
        _multiply_row, matrix.n_rows, matrix, operand, width, result, width=ROW_LANES
    )
    return result


@device_function
def row_times_quad(
    team: Team, matrix: Csr, row: int, quad: Array, width: int
) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """A row's products with the four columns from `quad` on, of a block `width` wide."""
    a = b = c = d = as_element(quad, 0)
    for entry in team_share(team, matrix.indptr[row], matrix.indptr[row + 1]):
        weight, values = matrix.data[entry], advance(quad, matrix.indices[entry] * width)
        a += weight * values[0]
        b += weight * values[1]
        c += weight * values[2]
        d += weight * values[3]
    return team_sum(team, a), team_sum(team, b), team_sum(team, c), team_sum(team, d)


@kernel
def _multiply_row(team: Team, row: int, matrix: Csr, block: Array, width: int, out: Array) -> None:
    """A team owns a row of the result."""
    for first in range(0, width, QUAD):
        totals = row_times_quad(team, matrix, row, advance(block, first), width)
        if team_lane(team) == 0:
            own = advance(out, row * width + first)
            own[0], own[1], own[2], own[3] = totals
