"""The calls of the sweep: every public method, on inputs that nothing was tuned to."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .workloads import mixture


class Case(NamedTuple):
    task: str
    method: str
    data: str  # such as "uniform-1000x8", "mixture-1000x8:float64" or "words-1000x5000"
    parameters: dict[str, Any] = {}
    n_new: int = 0  # how many rows a method other than fit is given

    @property
    def name(self) -> str:
        settings = "".join(f" {name}={value}" for name, value in self.parameters.items())
        rows = f"({self.n_new})" if self.n_new else ""
        return f"{self.task}.{self.method}{rows} {self.data}{settings}"


def load(case: Case) -> tuple[Any, Any]:
    """The rows to fit, and new ones."""
    kind, _, rest = case.data.partition("-")
    shape, _, form = rest.partition(":")
    n_rows, n_features = map(int, shape.split("x"))
    rng, n_all = np.random.default_rng(7), n_rows + case.n_new
    if kind == "uniform":
        X = rng.random((n_all, n_features), np.float32)
    elif kind == "mixture":
        X = mixture(n_all, n_features, seed=7)[0]
    else:  # 30 words a text, by Zipf's law, in an order that depends on the topic
        ranks = (n_features ** rng.random((n_all, 30))).astype(np.int32) - 1
        words = (ranks + rng.integers(20, size=(n_all, 1)) * 97 * (ranks > 20)) % n_features
        places = np.repeat(np.arange(n_all, dtype=np.int32), 30), words.ravel().astype(np.int32)
        X = sparse.csr_matrix((rng.random(words.size, np.float32), places), (n_all, n_features))
    if form == "float64":
        X = X.astype(np.float64)
    if form == "frame":
        X = importlib.import_module("pandas").DataFrame(X).add_prefix("x")
    return X[:n_rows], X[n_rows:]


def _cases(task: str, *lines: tuple) -> list[Case]:
    return [Case(task, *line) for line in lines]


_COSINE, _MANHATTAN = {"metric": "cosine"}, {"metric": "manhattan"}
_FIFTY, _LARGER = {"n_clusters": 50}, {"min_cluster_size": 20}

CASES = [
    *_cases(
        "kmeans",
        ("fit", "mixture-200x2"),
        ("fit", "mixture-3000x20:frame"),
        ("fit", "mixture-1000000x3:float64"),
        ("fit", "uniform-50000x24", _FIFTY),
        ("fit", "mixture-10000x1536", _FIFTY),
        ("fit", "words-30000x20000", _FIFTY),
        ("predict", "mixture-5000x24", _FIFTY, 1),
        ("predict", "mixture-5000x24", _FIFTY, 1000000),
        ("predict", "mixture-5000x3:float64", {}, 1000000),
        ("predict", "mixture-2000x768", {"n_clusters": 300}, 30000),
        ("transform", "mixture-5000x24", _FIFTY, 500000),
        ("score", "uniform-5000x100", _FIFTY, 300000),
    ),
    *_cases(
        "neighbors",
        ("fit_transform", "mixture-200x2"),
        ("fit_transform", "mixture-1000x40:frame"),
        ("fit_transform", "uniform-1000000x3:float64"),
        ("fit_transform", "uniform-20000x12"),
        ("fit_transform", "uniform-20000x100:float64"),
        ("fit_transform", "mixture-8000x1536", _COSINE),
        ("fit_transform", "mixture-8000x40", _MANHATTAN),
        ("fit_transform", "words-10000x20000", _COSINE),
        ("kneighbors", "mixture-50000x5", {}, 1),
        ("kneighbors", "mixture-50000x100", {}, 1),
        ("kneighbors", "mixture-50000x100", {}, 3000),
    ),
    *_cases(
        "umap",
        ("fit", "mixture-200x5"),
        ("fit", "mixture-3000x20:frame"),
        ("fit", "uniform-20000x30"),
        ("fit", "mixture-20000x3:float64"),
        ("fit", "mixture-12000x1536", _COSINE | {"n_components": 5}),
        ("fit", "mixture-12000x40", _MANHATTAN),
        ("fit", "mixture-12000x40", {"n_components": 30}),
        ("fit", "words-12000x20000", _COSINE),
        ("transform", "mixture-12000x40", {}, 1),
        ("transform", "mixture-12000x40", {}, 20000),
        ("inverse_transform", "mixture-5000x40", {}, 200),
        ("update", "mixture-12000x40", {}, 1000),
    ),
    *_cases(
        "tsne",
        ("fit", "mixture-200x5"),
        ("fit", "mixture-2000x20:frame"),
        ("fit", "uniform-6000x30:float64"),
        ("fit", "mixture-20000x10"),
        ("fit", "mixture-1500x40", {"n_components": 3}),
        ("fit", "mixture-3000x768", _COSINE),
        ("transform", "mixture-3000x40", {}, 1),
        ("transform", "mixture-3000x40", {}, 5000),
    ),
    *_cases(
        "hdbscan",
        ("fit", "mixture-200x2"),
        ("fit", "mixture-3000x20:frame"),
        ("fit", "uniform-300000x2:float64"),
        ("fit", "uniform-10000x16"),
        ("fit", "mixture-3000x768", _LARGER),
        ("fit", "mixture-10000x10", _LARGER | _MANHATTAN),
        ("fit", "words-3000x20000", _COSINE),
        ("predict", "mixture-10000x5", _LARGER, 1),
        ("predict", "mixture-10000x5", _LARGER, 20000),
        ("transform", "mixture-10000x5", _LARGER, 2000),
        ("recluster", "mixture-100000x5", _LARGER),
    ),
    *_cases(
        "scores",
        ("trustworthiness", "mixture-200x10"),
        ("trustworthiness", "mixture-4000x50"),
        ("dbcv", "mixture-4000x8:float64"),
    ),
]

Call = Callable[[], Any]
Preparer = Callable[[Any, Case, Any, Any], Call]
"""From a library's module, a case, its rows and its new rows, to the call to time."""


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


def peers(case: Case) -> list[tuple[str, str, Preparer]]:
    """The distributions that can make this call, their modules, and how."""
    both = [("scikit-learn", "sklearn"), ("scikit-learn-intelex", "sklearnex")]
    is_plain = "metric" not in case.parameters and not case.data.startswith("words")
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
        case "hdbscan", _ if is_plain:
            found = [("fast_hdbscan", "fast_hdbscan"), ("hdbscan", "hdbscan")]
            return [(*peer, estimator_call("HDBSCAN")) for peer in found]
        case "hdbscan", _:
            return [("scikit-learn", "sklearn.cluster", estimator_call("HDBSCAN", copy=True))]
        case "scores", "trustworthiness":
            return [("scikit-learn", "sklearn.manifold", score_call())]
    return [("hdbscan", "hdbscan.validity", score_call())]
