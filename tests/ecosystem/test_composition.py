"""Each estimator inside scikit-learn's meta-estimators, with data frames going in and out."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone, is_clusterer
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.model_selection import cross_val_score, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_html_repr, get_tags
from sklearn.utils.validation import check_is_fitted

from sklearn_gpu_manifold import HDBSCAN, TSNE, UMAP, KMeans, KNeighborsTransformer

N_ROWS = 120
COLUMNS = [f"x{i}" for i in range(12)]
SETTINGS = {
    UMAP: {"n_epochs": 30, "random_state": 0},
    TSNE: {"max_iter": 250, "perplexity": 10, "random_state": 0},
    KMeans: {"n_clusters": 4, "random_state": 0},
    HDBSCAN: {"min_cluster_size": 10},
    KNeighborsTransformer: {},
}
NAMES_OUT = {
    UMAP: ["umap0", "umap1"],
    TSNE: ["tsne0", "tsne1"],
    KMeans: ["kmeans0", "kmeans1", "kmeans2", "kmeans3"],
    HDBSCAN: ["hdbscan0", "hdbscan1", "hdbscan2", "hdbscan3", "hdbscan_noise"],
    KNeighborsTransformer: [f"kneighborstransformer{i}" for i in range(N_ROWS)],
}


@pytest.fixture(params=SETTINGS, ids=lambda kind: kind.__name__)
def estimator(request, device_name):
    return request.param(**SETTINGS[request.param], device=device_name)


@pytest.fixture
def frame(blobs):
    return pd.DataFrame(blobs[0][:N_ROWS], columns=COLUMNS, index=np.arange(N_ROWS)[::-1] * 3)


@pytest.fixture
def y(blobs):
    return blobs[1][:N_ROWS]


def dense(result):
    return result.toarray() if hasattr(result, "toarray") else np.asarray(result)


def test_a_pipeline_classifies_new_rows(estimator, blobs, y):
    X, truth = blobs
    pipeline = make_pipeline(StandardScaler(), estimator, LogisticRegression())
    assert pipeline.fit(X[:N_ROWS], y).score(X[N_ROWS:200], truth[N_ROWS:200]) > 0.9
    assert list(pipeline[:-1].get_feature_names_out()) == NAMES_OUT[type(estimator)]
    assert type(estimator).__name__ in estimator_html_repr(pipeline)


def test_a_clone_is_unfitted_and_fits_alike(estimator, frame):
    expected = dense(estimator.fit_transform(frame))
    copy = clone(estimator)
    assert copy.get_params() == estimator.get_params()
    with pytest.raises(NotFittedError):
        check_is_fitted(copy)
    with pytest.raises(NotFittedError):
        copy.transform(frame)
    assert np.array_equal(dense(copy.fit_transform(frame.to_numpy())), expected)


def test_column_transformer(estimator, frame):
    mixed = frame.assign(kind=np.resize(["a", "b"], N_ROWS))
    columns = ColumnTransformer([("ours", estimator, COLUMNS), ("one", OneHotEncoder(), ["kind"])])
    result = dense(columns.fit_transform(mixed))
    names = [f"ours__{name}" for name in NAMES_OUT[type(estimator)]]
    assert list(columns.get_feature_names_out()) == [*names, "one__kind_a", "one__kind_b"]
    assert np.array_equal(result[:, :-2], dense(estimator.fit_transform(frame)))
    assert dense(columns.transform(mixed[:7])) == pytest.approx(result[:7], abs=1e-5)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_set_output(estimator, frame, library):
    given = frame if library is pd else pl.DataFrame(frame.to_numpy(), schema=COLUMNS)
    configured = clone(clone(estimator).set_output(transform=library.__name__))
    if isinstance(estimator, KNeighborsTransformer):  # as scikit-learn's own
        with pytest.raises(ValueError, match="sparse"):
            configured.fit_transform(given)
        return
    result = configured.fit_transform(given)
    assert isinstance(result, library.DataFrame)
    assert list(result.columns) == NAMES_OUT[type(estimator)]
    assert np.array_equal(result.to_numpy(), estimator.fit_transform(frame))
    with sklearn.config_context(transform_output=library.__name__):
        new = estimator.transform(given[:7])
        score = estimator.score(given)
    assert isinstance(new, library.DataFrame)
    assert new.equals(configured.transform(given[:7]))
    assert score == configured.score(given) == estimator.score(given)
    if library is pd:
        assert result.index.equals(frame.index)
        assert new.index.equals(frame.index[:7])


def test_feature_names_are_checked(estimator, frame):
    estimator.fit(frame)
    assert list(estimator.feature_names_in_) == COLUMNS
    with pytest.raises(ValueError, match="same order"):
        estimator.transform(frame[COLUMNS[::-1]])
    with pytest.raises(ValueError, match="input_features"):
        estimator.get_feature_names_out(COLUMNS[::-1])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        estimator.transform(frame.to_numpy())
    assert not hasattr(estimator.fit(frame.to_numpy()), "feature_names_in_")


@pytest.mark.filterwarnings("error::UserWarning")
def test_frames_flow_through_our_own_steps(device_name, frame, y):
    umap = UMAP(**SETTINGS[UMAP], device=device_name)
    clusterers = [kind(**SETTINGS[kind], device=device_name) for kind in (KMeans, HDBSCAN)]
    for clusterer in clusterers:
        pipeline = make_pipeline(umap, clusterer).set_output(transform="pandas")
        labels = pipeline.fit_predict(frame)
        assert adjusted_rand_score(y, labels) > 0.95
        assert np.array_equal(pipeline.predict(frame), labels)
        assert list(clusterer.feature_names_in_) == NAMES_OUT[UMAP]
        assert np.isfinite(pipeline.score(frame))
    assert umap.inverse_transform(umap.transform(frame)).shape == frame.shape
    both = make_pipeline(umap, make_union(*clusterers)).fit_transform(frame)
    assert both.shape == (N_ROWS, len(NAMES_OUT[KMeans] + NAMES_OUT[HDBSCAN]))


def test_tags(estimator):
    tags = get_tags(estimator)
    assert is_clusterer(estimator) == isinstance(estimator, KMeans | HDBSCAN)
    assert tags.input_tags.allow_nan == isinstance(estimator, HDBSCAN)
    assert tags.input_tags.sparse
    assert tags.transformer_tags is not None
    assert not tags.input_tags.pairwise
    assert not tags.target_tags.required


def test_cross_validation_splits_precomputed_distances_both_ways(estimator, frame, y):
    if isinstance(estimator, KMeans):
        pytest.skip("KMeans takes no distances")
    estimator.set_params(metric="precomputed")
    if isinstance(estimator, TSNE):
        estimator.set_params(init="random")
    pipeline = make_pipeline(estimator, LogisticRegression())
    scores = cross_val_score(pipeline, pairwise_distances(frame), y, cv=2, error_score="raise")
    assert scores.min() > 0.85


def test_the_graph_serves_scikit_learns_estimators(device_name, blobs):
    X, y = blobs[0], np.random.default_rng(0).integers(3, size=len(blobs[0]))
    graph = KNeighborsTransformer(device=device_name)
    ours = make_pipeline(graph, KNeighborsClassifier(metric="precomputed")).fit(X[:500], y[:500])
    theirs = KNeighborsClassifier().fit(X[:500], y[:500])
    assert np.array_equal(ours.predict_proba(X[500:]), theirs.predict_proba(X[500:]))


@sklearn.config_context(enable_metadata_routing=True)
def test_weights_are_routed_past_a_step_that_takes_none(estimator, frame):
    weights = np.random.default_rng(0).uniform(0.1, 9, N_ROWS)
    if isinstance(estimator, KMeans):
        with pytest.raises(UnsetMetadataPassedError):
            make_pipeline(estimator).fit(frame, sample_weight=weights)
        estimator.set_fit_request(sample_weight=False)
    last = KMeans(3, random_state=0, device=estimator.device)
    last.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    rows = np.arange(N_ROWS)
    result = cross_validate(
        make_pipeline(estimator, last),
        frame,
        cv=[(rows, rows)],
        params={"sample_weight": weights},
        error_score="raise",
    )
    places = estimator.fit_transform(frame)
    expected = last.fit(places, sample_weight=weights).inertia_
    assert -result["test_score"][0] == pytest.approx(expected, rel=1e-4)
    assert last.fit(places).inertia_ < expected / 2
