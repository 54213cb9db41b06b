"""Find topics in text: here, the opening lines of SciPy's docstrings."""

import importlib

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

from sklearn_gpu_manifold import HDBSCAN, UMAP, plot

sources = {}  # the module of each text
for name in ["stats", "signal", "linalg", "ndimage", "special", "optimize", "interpolate"]:
    module = importlib.import_module(f"scipy.{name}")
    for member in module.__all__:
        paragraphs = (getattr(module, member).__doc__ or "").strip().split("\n\n")
        if prose := [text for text in paragraphs if not text.startswith(f"{member}(")]:
            sources[" ".join(prose[:2]).split("Parameters")[0]] = name

words = TfidfVectorizer(stop_words="english", token_pattern="[a-z]{4,}", min_df=3, max_df=0.08)
weights = words.fit_transform(list(sources))
# A sentence encoder's embeddings can take the place of these vectors.
vectors = TruncatedSVD(60, random_state=0).fit_transform(weights).astype("float32")

reduced = UMAP(n_components=5, min_dist=0, metric="cosine", random_state=0).fit_transform(vectors)
topics = HDBSCAN(min_cluster_size=35, min_samples=10).fit_predict(reduced)

names = {}
for topic in range(topics.max() + 1):
    excess = np.asarray(weights[topics == topic].mean(axis=0) - weights.mean(axis=0)).ravel()
    names[topic] = ", ".join(words.get_feature_names_out()[np.argsort(-excess)[:3]])
    print(f"{np.sum(topics == topic):4} texts: {names[topic]}")

picture = UMAP(min_dist=0.5, metric="cosine", random_state=0).fit_transform(vectors)
plot.embedding(picture, topics, names=names).figure.savefig("topics.png")
