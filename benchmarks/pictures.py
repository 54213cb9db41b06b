"""Draws each contender's embedding or clustering, side by side."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from scipy import sparse

from .rows import Row

_MOST_POINTS = 200_000


def save_picture(folder: Path, row: Row, X, y, results: dict) -> None:
    """Embeddings are coloured by true label. Clusters are shown on the first two features."""
    if row.task in ("neighbors", "approximate") or sparse.issparse(X):
        return
    from matplotlib.figure import Figure

    shown = slice(None, None, -(-len(X) // _MOST_POINTS))
    figure = Figure(figsize=(7 * len(results), 7), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        if row.task in ("umap", "tsne"):
            points, labels = result[shown], y[shown].astype(int)
        else:  # reversed, so that longitude runs across
            points, labels = X[shown, 1::-1], (result[1] if row.task == "kmeans" else result)[shown]
        style = {"s": np.clip(30_000 / len(points), 0.3, 8), "linewidths": 0}
        axes.scatter(*points[labels < 0].T, color="black", alpha=0.15, **style)
        axes.scatter(*points[labels >= 0].T, c=labels[labels >= 0] % 20, cmap="tab20", **style)
        axes.set(title=f"{row.name}: {name}")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{row.task}-{row.data}.png", dpi=110)
