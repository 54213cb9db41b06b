"""HDBSCAN's labels, its soft memberships and its outlier scores."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs, make_moons

from sklearn_gpu_manifold import HDBSCAN, plot

moons, _ = make_moons(2000, noise=0.07, random_state=0)
blobs, _ = make_blobs(1000, centers=[[-0.8, 1.9], [1.8, 1.7]], cluster_std=0.2, random_state=0)
strays = np.random.default_rng(0).uniform([-2, -1.5], [3, 3], (150, 2))
X = np.vstack([moons, blobs, strays]).astype("float32")

model = HDBSCAN(min_cluster_size=50, min_samples=15).fit(X)
memberships = model.transform(X)  # a column for each cluster, and a last one for noise
outliers = np.argsort(-model.outlier_scores_)[:50]
n_strays = np.sum(outliers >= len(X) - len(strays))
print(f"{model.labels_.max() + 1} clusters. {n_strays} of the 50 strongest outliers are strays.")

figure = Figure(figsize=(12, 3.6), layout="constrained")
left, middle, right = figure.subplots(1, 3)
plot.embedding(X, model.labels_, ax=left).set_title("Clusters")
plot.embedding(X, values=memberships[:, 0], ax=middle).set_title("Membership of cluster 0")
plot.embedding(X, values=model.outlier_scores_, ax=right).set_title("Outlier score")
figure.savefig("soft_clustering.png")
