"""The calls of the sweep: every public method, on inputs that nothing was tuned to."""

from __future__ import annotations

import importlib
import re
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

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.data)[:2]))

    @property
    def is_plain(self) -> bool:
        """Whether the rows are dense, and the metric is Euclidean."""
        return "metric" not in self.parameters and not self.data.startswith("words")

    @property
    def is_on_device(self) -> bool:
        return self.data.endswith(":device")


def load(case: Case) -> tuple[Any, Any]:
    """The rows to fit, and new ones."""
    kind, form = case.data.partition("-")[0], case.data.partition(":")[2]
    n_rows, n_features = case.shape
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
    if form == "device":
        X = importlib.import_module("torch").from_numpy(X).cuda()
    return X[:n_rows], X[n_rows:]


def _cases(task: str, *lines: tuple) -> list[Case]:
    return [Case(task, *line) for line in lines]


_COSINE, _MANHATTAN = {"metric": "cosine"}, {"metric": "manhattan"}
_FIFTY, _TEN_STARTS, _LARGER = {"n_clusters": 50}, {"n_init": 10}, {"min_cluster_size": 20}

CASES = [
    *_cases(
        "kmeans",
        ("fit", "mixture-200x2"),
        ("fit", "mixture-3000x20:frame"),
        ("fit", "mixture-1000000x3:float64"),
        ("fit", "uniform-50000x24", _FIFTY),
        ("fit", "mixture-10000x1536", _FIFTY),
        ("fit", "words-30000x20000", _FIFTY),
        ("fit", "uniform-300x4000", _TEN_STARTS),
        ("fit", "mixture-5000x200", _TEN_STARTS),
        ("fit", "words-1000x2000", _TEN_STARTS),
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

# These need a GPU to hold their rows, or would keep the CPU's peers busy for many minutes.
GPU_CASES = [
    *_cases(
        "kmeans",
        ("fit", "mixture-1000000x40:device", _FIFTY),
        ("fit", "mixture-1000000x40:frame", _FIFTY),
        ("fit", "uniform-300000x200", {"n_clusters": 500}),
        ("predict", "mixture-50000x24:device", _FIFTY, 1),
        ("predict", "mixture-50000x24:device", _FIFTY, 1000000),
    ),
    *_cases(
        "neighbors",
        ("fit_transform", "uniform-300000x100"),
        ("kneighbors", "mixture-300000x384:device", {}, 1),
        ("kneighbors", "mixture-300000x384:device", {}, 10000),
        ("kneighbors", "uniform-300000x384:device", {}, 1),
        ("kneighbors", "uniform-300000x384:device", {}, 1000),
    ),
    *_cases(
        "umap",
        ("fit", "mixture-100000x1536:device"),
        ("fit", "uniform-1000000x20"),
        ("fit", "mixture-300000x40", {"n_components": 10}),
        ("transform", "mixture-100000x40:device", {}, 1000000),
    ),
    *_cases("tsne", ("fit", "uniform-100000x30:device")),
    *_cases(
        "hdbscan",
        ("fit", "uniform-300000x24"),
        ("fit", "mixture-100000x768:device", _LARGER),
    ),
]
