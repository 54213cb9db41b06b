"""Nearest-neighbour search, exact and approximate, for every metric and for sparse rows."""

from .footprint import GRAPH_EDGE_BYTES, NEIGHBOR_BYTES, fit_bytes
from .heap import Neighbors
from .index import Index
from .search import METRIC_CONSTRAINT, SEARCH_CONSTRAINT, NeighborSearch
from .transformer import KNeighborsTransformer

__all__ = [
    "GRAPH_EDGE_BYTES",
    "METRIC_CONSTRAINT",
    "NEIGHBOR_BYTES",
    "SEARCH_CONSTRAINT",
    "Index",
    "KNeighborsTransformer",
    "NeighborSearch",
    "Neighbors",
    "fit_bytes",
]
