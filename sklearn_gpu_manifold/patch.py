"""Puts this package's estimators in place of scikit-learn's, for code that imports those."""

from __future__ import annotations

import importlib

_HOMES = {"KMeans": "sklearn.cluster", "HDBSCAN": "sklearn.cluster", "TSNE": "sklearn.manifold"}
_originals: dict[str, type] = {}


def patch_sklearn() -> None:
    """Make `sklearn.cluster.KMeans`, `sklearn.cluster.HDBSCAN` and `sklearn.manifold.TSNE` ours.

    A name that was imported from scikit-learn earlier keeps its class, so call this first.

    Examples
    --------
    >>> import sklearn_gpu_manifold
    >>> sklearn_gpu_manifold.patch_sklearn()
    >>> from sklearn.cluster import KMeans
    >>> KMeans is sklearn_gpu_manifold.KMeans
    True
    >>> sklearn_gpu_manifold.unpatch_sklearn()
    """
    package = importlib.import_module(__package__)
    for name, home in _HOMES.items():
        module = importlib.import_module(home)
        _originals.setdefault(name, getattr(module, name))
        setattr(module, name, getattr(package, name))


def unpatch_sklearn() -> None:
    """Undo :func:`patch_sklearn`. Estimators that were made meanwhile go on working."""
    while _originals:
        name, original = _originals.popitem()
        setattr(importlib.import_module(_HOMES[name]), name, original)
