"""List the devices, see which one "auto" takes, and fit on each that can be used."""

from matplotlib.figure import Figure
from sklearn.datasets import load_digits

from sklearn_gpu_manifold import UMAP, available_devices, plot

X, digits = load_digits(return_X_y=True)
X = X.astype("float32")  # some GPUs have no float64, and most are slow at it

models = []
for name, usable, detail in available_devices():
    print(f"{name}: {detail}")  # the hardware's name, or what to install
    if usable:
        models.append(UMAP(random_state=0, device=name).fit(X[:1500]))
print(f'For this small input, "auto" takes {UMAP().fit(X).device_}.')

# Devices round differently, so their pictures differ in detail while their scores agree.
figure = Figure(figsize=(4.5 * len(models), 4.5), layout="constrained")
for model, axes in zip(models, figure.subplots(1, len(models), squeeze=False)[0], strict=True):
    plot.embedding(model.embedding_, digits[:1500], legend="inside", ax=axes)
    axes.set_title(f"{model.device_}: held-out score {model.score(X[1500:]):.3f}")
figure.savefig("devices.png")
