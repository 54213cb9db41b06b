"""Embed and cluster scikit-learn's handwritten digits, and save a picture of the results."""

import argparse
import time

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score

from sklearn_gpu_manifold import HDBSCAN, TSNE, UMAP, KMeans, plot


def timed_fit(estimator, X):
    """Fit twice, since a kernel is compiled or loaded on first use, and print both times."""
    name, seconds = type(estimator).__name__, []
    print(f"{name:8}", end="", flush=True)
    for _ in range(2):
        started = time.perf_counter()
        estimator.fit(X)
        seconds.append(time.perf_counter() - started)
    print(f"on {estimator.device_}: first fit {seconds[0]:5.2f} s, next {seconds[1]:.3f} s", end="")
    return estimator


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="auto, cpu, gpu, cuda, opencl:cpu, ...")
    parser.add_argument("--output", default="quickstart.png", help="where to save the picture")
    options = parser.parse_args()
    device = options.device

    X, digits = load_digits(return_X_y=True)
    X = X.astype("float32")
    print(f"{len(X)} digits of {X.shape[1]} pixels. The first run compiles; later runs are quick.")

    panels = {}
    for embedder in (UMAP(random_state=0, device=device), TSNE(random_state=0, device=device)):
        embedding = timed_fit(embedder, X).embedding_
        print(f", trustworthiness {trustworthiness(X, embedding):.3f}")
        panels[f"{type(embedder).__name__}, by digit"] = embedding, digits

    layout, _ = panels["UMAP, by digit"]
    for clusterer in (
        KMeans(n_clusters=10, random_state=0, device=device),
        HDBSCAN(min_cluster_size=50, device=device),
    ):
        labels = timed_fit(clusterer, layout).labels_
        print(f", adjusted Rand index {adjusted_rand_score(digits, labels):.3f}")
        panels[f"{type(clusterer).__name__} clusters of the UMAP"] = layout, labels

    figure = Figure(figsize=(9, 9), layout="constrained")
    for axes, (title, (points, labels)) in zip(
        figure.subplots(2, 2).flat, panels.items(), strict=True
    ):
        plot.embedding(points, labels, legend="inside", ax=axes).set_title(title)
    figure.savefig(options.output, dpi=100)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
