"""Kernels over compressed sparse rows: symmetrisation, components, reductions and products."""

from .structure import from_neighbors, sort_rows, transposed
from .symmetry import FuzzyUnion, ScaledSum, symmetrize

__all__ = ["FuzzyUnion", "ScaledSum", "from_neighbors", "sort_rows", "symmetrize", "transposed"]
