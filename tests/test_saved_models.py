"""Models saved in each released format still open, whole, and answer as they did.

When `FORMAT_VERSION` rises, add its files with `python -m tests.test_saved_models`, on the oldest
NumPy that is supported. Never change the files of a released format.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold import HDBSCAN, TSNE, UMAP, KMeans, KNeighborsTransformer
from sklearn_gpu_manifold.base import FORMAT_VERSION

FOLDER = Path(__file__).parent / "saved_models"
MODELS = {
    type(model).__name__: model
    for model in (
        KMeans(3, random_state=0),
        UMAP(random_state=0),
        TSNE(perplexity=10, random_state=0),
        HDBSCAN(),
        KNeighborsTransformer(),
    )
}
# Placing a row is an optimisation, which amplifies a processor's rounding.
SHARE_OF_RANGE = {"UMAP": 0.02, "TSNE": 0.02}


def answer(model, X):
    result = model.transform(X)
    return result.toarray() if sparse.issparse(result) else result


@pytest.mark.filterwarnings("ignore:numpy.core:DeprecationWarning")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_opens(name, version):
    model, X, expected = pickle.loads((FOLDER / f"{name}-{version}.pkl").read_bytes())
    assert_allclose(
        answer(model, X), expected, atol=SHARE_OF_RANGE.get(name, 1e-5) * np.ptp(expected)
    )
    fresh = MODELS[name].fit(X)
    assert model.get_params().keys() == fresh.get_params().keys()
    assert vars(model).keys() >= vars(fresh).keys()


@pytest.mark.filterwarnings("ignore:numpy.core:DeprecationWarning")
def test_a_saved_model_takes_tied_neighbours_in_the_same_order():
    """`UMAP.transform` follows that order. The file holds a CPU's model of small integers."""
    model, X, expected = pickle.loads((FOLDER / "ties-2.pkl").read_bytes())
    assert_array_equal(model.kneighbors(X)[1], expected)


if __name__ == "__main__":
    X = make_blobs(120, 11, random_state=0)[0].astype(np.float32)
    for name, model in MODELS.items():
        saved = model.fit(X[:80]), X[60:], answer(model, X[60:])
        with (FOLDER / f"{name}-{FORMAT_VERSION}.pkl").open("xb") as file:
            pickle.dump(saved, file)
