"""Makes a directed graph undirected, by a rule that joins each weight with its mirror image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import Array, Device, Scalar, Team, as_element, device_function, kernel
from ..matrices import Csr
from .bisection import first_not_below
from .structure import sort_rows, transposed

# On a GPU, rows are merged in pieces of about this many entries, so that neighbouring lanes share
# cache lines. Shorter pieces spend their time on finding their ends.
_PIECE_ENTRIES, _MOST_PIECES = 8, 32
_PAST_THE_END = np.int32(2**31 - 1)


class FuzzyUnion(NamedTuple):
    """UMAP's rule: `mix_ratio` of the union `a + b - ab`, and the rest of the intersection `ab`."""

    mix_ratio: float = 1.0

    @device_function
    def join_weights(self, larger: Scalar, smaller: Scalar) -> Scalar:
        """The weight of the undirected edge."""
        both = larger * smaller
        weight = self.mix_ratio * (larger + (smaller - both)) + (both - self.mix_ratio * both)
        return min(weight, np.float32(1)) if larger <= 1 else weight  # rounding can pass 1


class ScaledSum(NamedTuple):
    """t-SNE's rule: `scale * (a + b)`."""

    scale: float = 1.0

    @device_function
    def join_weights(self, larger: Scalar, smaller: Scalar) -> Scalar:
        """The weight of the undirected edge."""
        return self.scale * (larger + smaller)


Rule = FuzzyUnion | ScaledSum


def symmetrize(device: Device, graph: Csr, rule: Rule, longest_row: int | None = None) -> Csr:
    """Join a square matrix with its transpose. An absent entry counts as zero.

    The rows of `graph` may be in any order, but may not repeat a column. The result has sorted
    rows and no stored zeros, and is symmetric to the bit. `longest_row` goes to `sort_rows`.
    """
    size, dtype = graph.n_rows, graph.data.dtype
    rule = type(rule)(dtype.type(rule[0]))
    halves = sort_rows(device, graph, longest_row), transposed(device, graph)
    n_pieces = 1
    if device.is_wide:
        n_pieces += min(2 * graph.indices.size // (_PIECE_ENTRIES * max(size, 1)), _MOST_PIECES - 1)
    counts = device.empty(size * n_pieces, np.int32)

    def merge(write: bool, result: Csr) -> None:
        arguments = *halves, rule, n_pieces, counts, write, result
        device.for_each_team(_merge_piece, counts.size, *arguments, width=1)

    merge(False, graph)
    starts = device.offsets(counts)
    n_stored = int(starts[counts.size])
    result = Csr(
        starts, device.empty(n_stored, np.int32), device.empty(n_stored, dtype), size, size
    )
    merge(True, result)
    return result._replace(indptr=starts[::n_pieces].copy())


@device_function
def _first_from(matrix: Csr, row: int, column: Scalar) -> int:
    """The place of a sorted row's first entry from `column` on."""
    return first_not_below(matrix.indices, matrix.indptr[row], matrix.indptr[row + 1], column)


@device_function
def _cut(out: Csr, into: Csr, row: int, piece: int, n_pieces: int) -> tuple[Scalar, Scalar]:
    """Where a piece starts in both halves of a row. The longer half is cut evenly."""
    out_start, into_start = out.indptr[row], into.indptr[row]
    n_out, n_into = out.indptr[row + 1] - out_start, into.indptr[row + 1] - into_start
    if piece == 0 or n_out + n_into == 0:
        return out_start, into_start
    if piece == n_pieces:
        return out_start + n_out, into_start + n_into
    if n_out > n_into:
        at = out_start + n_out * piece // n_pieces
        return at, _first_from(into, row, out.indices[at])
    at = into_start + n_into * piece // n_pieces
    return _first_from(out, row, into.indices[at]), at


@kernel
def _merge_piece(
    team: Team,
    task: int,
    out: Csr,
    into: Csr,
    rule: Rule,
    n_pieces: int,
    counts: Array,
    write: bool,
    result: Csr,
) -> None:
    """One lane merges a piece of a row's outgoing and incoming edges, and counts the sums.

    With `write` it also stores them, from where `result.indptr` says that the piece starts.
    """
    row, piece = task // n_pieces, task % n_pieces
    i, j = _cut(out, into, row, piece, n_pieces)
    out_stop, into_stop = _cut(out, into, row, piece + 1, n_pieces)
    start, count = result.indptr[task] if write else 0, 0
    zero = as_element(out.data, 0)
    while i < out_stop or j < into_stop:
        # Both sides are read whichever comes first, so that the loop has no branch to mispredict.
        at_out, at_into = max(min(i, out_stop - 1), 0), max(min(j, into_stop - 1), 0)
        left, right = out.indices[at_out], into.indices[at_into]
        a, b = out.data[at_out], into.data[at_into]
        left = left if i < out_stop else _PAST_THE_END
        right = right if j < into_stop else _PAST_THE_END
        a = a if left <= right else zero
        b = b if right <= left else zero
        i += np.int64(left <= right)
        j += np.int64(right <= left)
        weight = rule.join_weights(max(a, b), min(a, b))
        if weight != zero:
            if write:
                result.indices[start + count] = min(left, right)
                result.data[start + count] = weight
            count += 1
    counts[task] = count
