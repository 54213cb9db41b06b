"""Nearest-neighbour search, exact and approximate, for every metric and for sparse rows."""

from .heap import Neighbors
from .index import Index
from .search import (
    METRIC_CONSTRAINT,
    NEIGHBOR_BYTES,
    SEARCH_CONSTRAINT,
    NeighborSearch,
    search_bytes,
)
from .transformer import KNeighborsTransformer

__all__ = [
    "METRIC_CONSTRAINT",
    "NEIGHBOR_BYTES",
    "SEARCH_CONSTRAINT",
    "Index",
    "KNeighborsTransformer",
    "NeighborSearch",
    "Neighbors",
    "search_bytes",
]
