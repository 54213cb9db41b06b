"""The contract: scikit-learn's checks, input as users hold it, and the cosine metric."""

import logging
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import cosine_distances
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import check_estimator

from sklearn_gpu_manifold import KMeans

FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    return (rng.integers(0, 200, (300, 7)) * (rng.random((300, 7)) < 0.6)).astype(np.float64)


@pytest.mark.filterwarnings("ignore")
def test_check_estimator(device_name):
    reason = "a random start differs between weighted and repeated rows, as in scikit-learn"
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    model = KMeans(n_clusters=2, n_init=2, max_iter=5, device=device_name)
    check_estimator(model, expected_failed_checks=dict.fromkeys(names, reason))


def untidy_csr(X):
    """Reversed int64 indices, every value as two halves, and the zeros stored."""
    indices = np.tile(np.arange(X.shape[1])[::-1], 2 * len(X))
    matrix = sparse.csr_matrix(X.shape)
    matrix.data, matrix.indices = np.tile(X[:, ::-1] / 2, 2).ravel(), indices.astype(np.int64)
    matrix.indptr = np.arange(len(X) + 1, dtype=np.int64) * 2 * X.shape[1]
    return matrix


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


HOLDERS = {
    "fortran": np.asfortranarray,
    "reversed view": lambda X: X[::-1].copy()[::-1],
    "read-only": read_only,
    "big-endian": lambda X: X.astype(">f8"),
    "uint8": lambda X: X.astype(np.uint8),
    "float16": lambda X: X.astype(np.float16),
    "list": np.ndarray.tolist,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "untidy csr": untidy_csr,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_any_holder_gives_the_plain_result(device_name, X, holder):
    X[5] = 0
    held, model = HOLDERS[holder](X), KMeans(6, random_state=0, copy_x=False, device=device_name)
    getattr(held, "has_canonical_format", None)  # SciPy stores the answer in the matrix
    before = pickle.dumps(held)
    labels, centers = model.fit_predict(held), model.cluster_centers_
    assert pickle.dumps(held) == before
    assert_array_equal(labels, model.fit_predict(X))
    assert_allclose(centers, model.cluster_centers_)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_keep_their_names(device_name, X, library):
    frame = pytest.importorskip(library).DataFrame(dict(zip("abcdefg", X.T, strict=True)))
    model = KMeans(3, random_state=0, device=device_name).set_output(transform=library).fit(frame)
    assert list(model.feature_names_in_) == list("abcdefg")
    assert list(model.transform(frame).columns) == ["kmeans0", "kmeans1", "kmeans2"]


@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_a_cluster_for_each_of_a_few_rows(device_name, n_rows):
    X = np.arange(float(n_rows))[:, None]
    model = KMeans(n_rows, random_state=0, device=device_name).fit(X)
    assert_array_equal(model.cluster_centers_[model.labels_], X)


@FORMS
def test_new_rows_do_not_depend_on_their_batch(device_name, X, form):
    model = KMeans(40, random_state=0, device=device_name).fit(X.astype(np.float32))
    new = (X[:12] + 9).astype(np.float32)
    new[3] = 1e15
    for method in (model.predict, model.transform):
        assert_array_equal(method(form(new)), [method(form(row[None]))[0] for row in new])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n_features", "n_clusters"),
    [(3, 5), (9, 270), (32, 70), (33, 3), (75, 125), (128, 2040), (500, 9)],
)
def test_new_rows_of_any_length(device_name, dtype, n_features, n_clusters):
    rng = np.random.default_rng(0)
    centers, new = (rng.random((size, n_features), dtype) for size in (n_clusters, 1101))
    model = KMeans(n_clusters, init=centers, device=device_name).fit(centers)
    expected, distances = cdist(new, model.cluster_centers_), model.transform(new)
    rounding = 8 * float(np.finfo(dtype).eps)
    assert_allclose(distances, expected, rtol=rounding)
    assert_array_equal(model.transform(new[71:74]), distances[71:74])
    assert_array_equal(model.predict(new), expected.argmin(axis=1))
    assert -model.score(new) == pytest.approx(np.square(expected.min(axis=1)).sum(), rel=rounding)


@pytest.mark.parametrize("fitted", [np.float32, np.float64])
@pytest.mark.parametrize("given", [np.float32, np.float64])
def test_precisions_mix(device_name, X, fitted, given):
    X = np.hstack([X, X[::-1], X[:, :5] / 4])
    model = KMeans(260, random_state=0, device=device_name).fit(X.astype(fitted))
    distances = model.transform(X.astype(given))
    assert distances.dtype == np.result_type(fitted, given)
    assert_allclose(distances, cdist(X, model.cluster_centers_), rtol=1e-6)


@pytest.mark.parametrize(("n_init", "n_runs"), [("auto", 10), (3, 3)])
def test_the_best_of_the_runs_is_kept(X, n_init, n_runs):
    starts = []

    def init(X, n_clusters, random_state):
        starts.append(X[random_state.choice(len(X), n_clusters, replace=False)])
        return starts[-1]

    model = KMeans(5, init=init, n_init=n_init, random_state=0).fit(X)
    assert len(starts) == n_runs
    assert model.inertia_ == min(KMeans(5, init=start).fit(X).inertia_ for start in starts)


@pytest.mark.parametrize(("init", "n_runs"), [("k-means++", 1), ("random", 10)])
def test_verbose_logs_each_run(X, caplog, init, n_runs):
    with caplog.at_level(logging.INFO, "sklearn_gpu_manifold.kmeans"):
        KMeans(3, init=init).fit(X)
        assert not [record for record in caplog.records if "kmeans" in record.name]
        KMeans(3, init=init, verbose=1).fit(X)
    assert sum("inertia" in message for message in caplog.messages) == n_runs


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({}, np.full(300, -1.0), "Negative values"),
        ({}, np.ones(299), "sample_weight.shape"),
        ({}, np.full(300, np.nan), "NaN"),
        ({"init": np.full((8, 7), np.inf)}, None, "init contains infinity"),
        ({"init": "random"}, np.arange(300) < 3, "rows that carry weight"),
        ({"metric": "manhattan"}, None, "'metric' parameter"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_fit(X, options, weights, message):
    model = KMeans(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(X, sample_weight=weights)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_edited_centres_are_used_and_checked(X):
    model = KMeans(3, random_state=0).fit(X)
    model.cluster_centers_ = X[10:15]
    assert_array_equal(model.predict(X), cdist(X, X[10:15]).argmin(axis=1))
    for centers in (X[:3, :2], X[:0], np.where(X[:3] > 99, np.nan, 0)):
        model.cluster_centers_ = centers
        with pytest.raises(ValueError, match="cluster_centers_"):
            model.predict(X)


def test_a_model_from_a_missing_device_predicts_on_the_cpu(X):
    model = KMeans(3, random_state=0).fit(X)
    model.device_ = "cuda:99"
    loaded = pickle.loads(pickle.dumps(model))
    with pytest.warns(UserWarning, match="using the CPU") as caught:
        assert_array_equal(loaded.predict(X), model.labels_)
    assert len(caught) == 1


@FORMS
def test_cosine_is_spherical_k_means(device_name, X, form):
    X = X[X.any(axis=1)]
    units = normalize(X)
    centers = units[:9]
    for _ in range(6):
        labels = (units @ centers.T).argmax(axis=1)
        centers = normalize([units[labels == label].sum(axis=0) for label in range(9)])

    lengths = 10.0 ** np.random.default_rng(0).uniform(-200, 200, (len(X), 1))
    padded = form(np.vstack([X * lengths, np.zeros((2, 7))]))
    model = KMeans(9, init=X[:9], metric="cosine", max_iter=6, tol=0, device=device_name).fit(
        padded
    )
    expected = np.vstack([cosine_distances(X, centers), np.ones((2, 9))])
    assert_allclose(model.cluster_centers_, centers, atol=1e-12)
    assert_allclose(model.transform(padded), expected, atol=1e-12)
    assert_array_equal(model.labels_, expected.argmin(axis=1))
    assert_array_equal(model.predict(padded), model.labels_)
    assert model.inertia_ == pytest.approx(expected.min(axis=1).sum())
    assert model.score(padded) == pytest.approx(-model.inertia_)


def test_cosine_needs_a_direction():
    with pytest.raises(ValueError, match="not all zero"):
        KMeans(2, metric="cosine").fit(np.zeros((5, 3)))
