"""The steps after the search, from a spanning tree that is found by brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy as scipy_hierarchy
from scipy.spatial.distance import cdist, pdist
from sklearn import cluster
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold.backend import select_device
from sklearn_gpu_manifold.hdbscan.condense import condense
from sklearn_gpu_manifold.hdbscan.dendrogram import by_contraction, by_sweep, single_linkage
from sklearn_gpu_manifold.hdbscan.linkage import SpanningTree, labels_at_cut
from sklearn_gpu_manifold.hdbscan.selection import label_rows, select_clusters
from tests.hdbscan import reference

HOST = select_device("cpu")
BLOBS = make_blobs(400, centers=9, cluster_std=np.linspace(0.3, 1.5, 9), random_state=3)[0]


@pytest.fixture(scope="module")
def untied_tree():
    """With one sample a core, weights are plain distances, and no two are equal."""
    return reference.spanning_tree(cdist(BLOBS, BLOBS), 1)


@pytest.mark.parametrize("seed", range(12))
def test_equal_weights_merge_at_once(device, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(rng.integers(6, 30), size=(120, 2))
    min_samples, min_cluster_size = rng.integers(1, 5), rng.integers(2, 9)
    distances = cdist(X, X)
    edges = reference.spanning_tree(distances, min_samples)
    tree = condense(device, edges, by_contraction(device, edges), min_cluster_size)

    members = [set(np.flatnonzero(tree.homes == number)) for number in range(len(tree.parents))]
    for number in range(len(members) - 1, 0, -1):
        members[tree.parents[number]] |= members[number]
    names = list(map(frozenset, members))
    weights = reference.mutual_reachability(distances, min_samples)[0]
    clusters, exits = reference.condensed(weights, min_cluster_size)
    assert dict(zip(names, zip(tree.births, tree.deaths, strict=True), strict=True)) == clusters
    assert {row: (names[tree.homes[row]], tree.levels[row]) for row in range(len(X))} == exits
    assert_array_equal(tree.sizes, list(map(len, names)))


def assert_selects_as(peer, spanning_tree):
    peer.fit(BLOBS)
    tree = condense(HOST, spanning_tree, by_sweep(spanning_tree), peer.min_cluster_size)
    selection = select_clusters(
        tree,
        peer.cluster_selection_method,
        peer.cluster_selection_epsilon,
        peer.max_cluster_size or None,
        peer.allow_single_cluster,
    )
    labels, probabilities = label_rows(HOST, tree, selection)
    assert reference.same_partition(labels, peer.labels_)
    return probabilities


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("min_cluster_size", [2, 7, 30, 150, 1000])
@pytest.mark.parametrize(
    ("max_cluster_size", "single"), [(None, False), (None, True), (40, False), (300, True)]
)
def test_without_ties_selection_is_scikit_learns(
    untied_tree, method, min_cluster_size, max_cluster_size, single
):
    peer = cluster.HDBSCAN(min_cluster_size, min_samples=1, copy=True)
    peer.set_params(cluster_selection_method=method, max_cluster_size=max_cluster_size)
    probabilities = assert_selects_as(peer.set_params(allow_single_cluster=single), untied_tree)
    assert_allclose(probabilities, peer.probabilities_)


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("epsilon", [0.3, 0.8, 1.5, 9.0])
def test_epsilon_undoes_splits_as_in_the_hdbscan_package(untied_tree, method, epsilon, single):
    """scikit-learn 1.9's own search for epsilon fails on NumPy 2.5."""
    peer = pytest.importorskip("hdbscan").HDBSCAN(4, min_samples=1, algorithm="generic")
    peer.set_params(cluster_selection_method=method, cluster_selection_epsilon=epsilon)
    assert_selects_as(peer.set_params(allow_single_cluster=single), untied_tree)


def test_linkage_is_scipys(untied_tree):
    assert_allclose(single_linkage(untied_tree), scipy_hierarchy.single(pdist(BLOBS)))


@pytest.mark.parametrize("n_edges", [1, 2, 3, 33, 100_000])
@pytest.mark.parametrize("shape", ["rising path", "path", "star", "random"])
def test_a_device_condenses_as_the_host_does(device, shape, n_edges):
    rng, targets = np.random.default_rng(0), np.arange(1, n_edges + 1)
    sources = {"star": 0 * targets, "random": rng.integers(targets)}.get(shape, targets - 1)
    order = targets - 1 if shape == "rising path" else rng.permutation(n_edges)
    ends = sources[order].astype(np.int32), targets[order].astype(np.int32)
    tree = SpanningTree(*ends, np.arange(n_edges, dtype=float), np.zeros(n_edges + 1))
    dendrograms = by_contraction(device, tree), by_sweep(tree)
    for found, expected in zip(*dendrograms, strict=True):
        assert_array_equal(device.download(found), expected)
    hierarchies = map(condense, (device, HOST), (tree, tree), dendrograms, (20, 20))
    for found, expected in zip(*hierarchies, strict=True):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("min_cluster_size", [1, 6])
@pytest.mark.parametrize("cut", [0, 0.4, 100])
def test_cut_is_scikit_learns(untied_tree, cut, min_cluster_size):
    peer = cluster.HDBSCAN(min_samples=1, copy=True).fit(BLOBS)
    expected = peer.dbscan_clustering(cut, min_cluster_size)
    assert reference.same_partition(labels_at_cut(untied_tree, cut, min_cluster_size), expected)
