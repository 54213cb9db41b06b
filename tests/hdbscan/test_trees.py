"""The trees as arrays, data frames and pictures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold import HDBSCAN
from tests.hdbscan import reference

# Four runs of rows with equal gaps between them: the root splits in four at once.
RUNS = (np.arange(4)[:, None] * 12 + [0, 2, 3, 4, 5, 7]).reshape(-1, 1)


@pytest.fixture
def model():
    return HDBSCAN(4, min_samples=1, device="cpu").fit(RUNS)


@pytest.fixture
def axis():
    return pytest.importorskip("matplotlib.figure").Figure().add_subplot()


def test_a_tie_is_one_split_and_several_merges(model):
    edges = model.condensed_tree_.to_numpy()
    assert edges[edges["child_size"] > 1].tolist() == [
        (24, child, 0.2, 6) for child in range(25, 29)
    ]
    assert sorted(edges["child"][edges["child_size"] == 1]) == list(range(24))
    merges = model.single_linkage_tree_.to_numpy()
    assert hierarchy.is_valid_linkage(merges)
    assert_array_equal(merges[-3:, 2], 5)
    assert reference.same_partition(hierarchy.fcluster(merges, 4, "distance"), model.labels_)
    assert_array_equal(model.single_linkage_tree_.get_clusters(5), model.labels_)


def test_data_frames_hold_the_arrays(model):
    pytest.importorskip("pandas")
    condensed, linkage = model.condensed_tree_, model.single_linkage_tree_
    assert_array_equal(condensed.to_pandas().to_records(index=False), condensed.to_numpy())
    columns = ["left_child", "right_child", "distance", "size"]
    assert_array_equal(linkage.to_pandas()[columns], linkage.to_numpy())
    assert_array_equal(linkage.to_pandas()["parent"], np.arange(24, 47))
    spanning = model.minimum_spanning_tree_
    assert_array_equal(spanning.to_pandas()[["from", "to", "distance"]], spanning.to_numpy())


def test_a_split_in_four_is_drawn_side_by_side(model, axis):
    model.condensed_tree_.plot(axis=axis, select_clusters=True, label_clusters=True)
    bars, splits = axis.collections
    boxes = [path.get_extents() for path in bars.get_paths()]
    children = sorted((box.x0, box.x1) for box in boxes if box.y0 == 0.2)
    assert_allclose(np.diff(children), [[6]] * 4)
    assert (np.diff(np.ravel(children)) > 0).all()
    assert len(splits.get_segments()) == len(axis.patches) == len(axis.texts) == 4


@pytest.mark.parametrize(
    ("mode", "p", "n_branches"), [(None, 0, 46), ("lastp", 4, 6), ("level", 1, (4, 6))]
)
def test_dendrogram_is_truncated(model, axis, mode, p, n_branches):
    model.single_linkage_tree_.plot(axis, truncate_mode=mode, p=p)
    assert len(axis.collections[0].get_segments()) in np.ravel(n_branches)


@pytest.mark.parametrize("n_features", [1, 2, 3])
@pytest.mark.parametrize("min_cluster_size", [5, 999])
def test_trees_with_duplicates_and_missing_rows_are_drawn(axis, n_features, min_cluster_size):
    X = make_blobs(200, n_features, random_state=0)[0]
    X[:20], X[30] = X[0], np.nan
    model = HDBSCAN(min_cluster_size, min_samples=5, device="cpu").fit(X)
    model.minimum_spanning_tree_.plot(axis)
    assert len(axis.collections[0].get_segments()) == 198
    model.condensed_tree_.plot(axis=axis, log_size=True, cmap="none")
    model.single_linkage_tree_.plot(axis, colorbar=False)
    axis.figure.draw_without_rendering()
    assert np.isfinite(axis.dataLim.bounds).all()


def test_precomputed_distances_have_no_coordinates(axis):
    model = HDBSCAN(metric="precomputed", device="cpu").fit(cdist(RUNS, RUNS))
    with pytest.raises(ValueError, match="no coordinates"):
        model.minimum_spanning_tree_.plot(axis)
    assert not hasattr(model, "exemplars_")
