"""Makes a directed graph undirected, by a rule that joins each weight with its mirror image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backend import Array, Device, Scalar, Team, as_element, device_function, kernel
from ..matrices import Csr
from .structure import sort_rows, transposed

_PAST_THE_END = np.int32(2**31 - 1)


class FuzzyUnion(NamedTuple):
    """UMAP's rule: `mix_ratio` of the union `a + b - ab`, and the rest of the intersection `ab`."""

    mix_ratio: float = 1.0

    @device_function
    def join_weights(self, larger: Scalar, smaller: Scalar) -> Scalar:
        """The weight of the undirected edge."""
        both = larger * smaller
        return self.mix_ratio * (larger + (smaller - both)) + (both - self.mix_ratio * both)


class ScaledSum(NamedTuple):
    """t-SNE's rule: `scale * (a + b)`."""

    scale: float = 1.0

    @device_function
    def join_weights(self, larger: Scalar, smaller: Scalar) -> Scalar:
        """The weight of the undirected edge."""
        return self.scale * (larger + smaller)


Rule = FuzzyUnion | ScaledSum


def symmetrize(device: Device, graph: Csr, rule: Rule) -> Csr:
    """Join a square matrix with its transpose. An absent entry counts as zero.

    The rows of `graph` may be in any order, but may not repeat a column. The result has sorted
    rows and no stored zeros, and is symmetric to the bit.
    """
    size, dtype = graph.n_rows, graph.data.dtype
    rule = type(rule)(dtype.type(rule[0]))
    halves = sort_rows(device, graph), transposed(device, graph)
    counts = device.empty(size, np.int32)
    device.for_each_team(_merge_row, size, *halves, rule, counts, False, graph, width=1)
    indptr = device.offsets(counts)
    n_stored = int(indptr[size])
    entries = device.empty(n_stored, np.int32), device.empty(n_stored, dtype)
    result = Csr(indptr, *entries, size, size)
    device.for_each_team(_merge_row, size, *halves, rule, counts, True, result, width=1)
    return result


@kernel
def _merge_row(
    team: Team, row: int, out: Csr, into: Csr, rule: Rule, counts: Array, write: bool, result: Csr
) -> None:
    """One lane merges a row's outgoing and incoming edges. It counts them, and may write them."""
    i, out_stop = out.indptr[row], out.indptr[row + 1]
    j, into_stop = into.indptr[row], into.indptr[row + 1]
    start, count = result.indptr[row], 0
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
    counts[row] = count
