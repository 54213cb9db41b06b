"""How this package and each peer make a call of the sweep."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .sweep_cases import Case
from .workloads import mixture

Call = Callable[[], Any]
Preparer = Callable[[Any, Case, Any, Any], Call]
"""From a library's module, a case, its rows and its new rows, to the call to time."""
Peer = tuple[str, str, Preparer]
"""A distribution, its module, and how it makes a call."""

_FLASHLIB_CALLS = {
    *("kmeans.fit", "kmeans.predict", "neighbors.fit_transform", "neighbors.kneighbors"),
    *("umap.fit", "hdbscan.fit"),
}
_SKLEARN_MODULES = {"tsne": "sklearn.manifold", "hdbscan": "sklearn.cluster"}
_MOST_VALUES_FOR_HOST = 50_000


def estimator_call(name: str, **options: Any) -> Preparer:
    """For a class with scikit-learn's interface."""

    def prepare(module: Any, case: Case, X: Any, new: Any) -> Call:
        model = getattr(module, name)(**case.parameters, **options)
        if case.method.startswith("fit"):
            return lambda: getattr(model, case.method)(X)
        model.fit(X)
        if case.method == "recluster":
            return lambda: _recluster(model, X)
        if case.method == "update":
            state = dict(vars(model))
            return lambda: (vars(model).update(state), model.update(new))
        rows = model.embedding_[: case.n_new] + 0.05 if "inverse" in case.method else new
        return lambda: getattr(model, case.method)(rows)

    return prepare


def _recluster(model: Any, X: Any) -> Any:
    """A peer has to fit again."""
    if hasattr(model, "recluster"):
        return model.recluster(min_cluster_size=100)
    return model.set_params(min_cluster_size=100, min_samples=19).fit(X)


def score_call(**options: Any) -> Preparer:
    """For the functions that score a result."""

    def prepare(module: Any, case: Case, X: Any, new: Any) -> Call:
        if case.method == "trustworthiness":
            return lambda: module.trustworthiness(X, X[:, :2], **options)
        labels = mixture(*X.shape, seed=7)[1]
        dbcv = getattr(module, "dbcv", None) or module.validity_index
        return lambda: dbcv(X, labels, **options)

    return prepare


def _hdbscan_prediction(module: Any, case: Case, X: Any, new: Any) -> Call:
    model = module.HDBSCAN(**case.parameters, prediction_data=True).fit(X)
    function = module.approximate_predict if case.method == "predict" else module.membership_vector
    return lambda: function(model, new)


def _open_tsne(module: Any, case: Case, X: Any, new: Any) -> Call:
    embedding = module.TSNE(n_jobs=-1, negative_gradient_method="bh").fit(X)
    return lambda: embedding.transform(new)


def _flashlib(flashlib: Any, case: Case, X: Any, new: Any) -> Call:
    """It takes float32 tensors on the GPU, so host rows go there and their result comes back."""
    torch, given = importlib.import_module("torch"), case.parameters
    n_clusters, size = given.get("n_clusters", 8), given.get("min_cluster_size", 5)

    def tensor(rows: Any) -> Any:
        return rows if case.is_on_device else torch.from_numpy(np.asarray(rows, np.float32)).cuda()

    def compute(rows: Any) -> list[Any]:
        match case.task, case.method:
            case "kmeans", "fit":
                return flashlib.flash_kmeans(rows, n_clusters, max_iters=300, tol=1e-4)[:2]
            case "kmeans", "predict":
                return [model.predict(rows)]
            case "neighbors", "kneighbors":
                return flashlib.flash_knn(rows, fitted, 5)
            case "neighbors", _:
                return flashlib.flash_knn(rows, rows, 6)
            case "umap", _:
                return [flashlib.flash_umap(rows, **given, n_epochs=200 + 300 * (len(X) <= 10000))]
        return [flashlib.flash_hdbscan(rows, size, size)]

    def call() -> list[Any]:
        results = compute(tensor(new if case.n_new else X))
        return results if case.is_on_device else [torch.as_tensor(r).cpu() for r in results]

    fitted = tensor(X)
    if (case.task, case.method) == ("kmeans", "predict"):
        model = importlib.import_module("flashlib.applications").KMeans(X.shape[1], n_clusters)
        model.fit(fitted)
    return call


def gpu_peers(case: Case) -> list[Peer]:
    """The GPU's libraries, and scikit-learn where there is none or it may be the quicker."""
    found: list[Peer] = []
    if case.task == "tsne" and case.parameters.keys() <= {"metric"}:
        found = [("gpu-tsne", "g_tsne", estimator_call("TSNE", device="cuda"))]
    has_call = f"{case.task}.{case.method}" in _FLASHLIB_CALLS and "n_init" not in case.parameters
    if case.is_plain and has_call:
        found = [("flashlib", "flashlib", _flashlib)]
    if case.is_on_device or (found and np.prod(case.shape) > _MOST_VALUES_FOR_HOST):
        return found
    if case.method == "fit" and case.task in _SKLEARN_MODULES:
        name = case.task.upper()
        return [*found, ("scikit-learn", _SKLEARN_MODULES[case.task], estimator_call(name))]
    return found + [peer for peer in cpu_peers(case) if peer[0] == "scikit-learn"]


def cpu_peers(case: Case) -> list[Peer]:
    """The libraries that can make this call on a CPU, but for those known to be far slower."""
    both = [("scikit-learn", "sklearn"), ("scikit-learn-intelex", "sklearnex")]
    match case.task, case.method:
        case "kmeans", _:
            return [(n, f"{m}.cluster", estimator_call("KMeans", random_state=0)) for n, m in both]
        case "neighbors", "kneighbors":
            return [(n, f"{m}.neighbors", estimator_call("NearestNeighbors")) for n, m in both]
        case "neighbors", _:
            call = estimator_call("KNeighborsTransformer", n_jobs=-1)
            return [("scikit-learn", "sklearn.neighbors", call)]
        case "umap", _:
            fastest = {"optimizer": "adam", "compatibility_layout": False}
            return [("umap-learn", "umap", estimator_call("UMAP", **fastest))]
        case "tsne", "transform":
            return [("openTSNE", "openTSNE", _open_tsne)]
        case "tsne", _:  # intelex hands what it lacks to scikit-learn
            return [("scikit-learn-intelex", "sklearnex.manifold", estimator_call("TSNE"))]
        case "hdbscan", "predict" | "transform":
            return [("hdbscan", "hdbscan", _hdbscan_prediction)]
        case "hdbscan", _ if case.is_plain:
            found = [("fast_hdbscan", "fast_hdbscan"), ("hdbscan", "hdbscan")]
            return [(*peer, estimator_call("HDBSCAN")) for peer in found]
        case "hdbscan", _:
            return [("scikit-learn", "sklearn.cluster", estimator_call("HDBSCAN", copy=True))]
        case "scores", "trustworthiness":
            return [("scikit-learn", "sklearn.manifold", score_call())]
    return [("hdbscan", "hdbscan.validity", score_call())]
