"""K-means on a LocalCluster: its time, and the bytes that cross the loopback interface.

python -m benchmarks.cluster mixture-400000x32 100 [--peer]
"""

from __future__ import annotations

import argparse
import time

import dask.array as da
import numpy as np
import psutil
from distributed import Client, wait
from sklearn.metrics import pairwise_distances_argmin_min

from sklearn_gpu_manifold.distributed import KMeans

from .workloads import load

N_ITER = 20


def cost(client: Client, model, X) -> np.ndarray:
    """The seconds, the processor seconds of all the processes, and the bytes that a fit takes."""

    def reading() -> np.ndarray:
        busy = time.process_time() + sum(client.run(time.process_time).values())
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        return np.array([time.perf_counter(), busy, sent])

    before = reading()
    model.fit(X)
    return reading() - before


def report(name: str, figures: np.ndarray, note: str = "") -> None:
    seconds, busy, sent = figures
    print(f"{name:32} {seconds:8.3f} s {busy:8.3f} processor s {sent / 1e3:12,.0f} kB  {note}")


def measure(client: Client, kind: type, X, rows: np.ndarray, n_clusters: int, **options) -> None:
    def inertia(model) -> str:  # dask-ml's `inertia_` adds up distances that are not squared
        distances = pairwise_distances_argmin_min(rows, model.cluster_centers_)[1]
        return f"inertia {np.square(distances, dtype=np.float64).sum():.7g}"

    name, start = kind.__module__.partition(".")[0], rows[:n_clusters]
    short, long = (
        kind(n_clusters, init=start, tol=0, max_iter=n, **options) for n in (1, N_ITER + 1)
    )
    short.fit(X)  # loads the kernels
    once, more = cost(client, short, X), cost(client, long, X)
    report(f"{name}, a fit", more, f"{long.n_iter_} iterations, {inertia(long)}")
    report("  each further iteration", (more - once) / (long.n_iter_ - 1))
    seeded = kind(n_clusters, max_iter=1, random_state=0, **options)
    seeded.fit(X)
    report("  seeding", cost(client, seeded, X) - once, inertia(seeded))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("n_clusters", type=int)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--blocks", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", action="store_true", help="also run dask-ml's KMeans")
    arguments = parser.parse_args()
    rows = load(arguments.input)[0]
    local = {"host": "tcp://127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=arguments.workers, **local) as client:
        blocks = np.array_split(rows, arguments.blocks)
        pairs = zip(client.scatter(blocks), blocks, strict=True)
        X = da.concatenate([da.from_delayed(f, b.shape, b.dtype) for f, b in pairs]).persist()
        wait(X)
        print(f"{arguments.input}, {rows.nbytes / 1e3:,.0f} kB")
        measure(client, KMeans, X, rows, arguments.n_clusters, device=arguments.device)
        if arguments.peer:
            from dask_ml import cluster

            measure(client, cluster.KMeans, X, rows, arguments.n_clusters)


if __name__ == "__main__":
    main()
