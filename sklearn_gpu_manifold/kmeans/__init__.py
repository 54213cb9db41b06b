"""K-means: the estimator, and its stages as plain functions.

To cluster a device matrix: `samples = prepare(device, values, magnitude)`, then
`lloyd(samples, copy_rows(samples, some_rows), max_iter)`.
"""

from .assignment.routes import nearest_centers
from .centers import copy_rows, make_centers
from .estimator import KMeans
from .iterations.loop import Clustering, lloyd
from .samples import Samples, prepare

__all__ = [
    "Clustering",
    "KMeans",
    "Samples",
    "copy_rows",
    "lloyd",
    "make_centers",
    "nearest_centers",
    "prepare",
]
