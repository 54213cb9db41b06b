"""Uniform manifold approximation and projection."""

from .estimator import UMAP
from .graph_layout import embed_graph

__all__ = ["UMAP", "embed_graph"]
