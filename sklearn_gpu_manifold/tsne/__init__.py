"""t-SNE: affinities, one optimiser, and three ways to get the repulsion."""

from .estimator import TSNE

__all__ = ["TSNE"]
