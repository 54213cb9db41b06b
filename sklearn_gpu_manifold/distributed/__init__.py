"""The estimators over Dask arrays and DataFrames, on many machines or GPUs.

Dask is imported only by a call that is given a Dask collection, so a fitted model also loads and
predicts where it is not installed.
"""

from .kmeans import KMeans
from .neighbors import neighbor_graph
from .sample import FitOnSample

__all__ = ["FitOnSample", "KMeans", "neighbor_graph"]

# A pickle names its class by module. The public one stays, however the files below it move.
for _estimator in (FitOnSample, KMeans):
    _estimator.__module__ = __name__
