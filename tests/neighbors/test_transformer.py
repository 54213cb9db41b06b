"""`KNeighborsTransformer` stands in for scikit-learn's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from sklearn_gpu_manifold import TSNE, UMAP, KNeighborsTransformer

X, y = make_blobs(300, 10, centers=4, random_state=0)


def test_estimator_checks(device_name):
    check_estimator(KNeighborsTransformer(device=device_name), on_skip=None)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("p", [1, 2])
def test_it_agrees_with_scikit_learn(device_name, mode, p):
    ours = KNeighborsTransformer(mode=mode, p=p, device=device_name).fit(X[:200])
    theirs = neighbors.KNeighborsTransformer(mode=mode, p=p).fit(X[:200])
    assert ours.effective_metric_ == theirs.effective_metric_
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    for call in (
        lambda model: model.transform(X[:200].copy()),
        lambda model: model.transform(X[200:]),
        lambda model: model.kneighbors_graph(mode=mode),
    ):
        graph, expected = call(ours), call(theirs)
        assert (type(graph), graph.shape) == (type(expected), expected.shape)
        assert_array_equal(graph.indptr, expected.indptr)
        assert_array_equal(graph.indices, expected.indices)
        assert_allclose(graph.data, expected.data, atol=1e-6)
    for arguments in [(), (X[200:], 200)]:
        assert_allclose(ours.kneighbors(*arguments), theirs.kneighbors(*arguments))
    assert_array_equal(ours.kneighbors(return_distance=False), theirs.kneighbors()[1])


def test_a_row_comes_first_among_its_duplicates(device_name):
    model = KNeighborsTransformer(n_neighbors=3, device=device_name)
    graph = model.fit_transform(np.repeat(X[:20], 9, axis=0))
    assert_array_equal(graph.indices[::4], np.arange(180))
    assert_array_equal(graph.data, np.zeros(720))
    assert (model.kneighbors()[1] != np.arange(180)[:, None]).all()


def test_it_pickles(device_name):
    model = KNeighborsTransformer(device=device_name).fit(X[:200])
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.kneighbors(X[200:]), model.kneighbors(X[200:]))


@pytest.mark.parametrize(
    ("k", "error"), [(0, ValueError), (300, ValueError), (2.5, TypeError), ("3", TypeError)]
)
def test_bad_counts_are_refused(k, error):
    with pytest.raises(error, match="n_neighbors"):
        KNeighborsTransformer().fit(X).kneighbors(n_neighbors=k)


@pytest.mark.parametrize(
    "embedder", [UMAP(n_epochs=50), TSNE(perplexity=10, init="random", max_iter=300)]
)
def test_its_graph_feeds_the_embedders(embedder):
    embedder.set_params(metric="precomputed", random_state=0)
    pipeline = make_pipeline(KNeighborsTransformer(n_neighbors=40), embedder)
    embedding = pipeline.fit_transform(X)
    assert (
        neighbors.KNeighborsClassifier().fit(embedding[::2], y[::2]).score(embedding[1::2], y[1::2])
        == 1
    )


def test_its_graph_feeds_scikit_learn():
    pipeline = make_pipeline(KNeighborsTransformer(n_neighbors=80), DBSCAN(4, metric="precomputed"))
    assert_array_equal(pipeline.fit_predict(X), DBSCAN(4).fit_predict(X))


def test_repeated_entries_of_a_graph_are_summed():
    columns = [1, 1, 2, 0, 0, 2, 3, 3, 0, 2, 2, 0]
    graph = sparse.csr_matrix((np.tile([1.0, 1, 3], 4), columns, np.arange(5) * 3))
    distances, indices = KNeighborsTransformer(metric="precomputed").fit(graph).kneighbors(None, 2)
    assert_array_equal(indices, [[1, 2], [0, 2], [3, 0], [2, 0]])
    assert_array_equal(distances, [[2, 3]] * 4)
