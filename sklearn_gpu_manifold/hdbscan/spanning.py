"""From a checked input to its spanning tree, by the route that the metric and the input need."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ..backend import Device
from ..matrices import DeviceMatrix
from ..neighbors import NeighborSearch
from .boruvka import tree_of_index
from .linkage import SpanningTree
from .precomputed import tree_of_distance_graph


def check_algorithm(algorithm: str, metric: Any, is_sparse: bool) -> None:
    """Refuse what scikit-learn refuses, so that code that runs here also runs there."""
    if algorithm in ("kd_tree", "ball_tree"):
        from sklearn.neighbors import BallTree, KDTree  # slow to import, and seldom needed

        tree = KDTree if algorithm == "kd_tree" else BallTree
        if metric not in tree.valid_metrics:
            raise ValueError(
                f"{metric} is not a valid metric for a {tree.__name__}-based algorithm. Please "
                "select a different metric. Or use algorithm='auto'."
            )
        if is_sparse:
            raise ValueError("Sparse data matrices only support algorithm `brute`. Or use 'auto'.")


def spanning_tree(device: Device, data: DeviceMatrix, settings: dict[str, Any]) -> SpanningTree:
    """The minimum spanning tree of mutual reachability between finite rows."""
    n_rows, min_samples, metric = data.shape[0], settings["min_samples"], settings["metric"]
    if n_rows < 2:
        raise ValueError(f"n_samples={n_rows} while HDBSCAN needs two or more finite samples.")
    if min_samples > n_rows:
        raise ValueError(
            f"min_samples ({min_samples}) must be at most the number of samples in X ({n_rows})."
        )
    search = NeighborSearch(device, data, metric, settings["metric_params"])
    if metric == "precomputed" and data.is_sparse:
        max_distance = settings["metric_params"].get("max_distance", 0.0)
        return tree_of_distance_graph(device, data, min_samples, settings["alpha"], max_distance)
    tree = tree_of_index(search.index, data, min_samples, settings["alpha"])
    if np.isinf(tree.weights[-1]):
        warnings.warn(
            "The minimum spanning tree contains edge weights with value infinity: some rows have "
            "too few finite distances to be joined to the rest.",
            stacklevel=3,
        )
    return tree
