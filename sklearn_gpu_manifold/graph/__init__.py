"""Kernels over compressed sparse rows: symmetrisation, components, reductions and products."""

from .components import Components, connected_components
from .events import event_matvec, event_product
from .products import product
from .segments import segment_max, segment_min, segment_sum
from .structure import from_neighbors, sort_rows, transposed
from .symmetry import FuzzyUnion, ScaledSum, symmetrize

__all__ = [
    "Components",
    "FuzzyUnion",
    "ScaledSum",
    "connected_components",
    "event_matvec",
    "event_product",
    "from_neighbors",
    "product",
    "segment_max",
    "segment_min",
    "segment_sum",
    "sort_rows",
    "symmetrize",
    "transposed",
]
