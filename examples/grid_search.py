"""Tune UMAP and HDBSCAN together, without labels, and see how the choice agrees with the truth."""

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from sklearn_gpu_manifold import HDBSCAN, UMAP, plot

X, digits = load_digits(return_X_y=True)
neighbors, sizes = [5, 30], [2, 5, 15, 50, 300]

# The pipeline's score is HDBSCAN's: the density-based validity of the held-out rows' clusters.
search = GridSearchCV(
    make_pipeline(UMAP(n_epochs=200, min_dist=0, random_state=0), HDBSCAN()),
    {"hdbscan__min_cluster_size": sizes, "umap__n_neighbors": neighbors},
    cv=KFold(3, shuffle=True, random_state=0),
    n_jobs=2,
).fit(X.astype("float32"))

umap, clusterer = search.best_estimator_
agreement = adjusted_rand_score(digits, clusterer.labels_)
print(f"{search.best_params_}: validity {search.best_score_:.2f}")
print(f"Adjusted Rand index against the digits: {agreement:.2f}")

figure = Figure(figsize=(10, 4.5), layout="constrained")
left, right = figure.subplots(1, 2)
scores = search.cv_results_["mean_test_score"].reshape(len(sizes), len(neighbors))
left.semilogx(sizes, scores, marker="o", label=neighbors)
left.legend(title="n_neighbors")
left.set(xlabel="min_cluster_size", ylabel="held-out validity")
plot.embedding(umap.embedding_, clusterer.labels_, legend="inside", ax=right)
right.set_title("The best setting's clusters")
figure.savefig("grid_search.png")
