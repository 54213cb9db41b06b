"""What a new process pays: the import, the first fit ever, and later first calls."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

DATA = "mixture-10000x50"
IMPORTED_BEFORE = ("sklearn", "sklearn.cluster, sklearn.manifold")
_REPEATS = 3

_IMPORT = """
import sys, time
exec(f"import {sys.argv[1]}")
started = time.perf_counter()
import sklearn_gpu_manifold
print(time.perf_counter() - started)
"""

_FIT = f"""
import pickle, sys, time
import sklearn_gpu_manifold as ours
from benchmarks.workloads import load

task, device, path, phase = sys.argv[1:]
X, _ = load("{DATA}")
estimator = getattr(ours, "KMeans" if task == "kmeans" else task.upper())

def fit():
    return estimator(device=device).fit(X)

def load_and_apply():
    with open(path, "rb") as file:
        model = pickle.load(file)
    (model.predict if hasattr(model, "predict") else model.transform)(X[:100] * 1.01)

seconds = []
for _ in range(1 if phase == "cold" else 2):
    started = time.perf_counter()
    model = load_and_apply() if phase == "apply" else fit()
    seconds.append(time.perf_counter() - started)
if phase == "cold":
    with open(path, "wb") as file:
        pickle.dump(model, file)
    load_and_apply()
print(seconds)
"""


def in_new_process(script: str, *arguments: str, **variables: str):
    """The JSON value that a script prints last."""
    output = subprocess.check_output(
        [sys.executable, "-c", script, *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | variables,
    )
    return json.loads(output.splitlines()[-1])


def measure_startup(subject: str, device: str) -> dict[str, float]:
    """Seconds for "import", or for the first calls of one task's estimator with its defaults."""
    if subject == "import":
        return {
            modules: round(min(in_new_process(_IMPORT, modules) for _ in range(_REPEATS)), 3)
            for modules in IMPORTED_BEFORE
        }
    with tempfile.TemporaryDirectory() as folder:
        names = "SKLEARN_GPU_MANIFOLD_CACHE", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"
        caches = {name: f"{folder}/{name}" for name in names}
        (cold,), (later, warm), (applied, applied_warm) = (
            in_new_process(_FIT, subject, device, f"{folder}/model", phase, **caches)
            for phase in ("cold", "later", "apply")
        )
    seconds = {"cold": cold, "later": later, "warm": warm, "load": applied, "reload": applied_warm}
    return {name: round(value, 3) for name, value in seconds.items()}
