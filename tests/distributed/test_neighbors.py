"""The graph by blocks is the graph of one machine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from sklearn_gpu_manifold import TSNE, UMAP, KNeighborsTransformer, memory_budget
from sklearn_gpu_manifold.distributed import neighbor_graph

da = pytest.importorskip("dask.array")
pytestmark = pytest.mark.usefixtures("client")

CHUNKS = ((200, 0, 3, 97, 100), (4, 2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine"},
        {"p": 1},
        {"metric": "seuclidean", "metric_params": {"V": range(1, 7)}},
    ],
    ids=["euclidean", "cosine", "manhattan", "seuclidean"],
)
def test_the_same_graph(device_name, blobs, options):
    X, options = blobs[0][:400], options | {"n_neighbors": 7, "device": device_name}
    graph = neighbor_graph(da.from_array(X, CHUNKS), **options)
    expected = KNeighborsTransformer(**options).fit_transform(X)
    assert (type(graph), graph.shape) == (type(expected), expected.shape)
    for part in ("indptr", "indices", "data"):
        assert_array_equal(getattr(graph, part), getattr(expected, part), strict=True)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_ties_and_copies(device_name, blobs, form):
    X = (blobs[0][:400] / 4).round()
    with memory_budget(100_000):
        graph = neighbor_graph(da.from_array(X, CHUNKS).map_blocks(form), 9, device=device_name)
    indices, distances, every = (
        graph.indices.reshape(-1, 10),
        graph.data.reshape(-1, 10),
        cdist(X, X),
    )
    assert_array_equal(indices[:, 0], np.arange(400))
    assert np.diff(np.sort(indices)).all()
    assert_allclose(distances, np.sort(every)[:, :10], rtol=1e-6)
    assert_allclose(distances, np.take_along_axis(every, indices, 1), rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [UMAP(n_epochs=20, init="random"), TSNE(perplexity=5, max_iter=250, init="random")],
    ids=["UMAP", "TSNE"],
)
def test_embeddings_take_it(blobs, model):
    X = blobs[0][:400]
    model.set_params(metric="precomputed", random_state=0)
    embedding = model.fit_transform(neighbor_graph(da.from_array(X, CHUNKS), 16))
    local_graph = KNeighborsTransformer(n_neighbors=16).fit_transform(X)
    assert_array_equal(embedding, model.fit_transform(local_graph))
    assert np.isfinite(embedding).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "mahalanobis"}, "needs 'VI'"),
        ({"metric": "precomputed"}, "rows of features"),
        ({"n_neighbors": 4}, "n_samples = 4"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 1}, "NaN"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        neighbor_graph(da.from_array([[1.0], [2], [3], [np.nan]], 2), **options)
