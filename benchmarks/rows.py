"""The published rows: a task on an input, with its quality floors and its speed goals."""

from __future__ import annotations

from fnmatch import fnmatch
from typing import NamedTuple

N_NEIGHBORS = 16
TASKS = ("neighbors", "approximate", "kmeans", "umap", "tsne", "hdbscan")
STARTUP = ("import", "kmeans", "umap", "tsne", "hdbscan")


class Row(NamedTuple):
    task: str
    data: str
    cpu_ratio: float | None = None  # the goal on a CPU, as a multiple of the fastest peer's speed
    gpu_seconds: float | None = None  # the goal on an H100
    floors: dict[str, float] = {}
    n_clusters: int = 100

    @property
    def name(self) -> str:
        return f"{self.task}/{self.data}"


def _floors(kept: float, label: float, triplet: float) -> dict[str, float]:
    return {"kept": kept, "label": label, "triplet": triplet}


_EXACT, _RECALL, _AGREEMENT = {"recall": 1}, {"recall": 0.98}, {"agreement": 0.97}

ROWS = [
    Row("neighbors", "fashion", 4, 0.06, _EXACT),
    Row("neighbors", "mixture-200000x50", 10, None, _EXACT),
    Row("neighbors", "mixture-1000000x128", None, 0.6, _EXACT),
    Row("approximate", "fashion", 2, None, _RECALL),
    Row("approximate", "mixture-200000x50", 2, None, _RECALL),
    Row("kmeans", "fashion", 2, 0.04),
    Row("kmeans", "mixture-200000x128", 3, None, n_clusters=1024),
    Row("kmeans", "mixture-1000000x128", None, 0.06, n_clusters=1024),
    Row("kmeans", "mixture-2000000x16", 2, None),
    Row("kmeans", "mixture-10000000x16", None, 0.07),
    Row("kmeans", "tfidf", 2, None),
    Row("umap", "glosses", 2, 0.013, _floors(0.205, 0.31, 0.58)),
    Row("umap", "fashion", 2, 0.10, _floors(0.138, 0.725, 0.72)),
    Row("umap", "mixture-200000x50", 2, None, _floors(0.09, 0.99, 0.58)),
    Row("umap", "mixture-1000000x128", 2, 0.8, _floors(0.033, 0.99, 0.54)),
    Row("tsne", "glosses", 2, 0.15, _floors(0.35, 0.355, 0.58)),
    Row("tsne", "fashion", 3, 0.35, _floors(0.315, 0.775, 0.715)),
    Row("tsne", "mixture-200000x50", None, 0.7, _floors(0.24, 0.99, 0.58)),
    Row("hdbscan", "cities", 3, 0.08, _AGREEMENT),
    Row("hdbscan", "mixture-100000x5", 2, None, _AGREEMENT),
    Row("hdbscan", "mixture-50000x32", 3, 0.028, _AGREEMENT),
    Row("hdbscan", "mixture-1000000x16", None, 0.8, _AGREEMENT),
    Row("hdbscan", "mixture-1000000x64", None, 1.2, _AGREEMENT),
]

# These run only when they are named, and without peers.
SCALE_ROWS = [
    Row("kmeans", "mixture-100000000x16", None, 1),
    Row("umap", "mixture-10000000x50", None, 12),
    Row("tsne", "mixture-1000000x50", None, 3),
    Row("tsne", "mixture-5000000x50", None, 20),
    Row("hdbscan", "mixture-10000000x5", None, 8),
]
STARTUP_ROWS = [Row("startup", name) for name in STARTUP]
ALL_ROWS = ROWS + SCALE_ROWS + STARTUP_ROWS


def choose_rows(patterns: list[str], on_gpu: bool) -> list[Row]:
    """The rows for `task/data` names, tasks, wildcards and "scale". Any input may be named."""
    usual = [row for row in ROWS if (row.gpu_seconds if on_gpu else row.cpu_ratio)] + STARTUP_ROWS
    chosen = []
    for pattern in patterns or ["*"]:
        task, _, data = pattern.partition("/")
        found = SCALE_ROWS if pattern == "scale" else [r for r in ALL_ROWS if r.name == pattern]
        found = found or [
            r for r in usual if fnmatch(r.task, task) and fnmatch(r.data, data or "*")
        ]
        if not found and (task not in TASKS or not data or "*" in data):
            raise ValueError(f"No row matches {pattern!r}. See --list.")
        chosen += found or [Row(task, data)]
    return list({row.name: row for row in chosen}.values())
