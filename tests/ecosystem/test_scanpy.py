"""The scanpy recipe, with the real scanpy."""

import numpy as np
import pytest
from sklearn.manifold import trustworthiness

from sklearn_gpu_manifold import TSNE
from tests.pages import ROOT, run_page


@pytest.fixture(scope="module")
def adata(tmp_path_factory):
    return run_page(ROOT / "docs/scanpy.md", tmp_path_factory.mktemp("page"))["adata"]


def test_connectivities_are_those_of_scanpys_own_search(adata):
    import scanpy

    theirs = scanpy.pp.neighbors(adata, n_neighbors=15, copy=True).obsp["connectivities"]
    assert theirs.nnz > 14 * adata.n_obs
    assert abs(adata.obsp["connectivities"] - theirs).max() < 1e-3


@pytest.mark.parametrize("key", ["X_umap", "X_tsne"])
def test_layouts_keep_the_neighbours(adata, key):
    assert trustworthiness(adata.obsm["X_pca"], adata.obsm[key]) > 0.98


def test_the_patched_tsne_is_ours(adata):
    ours = TSNE(random_state=0).fit_transform(adata.obsm["X_pca"])
    assert np.array_equal(adata.obsm["X_tsne"], ours)
