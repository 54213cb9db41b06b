"""The estimator's parameters, attributes and `transform`."""

import logging
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import manifold
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.manifold._t_sne import _joint_probabilities, _joint_probabilities_nn
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from sklearn_gpu_manifold import TSNE
from tests.tsne import reference

DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS = np.float32(DIGITS)
ROWS = np.random.default_rng(0).standard_normal((80, 3))


@parametrize_with_checks([TSNE(perplexity=2, max_iter=250, device="cpu")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_takes_scikit_learns_parameters_and_defaults():
    assert (manifold.TSNE().get_params() | {"method": "auto"}).items() < TSNE().get_params().items()


@pytest.mark.parametrize(
    ("method", "n_components", "least"),
    [
        ("auto", 1, 0.96),
        ("auto", 2, 0.99),
        ("fft", 2, 0.99),
        ("barnes_hut", 3, 0.99),
        ("exact", 5, 0.99),
    ],
)
def test_digits_keep_their_neighbors(tsne, method, n_components, least):
    embedding = tsne(n_components=n_components, method=method).fit_transform(DIGITS[:400])
    assert (embedding.shape, embedding.dtype) == ((400, n_components), np.float32)
    assert trustworthiness(DIGITS[:400], embedding) > least


def test_converges_as_far_as_scikit_learn():
    ours = TSNE(device="cpu", max_iter=500, random_state=0).fit(DIGITS[:400])
    with threadpool_limits(1):
        theirs = manifold.TSNE(max_iter=500, random_state=0).fit(DIGITS[:400])
    assert ours.kl_divergence_ < 1.02 * theirs.kl_divergence_
    assert (ours.n_iter_, ours.learning_rate_) == (theirs.n_iter_, theirs.learning_rate_)


@pytest.mark.parametrize(
    ("method", "n_components", "dof"), [("auto", 2, None), ("exact", 3, None), ("auto", 2, 0.5)]
)
@pytest.mark.usefixtures("quick_launches")
def test_divergence_is_that_of_the_result(tsne, method, n_components, dof):
    model = tsne(method=method, n_components=n_components, dof=dof, perplexity=5, exaggeration=2)
    if method == "exact":
        affinities = squareform(_joint_probabilities(cdist(ROWS, ROWS, "sqeuclidean"), 5, 0))
    else:
        graph = kneighbors_graph(ROWS, 16, mode="distance").power(2)
        affinities = _joint_probabilities_nn(graph, 5, 0).toarray()
    expected = reference.divergence(affinities, model.fit_transform(ROWS), dof)
    assert model.kl_divergence_ == pytest.approx(expected, rel=2e-4)


@pytest.mark.usefixtures("quick_launches")
def test_exaggeration_and_heavy_tails_tighten_clusters(tsne):
    def tightness(**parameters):
        distances = pdist(tsne(**parameters).fit_transform(DIGITS[:300]))
        return np.median(distances[pdist(LABELS[:300, None]) == 0]) / np.median(distances)

    usual = tightness()
    assert tightness(exaggeration=3) < 0.8 * usual
    assert tightness(dof=0.5) < 0.95 * usual


@pytest.mark.usefixtures("quick_launches")
def test_stopping_rules_and_log(tsne, caplog):
    with caplog.at_level(logging.INFO, "sklearn_gpu_manifold.tsne"):
        assert tsne().fit(ROWS).n_iter_ == 299
        assert not caplog.text
        model = tsne(verbose=1, max_iter=1000, min_grad_norm=0).fit(ROWS)
        logged = re.findall(r"divergence ([\d.]+),", caplog.text)
        assert float(logged[-1]) == pytest.approx(model.kl_divergence_, abs=1e-4)

        assert tsne(verbose=1, min_grad_norm=1e3).fit(ROWS).n_iter_ == 99  # once in each phase
        assert "the gradient norm is at most 1000" in caplog.text
        wild = tsne(verbose=1, max_iter=5000, learning_rate=1e8, n_iter_without_progress=0)
        assert wild.fit(ROWS).n_iter_ < 1000
        assert "no progress in the last 0 iterations" in caplog.text


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
@pytest.mark.usefixtures("quick_launches")
def test_a_metric_equals_its_precomputed_distances(tsne, metric):
    common = {"init": 5 * ROWS[:, :2], "learning_rate": 0.5, "max_iter": 250, "perplexity": 5}
    direct = tsne(metric=metric, **common).fit(ROWS)
    given = tsne(metric="precomputed", **common).fit(cdist(ROWS, ROWS, metric))
    assert_allclose(direct.embedding_, given.embedding_, atol=1e-3)
    new = ROWS[:9] + 0.3
    assert_allclose(direct.transform(new), given.transform(cdist(new, ROWS, metric)), atol=0.01)


def test_transform_from_a_sparse_graph(tsne):
    graph = kneighbors_graph(ROWS, 17, mode="distance", include_self=True)
    model = tsne(metric="precomputed", init="random", perplexity=5).fit(graph)
    assert_array_equal(model.transform(graph), model.embedding_)
    distances = cdist(ROWS[:5] + 0.2, ROWS)
    assert_array_equal(model.transform(sparse.csr_array(distances)), model.transform(distances))


@pytest.mark.parametrize(("method", "n_components"), [("barnes_hut", 2), ("auto", 2), ("auto", 5)])
def test_transform(tsne, method, n_components):
    train, new = DIGITS[:400], DIGITS[400:500]
    model = tsne(method=method, n_components=n_components)
    pipeline = make_pipeline(model, KNeighborsClassifier()).fit(train, LABELS[:400])
    in_full_space = KNeighborsClassifier().fit(train, LABELS[:400]).score(new, LABELS[400:500])
    assert pipeline.score(new, LABELS[400:500]) > in_full_space - 0.04

    places = model.transform(new)
    assert cdist(places, model.embedding_).min() > 0
    assert_array_equal(model.transform(new[::-3]), places[::-3])
    assert_array_equal(model.transform(new[7:8]), places[7:8])
    assert_array_equal(model.transform(train[::-7]), model.embedding_[::-7])
    assert_array_equal(model.transform(np.float64(train[:9]) * (1 + 1e-6)), model.embedding_[:9])
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(new), places)

    model.embedding_ *= -1
    assert_allclose(np.median(np.abs(model.transform(new) + places)), 0, atol=0.01)
    model.embedding_ = model.embedding_[:10]
    with pytest.raises(ValueError, match="embedding_ must have the shape"):
        model.transform(new)


@pytest.mark.parametrize("method", ["auto", "fft", "barnes_hut"])
@pytest.mark.usefixtures("quick_launches")
def test_a_seed_fixes_the_bits(tsne, method):
    first, again, other = (
        tsne(method=method, init="random", max_iter=250, **more).fit_transform(DIGITS[:200])
        for more in ({"n_jobs": 1}, {"n_jobs": 2}, {"random_state": 1})
    )
    assert_array_equal(first, again)
    assert (first != other).all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"perplexity": 80}, r"perplexity \(80\) must be less than n_samples \(80\)"),
        ({"method": "fft", "n_components": 3}, "'n_components' should be at most 2"),
        ({"init": np.zeros((79, 2))}, r"init must have the shape .* \(80, 2\)"),
        ({"init": np.full((80, 2), np.nan)}, "init contains NaN"),
        ({"init": np.full((80, 2), 1e30)}, "init must lie within"),
        ({"dof": 0}, "'dof' parameter"),
        ({"exaggeration": 0}, "'exaggeration' parameter"),
        ({"learning_rate": 1e39}, "'learning_rate' parameter"),
        ({"method": "quick"}, "'method' parameter"),
    ],
)
def test_bad_parameters(parameters, message):
    model = TSNE(**parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(ROWS)
    assert not hasattr(model, "n_features_in_")
