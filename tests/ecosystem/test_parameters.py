"""The migration page names every parameter of a peer that the estimators do not take."""

import inspect

import pytest
from sklearn import cluster, manifold, neighbors

import sklearn_gpu_manifold
from tests.pages import ROOT


def not_taken(peer):
    ours = getattr(sklearn_gpu_manifold, peer.__name__)
    return inspect.signature(peer).parameters.keys() - inspect.signature(ours).parameters.keys()


@pytest.mark.parametrize(
    "peer", [cluster.KMeans, cluster.HDBSCAN, manifold.TSNE, neighbors.KNeighborsTransformer]
)
def test_scikit_learns_are_all_taken(peer):
    assert not not_taken(peer)


@pytest.mark.parametrize(("module", "name"), [("hdbscan", "HDBSCAN"), ("umap", "UMAP")])
def test_the_other_peers_are_taken_or_named(module, name):
    page = (ROOT / "docs/migration.md").read_text(encoding="utf-8")
    names = not_taken(getattr(pytest.importorskip(module), name)) - {"kwargs"}
    assert not [name for name in names if f"`{name}`" not in page and f"`{name}=" not in page]
