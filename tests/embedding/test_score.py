"""The embedders' score of held-out rows."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV

from sklearn_gpu_manifold import TSNE, UMAP

X = make_blobs(260, 20, centers=4, random_state=0)[0]
TRAIN, TEST = X[:200], X[200:]


def embedders(**parameters):
    return [
        UMAP(n_epochs=30, init="random", random_state=0, **parameters),
        TSNE(perplexity=10, max_iter=400, init="random", random_state=0, **parameters),
    ]


def by_definition(model, rows, distances):
    nearest = cdist(model.transform(rows), model.embedding_).argsort(axis=1)[:, :5]
    ranks = np.take_along_axis(rankdata(distances, axis=1), nearest, axis=1)
    worst = sum(distances.shape[1] - place - 5 for place in range(5))
    return 1 - np.maximum(ranks - 5, 0).sum(axis=1).mean() / worst


def test_score_ranks_the_training_rows_near_each_place(device_name):
    model = embedders(device=device_name)[0].fit(TRAIN)
    assert model.score(TEST) == pytest.approx(by_definition(model, TEST, cdist(TEST, TRAIN)))
    assert np.mean([model.score(row[None]) for row in TEST[:3]]) == pytest.approx(
        model.score(sparse.csr_array(TEST[:3]))
    )


def test_score_after_a_sparse_fit():
    model, rows = embedders(device="cpu")[0].fit(sparse.csr_array(TRAIN)), sparse.csr_array(TEST)
    assert model.score(rows) == pytest.approx(by_definition(model, rows, cdist(TEST, TRAIN)))


@pytest.mark.parametrize("model", embedders(metric="precomputed", device="cpu"))
def test_score_takes_distances_to_the_training_rows(model):
    distances = cdist(TEST, TRAIN)
    model.fit(cdist(TRAIN, TRAIN))
    expected = by_definition(model, distances, distances)
    assert model.score(distances) == pytest.approx(expected)
    assert model.score(sparse.csr_array(distances)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="features"):
        model.score(distances[:, :60])


@pytest.mark.parametrize("model", embedders(device="cpu"))
def test_a_search_rejects_a_layout_that_cannot_move(model):
    search = GridSearchCV(model, {"learning_rate": [1e-9, 1.0]}, cv=2, refit=False).fit(X)
    bad, good = search.cv_results_["mean_test_score"]
    assert bad < 0.8 < 0.9 < good


def test_a_row_with_no_place_scores_zero():
    train = np.vstack([TRAIN, TRAIN[:1] + 1e3])
    with pytest.warns(UserWarning, match="no edge"):
        model = embedders(device="cpu")[0].set_params(disconnection_distance=50).fit(train)
    both = np.vstack([TEST[:1], TEST[:1] - 1e3])
    assert model.score(both) == pytest.approx(model.score(TEST[:1]) / 2)


@pytest.mark.filterwarnings("ignore:n_neighbors is larger")
@pytest.mark.parametrize("n_rows", [1, 2, 3, 7])
def test_score_after_a_tiny_fit(n_rows):
    assert 0 <= embedders(device="cpu")[0].fit(TRAIN[:n_rows]).score(TEST[:1]) <= 1
