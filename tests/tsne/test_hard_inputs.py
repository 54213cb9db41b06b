"""Inputs on which t-SNE libraries have given NaN, wrong pictures or no answer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

from sklearn_gpu_manifold.tsne import grid, repulsion

DIGITS = np.float32(load_digits().data[:300])


@pytest.mark.parametrize("method", ["exact", "fft", "barnes_hut"])
def test_constant_data(tsne, method):
    rows = np.ones((150, 64), np.float32)
    model = tsne(method=method)
    with pytest.warns(RuntimeWarning, match="constant"):
        embedding = model.fit_transform(rows)
    assert np.isfinite([*embedding[0], model.kl_divergence_]).all()
    assert (embedding == embedding[0]).all()
    assert_array_equal(model.transform(rows[:3]), embedding[:3])
    assert np.abs(tsne(method=method, init=np.zeros((150, 2))).fit_transform(rows)).max() < 1e-9


@pytest.mark.parametrize("n_copies", [3, 300])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_duplicates_share_a_place_and_spoil_no_other(tsne, n_copies, metric):
    rows = np.vstack([DIGITS, np.tile(DIGITS[5], (n_copies, 1))])
    given = np.float32(cdist(rows, rows)) if metric == "precomputed" else rows
    model = tsne(metric=metric, init="random").fit(given)
    assert (model.embedding_[300:] == model.embedding_[5]).all()
    assert trustworthiness(DIGITS, model.embedding_[:300]) > 0.985
    assert_array_equal(model.transform(given[290:]), model.embedding_[290:])


@pytest.mark.parametrize("kind", ["wide", "outlier"])
@pytest.mark.usefixtures("quick_launches")
def test_a_far_flung_start_keeps_the_grid_bounded(tsne, kind, monkeypatch):
    sides = [0]

    def watched(device, space, layout, n_points):
        sides.append(max(layout.rows, layout.columns))
        return grid.Grid(device, space, layout, n_points)

    monkeypatch.setattr(repulsion, "Grid", watched)
    start = np.random.default_rng(0).uniform(-1, 1, (300, 2)) * (1000 if kind == "wide" else 1)
    start[0] = 1000 if kind == "wide" else 1e5
    found, exact = (tsne(method=method, init=start).fit(DIGITS) for method in ("fft", "auto"))
    assert max(sides) <= 2048
    assert found.kl_divergence_ == pytest.approx(exact.kl_divergence_, rel=0.01)
    if kind == "outlier":
        assert trustworthiness(DIGITS[1:], found.embedding_[1:]) > 0.98


@pytest.mark.usefixtures("quick_launches")
def test_a_far_outlier_in_the_start_merges_no_other_points(tsne):
    start = 1e-4 * np.random.default_rng(0).standard_normal((300, 2))
    start[0] = 1e8
    assert trustworthiness(DIGITS[1:], tsne(init=start).fit_transform(DIGITS)[1:]) > 0.98


@pytest.mark.filterwarnings("error:The rows are constant")
@pytest.mark.usefixtures("quick_launches")
def test_a_large_constant_column_keeps_the_pca_start(tsne):
    rows = np.column_stack([DIGITS, np.full(300, 1.7e18)])
    assert trustworthiness(DIGITS, tsne().fit_transform(rows)) > 0.985


def test_distances_that_are_not_finite_are_refused(tsne):
    rows = DIGITS[:40]
    with pytest.raises(ValueError, match="too large for float32"):
        tsne().fit(rows * np.float32(1e37))
    model = tsne(metric=lambda a, b: np.abs(np.sqrt(a) - np.sqrt(b)).sum()).fit(rows)
    for method in (model.transform, model.fit):
        with np.errstate(invalid="ignore"), pytest.raises(ValueError, match="are NaN"):
            method(-rows)


@pytest.mark.usefixtures("quick_launches")
def test_constant_columns_under_seuclidean(tsne):
    varying = DIGITS[:, np.ptp(DIGITS, axis=0) > 0]
    assert varying.shape[1] < DIGITS.shape[1]
    embedding = tsne(metric="seuclidean").fit_transform(DIGITS)
    assert trustworthiness(varying, embedding, metric="seuclidean") > 0.96


@pytest.mark.parametrize(
    "change",
    [lambda x: x + 1e6, lambda x: x * 1e-12, lambda x: x * 1e18, lambda x: np.float64(x) * 1e-100],
    ids=["shifted", "tiny", "huge", "tiny float64"],
)
@pytest.mark.usefixtures("quick_launches")
def test_shift_and_scale_cost_no_quality(tsne, change):
    assert trustworthiness(DIGITS, tsne().fit_transform(change(DIGITS))) > 0.985


def test_a_far_outlier_spoils_no_other_row(tsne):
    rows = DIGITS.copy()
    rows[0] = 1e8
    assert trustworthiness(DIGITS[1:], tsne().fit_transform(rows)[1:]) > 0.985


@pytest.mark.usefixtures("quick_launches")
def test_a_hub_stays_among_its_neighbors(tsne):
    rows = np.random.default_rng(0).standard_normal((2000, 64), np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows[0] = 0
    radii = np.linalg.norm(tsne().fit_transform(rows), axis=1)
    assert radii.max() < 5 * np.median(radii)


@pytest.mark.parametrize("method", ["exact", "fft", "barnes_hut"])
@pytest.mark.parametrize("n_rows", [2, 3])
@pytest.mark.usefixtures("quick_launches")
def test_very_few_rows(tsne, method, n_rows):
    model = tsne(method=method, perplexity=1).fit(DIGITS[:n_rows])
    assert np.isfinite(model.embedding_).all()
    assert np.isfinite(model.transform(DIGITS[5:7])).all()


def test_one_row_is_refused(tsne):
    with pytest.raises(ValueError, match="1 sample"):
        tsne(perplexity=0.5).fit(DIGITS[:1])


@pytest.mark.usefixtures("quick_launches")
def test_one_feature_fills_both_axes(tsne):
    rows = np.random.default_rng(0).standard_normal((100, 1))
    embedding = tsne().fit_transform(rows)
    assert np.ptp(embedding, axis=0).all()
    assert trustworthiness(rows, embedding) > 0.99


@pytest.mark.usefixtures("quick_launches")
def test_sparse_rows(tsne):
    model = tsne().fit(sparse.csc_array(DIGITS))
    assert trustworthiness(DIGITS, model.embedding_) > 0.985
    assert_array_equal(model.transform(DIGITS[:9]), model.embedding_[:9])


def test_the_start_is_not_changed(tsne):
    start = np.random.default_rng(0).standard_normal((100, 2), np.float32)
    before = start.copy()
    tsne(init=start).fit(DIGITS[:100])
    assert_array_equal(start, before)
