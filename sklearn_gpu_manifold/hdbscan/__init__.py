"""HDBSCAN: density-based clusters from the exact tree of mutual reachability."""

from .estimator import HDBSCAN
from .functions import all_points_membership_vectors, approximate_predict, membership_vector

__all__ = ["HDBSCAN", "all_points_membership_vectors", "approximate_predict", "membership_vector"]
