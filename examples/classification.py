"""Learn an embedding from labelled rows, and classify new rows by where they land in it."""

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sklearn_gpu_manifold import UMAP, plot

X, y = load_digits(return_X_y=True)
X_train, X_new, y_train, y_new = train_test_split(X.astype("float32"), y, random_state=0)

# A pipeline hands y to each step, so UMAP also keeps the classes apart.
umap = UMAP(random_state=0)
model = make_pipeline(umap, KNeighborsClassifier()).fit(X_train, y_train)
accuracy = model.score(X_new, y_new)
print(f"Accuracy on {len(X_new)} new rows: {accuracy:.3f}")

figure = Figure(figsize=(10, 5), layout="constrained")
left, right = figure.subplots(1, 2, sharex=True, sharey=True)
plot.embedding(umap.embedding_, y_train, legend="inside", ax=left).set_title("Training rows")
plot.embedding(umap.transform(X_new), y_new, ax=right).set_title("New rows, by their true digit")
figure.savefig("classification.png")
