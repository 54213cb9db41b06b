"""Offsets above 2³¹. These need about 60 GB on the device, and run only with `--large`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from sklearn_gpu_manifold import HDBSCAN, TSNE, UMAP, KMeans, KNeighborsTransformer
from sklearn_gpu_manifold.backend import select_device, to_host

pytestmark = pytest.mark.large

N_ROWS, WIDTH = 2**21 + 2**16, 1024  # the last 65,536 rows lie past 2³¹ values
TAIL = slice(-200, None)
N_GROUPS = 256  # one at each corner of a cube
GROUPS = np.arange(N_ROWS, dtype=np.int32) % N_GROUPS


@pytest.fixture(scope="module")
def points():
    corners = np.unpackbits(GROUPS.astype(np.uint8)[:, None], axis=1)
    return np.random.default_rng(0).random(corners.shape, np.float32) + 3 * corners


@pytest.fixture(scope="module")
def wide(points, device_name):
    """The points, turned into many features, on the device."""
    axes = np.linalg.qr(np.random.default_rng(1).standard_normal((WIDTH, 8)))[0].T
    device = select_device(device_name)
    with device.activate():
        return device.upload(points) @ device.upload(axes.astype(np.float32))


def true_distances(points, k):
    rows = points.astype(np.float64)
    return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(rows).kneighbors(rows[TAIL])[0]


def test_kmeans(wide, device_name):
    model = KMeans(N_GROUPS, init=to_host(wide[:N_GROUPS]), device=device_name).fit(wide)
    assert_array_equal(model.labels_, GROUPS)
    assert_array_equal(to_host(model.predict(wide)), model.labels_)


def test_kmeans_distances(points, device):
    model = KMeans(WIDTH, max_iter=1, random_state=0, device=device.name).fit(points[:5000])
    expected = np.linalg.norm(points[TAIL, None] - model.cluster_centers_, axis=2)
    assert_allclose(to_host(model.transform(device.upload(points))[TAIL]), expected, atol=1e-4)


def test_neighbours_among_many_features(points, wide, device_name):
    distances, _ = KNeighborsTransformer(device=device_name).fit(wide).kneighbors(wide)
    assert_allclose(to_host(distances[TAIL]), true_distances(points, 5), atol=1e-5)


def test_many_neighbours(points, device):
    rows = device.upload(points[:, :2])
    distances, _ = KNeighborsTransformer(device=device.name).fit(rows).kneighbors(rows, 1000)
    assert_allclose(to_host(distances[TAIL]), true_distances(points[:, :2], 1000), atol=1e-5)


def test_hdbscan(wide, device_name):
    model = HDBSCAN(N_ROWS // N_GROUPS // 2 + 1, 5, device=device_name).fit(wide)
    assert adjusted_rand_score(GROUPS, model.labels_) == 1


@pytest.mark.parametrize("model", [UMAP(n_epochs=50), TSNE(perplexity=5, max_iter=250)], ids=str)
def test_embeddings(model, wide, device_name):
    places = model.set_params(device=device_name, random_state=0).fit(wide).embedding_
    near = NearestNeighbors(n_neighbors=5).fit(places[:200_000]).kneighbors(places[TAIL])[1]
    assert (GROUPS[near] == GROUPS[TAIL, None]).mean() > 0.9
