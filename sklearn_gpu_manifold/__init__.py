"""UMAP, t-SNE, k-means and HDBSCAN as scikit-learn estimators, on CPUs and GPUs."""

from . import scores
from .backend import DeviceUnavailableError, available_devices, memory_budget
from .hdbscan import HDBSCAN
from .kmeans import KMeans
from .neighbors import KNeighborsTransformer
from .patch import patch_sklearn, unpatch_sklearn
from .tsne import TSNE
from .umap import UMAP

__version__ = "0.4.0"

__all__ = [
    "HDBSCAN",
    "TSNE",
    "UMAP",
    "DeviceUnavailableError",
    "KMeans",
    "KNeighborsTransformer",
    "available_devices",
    "memory_budget",
    "patch_sklearn",
    "scores",
    "unpatch_sklearn",
]

# A pickle names its class by module. The public one stays, however the files below it move.
for _estimator in (HDBSCAN, TSNE, UMAP, KMeans, KNeighborsTransformer):
    _estimator.__module__ = __name__
