"""UMAP, t-SNE, k-means and HDBSCAN as scikit-learn estimators, on CPUs and GPUs."""

from .backend import DeviceUnavailableError, available_devices

__version__ = "0.1.0"

__all__ = ["DeviceUnavailableError", "available_devices"]
