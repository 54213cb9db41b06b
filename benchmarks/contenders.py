"""The calls that are timed. Each takes a row and a host array, and returns host arrays.

Neighbour searches give indices, k-means gives centres and labels, HDBSCAN gives labels.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import sklearn_gpu_manifold as ours

from .rows import N_NEIGHBORS, Row

KMEANS_ITERATIONS, UMAP_EPOCHS, TSNE_ITERATIONS = 50, 200, 1000
MIN_CLUSTER_SIZE, MIN_SAMPLES = 50, 10


class Contender(NamedTuple):
    name: str  # a peer's is that of its distribution
    call: Callable[[Row, Any], Any]
    may_compile: bool = False  # whether the first call at a new size can still compile


def _dense_start(row, X):
    start = X[: row.n_clusters]
    return start.toarray() if sparse.issparse(start) else start


def _lloyd(module, row, X, **options):
    model = module.KMeans(
        row.n_clusters,
        init=_dense_start(row, X),
        n_init=1,
        max_iter=KMEANS_ITERATIONS,
        tol=0,
        **options,
    ).fit(X)
    return model.cluster_centers_, model.labels_


def own_call(device: str, row: Row, X):
    """This package's call for a row."""
    if row.task in ("neighbors", "approximate"):
        search = "exact" if row.task == "neighbors" else "approximate"
        model = ours.KNeighborsTransformer(n_neighbors=N_NEIGHBORS, search=search, device=device)
        return model.fit(X).kneighbors(X)[1]
    if row.task == "kmeans":
        return _lloyd(ours, row, X, device=device)
    if row.task == "umap":
        return ours.UMAP(n_epochs=UMAP_EPOCHS, random_state=0, device=device).fit_transform(X)
    if row.task == "tsne":
        return ours.TSNE(max_iter=TSNE_ITERATIONS, random_state=0, device=device).fit_transform(X)
    model = ours.HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, min_samples=MIN_SAMPLES, device=device)
    return model.fit_predict(X)


def _brute_force(module, row, X):
    model = module.NearestNeighbors(n_neighbors=N_NEIGHBORS, algorithm="brute")
    return model.fit(X).kneighbors(X)[1]


def _faiss_flat(faiss, row, X):
    return faiss.knn(X, X, N_NEIGHBORS)[1]


def _descent(pynndescent, row, X):
    return pynndescent.NNDescent(X, n_neighbors=N_NEIGHBORS).neighbor_graph[0]


def _faiss_kmeans(faiss, row, X):
    model = faiss.Kmeans(
        X.shape[1], row.n_clusters, niter=KMEANS_ITERATIONS, max_points_per_centroid=len(X)
    )
    model.train(X, init_centroids=_dense_start(row, X))
    return model.centroids, model.assign(X)[1]


def _umap_learn(umap, row, X):
    """Its fastest settings, and no seed, which would keep it to one thread."""
    model = umap.UMAP(n_epochs=UMAP_EPOCHS, optimizer="adam", compatibility_layout=False)
    return model.fit_transform(X)


def _intelex_tsne(module, row, X):
    return module.TSNE(max_iter=TSNE_ITERATIONS, random_state=0).fit_transform(X)


def _open_tsne(module, row, X):
    """`n_iter` leaves out the 250 iterations of early exaggeration."""
    return np.asarray(module.TSNE(n_iter=TSNE_ITERATIONS - 250, n_jobs=-1, random_state=0).fit(X))


def _fast_hdbscan(module, row, X):
    """Its `min_samples` does not count the row itself."""
    model = module.HDBSCAN(min_cluster_size=MIN_CLUSTER_SIZE, min_samples=MIN_SAMPLES - 1)
    return model.fit_predict(X)


def _on_gpu(X):
    return importlib.import_module("torch").from_numpy(X).cuda()


def _flash_knn(flashlib, row, X):
    rows = _on_gpu(X)
    return [part.cpu().numpy() for part in flashlib.flash_knn(rows, rows, N_NEIGHBORS)][1]


def _flash_kmeans(flashlib, row, X):
    rows = _on_gpu(X)
    start = rows[None, : row.n_clusters].clone()
    labels, centers, _ = flashlib.flash_kmeans(
        rows, row.n_clusters, max_iters=KMEANS_ITERATIONS, tol=0.0, init_centroids=start
    )
    return centers.cpu().numpy(), labels.cpu().numpy()


def _flash_umap(flashlib, row, X):
    return flashlib.flash_umap(_on_gpu(X), n_epochs=UMAP_EPOCHS).cpu().numpy()


def _flash_hdbscan(flashlib, row, X):
    return flashlib.flash_hdbscan(_on_gpu(X), MIN_CLUSTER_SIZE, MIN_SAMPLES)


def _gpu_tsne(module, row, X):
    model = module.TSNE(n_iter=TSNE_ITERATIONS, random_state=0, device="cuda")
    return np.asarray(model.fit_transform(X))


# By task: the distribution, the module that its call is given, and the call.
CPU_PEERS = {
    "neighbors": [
        ("scikit-learn", "sklearn.neighbors", _brute_force),
        ("scikit-learn-intelex", "sklearnex.neighbors", _brute_force),
        ("faiss-cpu", "faiss", _faiss_flat),
    ],
    "approximate": [("pynndescent", "pynndescent", _descent)],
    "kmeans": [
        ("scikit-learn", "sklearn.cluster", _lloyd),
        ("scikit-learn-intelex", "sklearnex.cluster", _lloyd),
        ("faiss-cpu", "faiss", _faiss_kmeans),
    ],
    "umap": [("umap-learn", "umap", _umap_learn)],
    "tsne": [
        ("scikit-learn-intelex", "sklearnex.manifold", _intelex_tsne),
        ("openTSNE", "openTSNE", _open_tsne),
    ],
    "hdbscan": [("fast_hdbscan", "fast_hdbscan", _fast_hdbscan)],
}
GPU_PEERS = {
    "neighbors": [("flashlib", "flashlib", _flash_knn)],
    "kmeans": [("flashlib", "flashlib", _flash_kmeans)],
    "umap": [("flashlib", "flashlib", _flash_umap)],
    "tsne": [("gpu-tsne", "g_tsne", _gpu_tsne)],
    "hdbscan": [("flashlib", "flashlib", _flash_hdbscan)],
}
EXACT_HDBSCAN = "fast_hdbscan"


def peers(row: Row, X, device: str, names: list[str] | None) -> list[Contender]:
    """The peers that import here, among `names` if it is given. A SYCL device's is `cpu`."""
    if device != "cpu" and not device.startswith("cuda"):
        is_wanted = names is None or "cpu" in names
        return [Contender("cpu", functools.partial(own_call, "cpu"), True)] if is_wanted else []
    found = []
    for name, module, call in (CPU_PEERS if device == "cpu" else GPU_PEERS).get(row.task, []):
        if (names is not None and name not in names) or (module == "faiss" and sparse.issparse(X)):
            continue
        try:
            bound = functools.partial(call, importlib.import_module(module))
            found.append(Contender(name, bound, may_compile=device != "cpu"))
        except ImportError as error:
            print(f"  {name}: left out ({error})")
    return found
