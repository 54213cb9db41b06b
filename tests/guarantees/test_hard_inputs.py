"""Inputs that have broken other libraries, on every estimator. Each one's own are in its folder."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from .answers import (
    assert_keeps_clusters,
    assert_right,
    blobs,
    build,
    dense,
    fitted_answer,
    traced_memory,
)

X = blobs()
CLUSTERS = np.arange(len(X)) % 3
NEW = blobs(150)[120:] + np.float32(0.25)
FEATURES = pytest.mark.parametrize("n_features", [3, 12])  # the search is by a tree, and by cells
pytestmark = pytest.mark.filterwarnings("ignore:The rows are constant", "ignore:n_neighbors is")


@FEATURES
def test_equal_rows(name, default, n_features):
    rows, model = np.full((60, n_features), 0.1, np.float32), default()
    if name == "KMeans":
        with pytest.warns(ConvergenceWarning, match="distinct clusters"):
            model.fit(rows)
    else:
        model.fit(rows)
    assert_right(model, rows)


@FEATURES
def test_half_the_rows_are_copies_and_a_column_is_constant(default, n_features):
    rows = blobs(240, n_features)
    rows[120:], rows[:, 0] = rows[0], 7
    model = default().fit(rows)
    assert_right(model, rows)
    assert_keeps_clusters(model, CLUSTERS, slice(120))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shift", "scale"), [(1e5, 0.1), (1e6, 0.1), (0, 1e-12), (0, 1e18)])
def test_shift_and_scale(default, shift, scale, dtype):
    rows = (np.float64(X) * scale + shift).astype(dtype)
    model = default().fit(rows)
    assert_right(model, rows)
    assert_keeps_clusters(model, CLUSTERS)


@FEATURES
@pytest.mark.parametrize("part", [np.s_[0], np.s_[:, 0]], ids=["outlier", "column"])
def test_one_part_is_far_larger(default, part, n_features):
    rows = blobs(120, n_features)
    rows[part] *= 1e6
    model = default().fit(rows)
    assert_right(model, rows)
    assert_keeps_clusters(model, CLUSTERS, slice(1, None))


@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_too_few_rows_give_a_result_or_name_the_parameter(name, default, n_rows):
    rows = X[:n_rows]
    if name == "UMAP":
        assert_right(default().fit(rows), rows)
        return
    names = {"KMeans": "n_clusters", "TSNE": "perplexity", "HDBSCAN": "min_samples"}
    with pytest.raises(ValueError, match=names.get(name, "n_neighbors") + "|1 sample|n_samples=1"):
        default().fit_transform(rows)


def test_one_feature(default):
    rows = blobs(120, 1) + np.linspace(0, 1, 120, dtype=np.float32)[:, None]
    model = default().fit(rows)
    assert_right(model, rows)
    assert_keeps_clusters(model, CLUSTERS)


@pytest.mark.parametrize(("n_rows", "n_features", "size"), [(127, 33, 31), (129, 31, 33)])
def test_sizes_one_off_a_tile_edge(name, quick, n_rows, n_features, size):
    parameter = {"KMeans": "n_clusters", "TSNE": "perplexity", "HDBSCAN": "min_samples"}
    rows = blobs(n_rows, n_features)
    assert_right(quick(**{parameter.get(name, "n_neighbors"): size}).fit(rows), rows)


def test_any_dense_holder_gives_the_plain_result_and_is_not_changed(quick, tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    views = [np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X[::-1].copy()[::-1]]
    unaligned = np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)
    for plain, holders in [
        (X, [*views, mapped, unaligned, X.astype(">f4")]),
        (np.float64(X), [np.uint8(X), np.float16(X), X.tolist()]),
        (np.float64(X % 2), [X % 2 == 1]),
    ]:
        model = quick()
        expected = fitted_answer(model, plain), dense(model.transform(plain))
        for holder in holders:
            assert_array_equal(fitted_answer(model, holder), expected[0])
            assert_array_equal(dense(model.transform(holder)), expected[1])
            assert_array_equal(holder, plain)


@pytest.mark.parametrize("kind", ["mixed", "nullable", "arrow", "polars"])
def test_a_data_frame_gives_the_plain_result_and_keeps_its_names(name, kind):
    frame = pd.DataFrame(np.float64(X)).add_prefix("x").astype({"x0": "uint8", "x1": "float32"})
    if kind == "nullable":
        frame = frame.astype({"x2": "Int64", "x3": "Float32"})
    elif kind == "arrow":
        pytest.importorskip("pyarrow")
        frame = frame.convert_dtypes(dtype_backend="pyarrow")
    elif kind == "polars":
        frame = pytest.importorskip("polars").DataFrame({x: frame[x].to_numpy() for x in frame})
    model = build(name, "cpu", quick=True)
    assert_array_equal(fitted_answer(model, np.float64(X)), fitted_answer(model, frame))
    assert list(model.feature_names_in_) == list(frame.columns)


def test_a_text_column_is_named(name):
    with pytest.raises(ValueError, match="colour"):
        build(name, "cpu", quick=True).fit(pd.DataFrame(X).add_prefix("x").assign(colour="red"))


def untidy(matrix):
    """The same CSR matrix with each entry in two halves, unsorted, beside zeros and with int64."""
    entries, rng = matrix.tocoo(), np.random.default_rng(0)
    rows = np.r_[entries.row, entries.row, np.arange(1, matrix.shape[0])]
    columns = np.r_[entries.col, entries.col, np.zeros(matrix.shape[0] - 1, int)]
    values = np.r_[entries.data / 2, entries.data / 2, np.zeros(matrix.shape[0] - 1, matrix.dtype)]
    order = np.lexsort((rng.random(len(rows)), rows))
    indptr = np.searchsorted(rows[order], np.arange(matrix.shape[0] + 1))
    return sparse.csr_array((values[order], columns[order], indptr), matrix.shape)


def test_any_sparse_holder_gives_the_right_result_and_is_not_changed(default, quick):
    rows = np.where(X > 100, X, 0)
    rows[0] = 0
    plain = sparse.csr_matrix(rows)
    messy = untidy(plain)
    for holder in (plain, messy):
        before = holder.data.copy(), holder.indices.copy()
        model = default().fit(holder)
        assert_right(model, holder)
        assert_keeps_clusters(model, CLUSTERS, slice(1, None))
        assert_array_equal((holder.data, holder.indices), before)
    expected = fitted_answer(quick(), plain)
    for holder in (plain.tocsc(), sparse.coo_array(plain)):
        assert_array_equal(fitted_answer(quick(), holder), expected)


def test_indices_that_were_changed_in_place_after_a_fit(quick):
    rows = sparse.csr_array(np.where(X > 100, X, 0))
    model = quick().fit(rows)
    rows.indices[:] = (11 - rows.indices) // 2  # now unsorted, and with repeats
    assert_right(model.fit(rows), rows)


def test_sparse_rows_are_never_densified(name):
    narrow = sparse.csr_array(blobs(600))
    rows = sparse.csr_array((narrow.data, narrow.indices * 4000, narrow.indptr), (600, 50_000))
    model = build(name, "cpu", quick=True).fit(rows)  # compiling takes memory too
    model.transform(rows)
    with traced_memory():
        model.fit(rows).transform(rows)
        assert tracemalloc.get_traced_memory()[1] < 4 * 600 * 50_000 / 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "label"), [(np.nan, -3), (np.inf, -2), (-np.inf, -2)])
def test_values_that_are_not_finite(name, quick, value, label, form):
    rows = X.copy()
    rows[-1, -1] = value
    model = quick().fit(form(X))
    for method in ("predict", "fit_predict") if name == "HDBSCAN" else ():
        assert getattr(model, method)(form(rows))[-1] == label
    for method in ("transform", "fit") if name != "HDBSCAN" else ():
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            getattr(model, method)(form(rows))


@FEATURES
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_rows_with_no_direction(name, quick, metric, n_features):
    if (name, metric) == ("KMeans", "correlation"):
        pytest.skip("not one of its metrics")
    rows = blobs(120, n_features) + np.linspace(0, 1, 120 * n_features, dtype="f").reshape(120, -1)
    rows[[3, 50]] = 0
    assert_right(quick(metric=metric).fit(rows), rows)


@FEATURES
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angles_between_rows_whose_differences_overflow(name, quick, metric, n_features):
    if (name, metric) == ("KMeans", "correlation"):
        pytest.skip("not one of its metrics")
    rows = np.float32(np.random.default_rng(0).uniform(-3e38, 3e38, (120, n_features)))
    assert_right(quick(metric=metric).fit(rows), rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lightest", [1e-20, 1e-50, 1e-300])
def test_weights_of_any_range(device_name, lightest, dtype):
    rows, weights = X.astype(dtype), np.float64([1e30, 1, lightest])[CLUSTERS]
    model = build("KMeans", device_name, n_clusters=3, init=rows[:3])
    means = [rows[cluster == CLUSTERS].mean(axis=0) for cluster in range(3)]
    assert_allclose(model.fit(rows, sample_weight=weights).cluster_centers_, means, 1e-6)


@pytest.fixture
def precomputed(name, quick):
    if name == "KMeans":
        pytest.skip("takes no distances")
    return quick(
        metric="precomputed", **{"TSNE": {"init": "random", "perplexity": 4}}.get(name, {})
    )


def nearest_graph(distances, k):
    columns = np.argsort(distances, axis=1, kind="stable")[:, :k]
    values = np.take_along_axis(distances, columns, axis=1)
    indptr = np.arange(0, columns.size + 1, k)
    return sparse.csr_array((values.ravel(), columns.ravel(), indptr), distances.shape)


def test_stored_zeros_in_a_graph_are_neighbours(name, precomputed):
    rows = np.vstack([X[:40], X[:5]])
    result = precomputed.fit_transform(nearest_graph(np.float32(cdist(rows, rows)), 25))
    if name == "KNeighborsTransformer":
        assert_array_equal(result.indices.reshape(45, -1)[:5, 1], np.arange(40, 45))
    else:
        assert_array_equal(result[40:], result[:5])


def test_bad_distances_are_named(precomputed):
    distances = np.float32(cdist(X, X))
    for bad, cause in [
        (distances[:, :-1], "shape"),
        (distances[:-1], "shape"),
        (-distances, "Negative"),
        (nearest_graph(distances, 2), "neighbo"),
    ]:
        with pytest.raises(ValueError, match=cause):
            precomputed.fit_transform(bad)
    precomputed.fit(distances)
    for bad, cause in [
        (distances[:5, :-1], "features"),
        (-distances[:5], "Negative"),
        (nearest_graph(distances, 2)[:5], "neighbo"),
    ]:
        with pytest.raises(ValueError, match=cause):
            precomputed.transform(bad)


def test_a_seed_gives_the_same_bits_at_any_thread_count(quick, device_name):
    rows = blobs(300 if device_name.startswith("opencl:cpu") else 2500)
    first, *others = (quick(n_jobs=n_jobs).fit_transform(rows) for n_jobs in (1, None, None))
    for other in others:
        assert (other != first).sum() == 0


def test_a_new_row_gets_one_answer_in_any_batch(default):
    model = default().fit(X)
    whole, order = dense(model.transform(NEW)), np.random.default_rng(0).permutation(len(NEW))
    assert_array_equal(dense(model.transform(NEW[order])), whole[order])
    for row in (0, 7, 29):
        assert_array_equal(dense(model.transform(NEW[[row]])), whole[[row]])
    beside_an_outlier = np.vstack([NEW, NEW[:1] * np.float32(1e8)])
    assert_array_equal(dense(model.transform(beside_an_outlier))[:-1], whole)


def test_a_rounded_training_row_keeps_its_place_or_label(name, default):
    model = default()
    fitted, rounded = fitted_answer(model, X), np.nextafter(X, np.float32(np.inf))
    if name == "KNeighborsTransformer":
        distances, indices = model.kneighbors(rounded)
        assert_array_equal(indices[:, 0], np.arange(len(X)))
        assert_allclose(distances, model.kneighbors(X)[0], atol=1e-4)
    else:
        assert_array_equal(getattr(model, "predict", model.transform)(rounded), fitted)


def test_a_masked_value_is_missing(name, quick):
    rows = np.ma.masked_array(X, np.zeros(X.shape, bool))
    assert_array_equal(fitted_answer(quick(), rows), fitted_answer(quick(), X))
    rows.mask[-1, -1] = True
    if name == "HDBSCAN":
        assert quick().fit_predict(rows)[-1] == -3
    else:
        with pytest.raises(ValueError, match="NaN"):
            quick().fit(rows)
