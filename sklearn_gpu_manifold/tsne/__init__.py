"""t-SNE: affinities, one optimiser, and three ways to get the repulsion."""
