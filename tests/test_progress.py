"""`verbose=True` shows a bar for each stage and the package's log, and leaves logging as it was."""

import logging

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold import HDBSCAN, TSNE, UMAP, KMeans, KNeighborsTransformer
from sklearn_gpu_manifold.backend import kernel, select_device
from sklearn_gpu_manifold.progress import reporting

X = make_blobs(120, 11, random_state=0)[0].astype(np.float32)
LOGGER = logging.getLogger("sklearn_gpu_manifold")


def forget_pytests_handlers(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])


@pytest.mark.parametrize(
    ("estimator", "shown"),
    [
        (KMeans(3), ["Seeding: 100%", "Lloyd's iterations: 100%"]),
        (UMAP(n_epochs=11), ["Finding neighbours: 100%", "Searching exactly", "11/11"]),
        (TSNE(perplexity=5, max_iter=250), ["Optimising the layout: 100%", "250/250"]),
        (HDBSCAN(), ["Building the spanning tree: 100%"]),
        (KNeighborsTransformer(), ["Indexing the rows: 100%"]),
    ],
)
def test_verbose_shows_the_stages_and_the_choices(estimator, shown, capsys, monkeypatch):
    forget_pytests_handlers(monkeypatch)
    estimator.set_params(verbose=False).fit(X)
    assert capsys.readouterr() == ("", "")
    estimator.set_params(verbose=True).fit(X)
    printed = capsys.readouterr().err
    for text in [*shown, f"Fitting {type(estimator).__name__} on cpu."]:
        assert text in printed
    assert (LOGGER.level, LOGGER.handlers) == (logging.NOTSET, [])


def test_a_program_that_logs_gets_the_records_there(caplog, capsys):
    KMeans(3, verbose=True).fit(X)
    assert "Fitting KMeans on cpu." in caplog.text
    assert "Fitting" not in capsys.readouterr().err


def test_tqdm_kwds_reach_the_bars(capsys):
    UMAP(n_epochs=11, verbose=True, tqdm_kwds={"disable": True}).fit(X)
    assert "%" not in capsys.readouterr().err


@kernel
def _fill(index, values):
    values[index] = index


def test_a_compile_says_so(capsys, monkeypatch, tmp_path):
    forget_pytests_handlers(monkeypatch)
    monkeypatch.setenv("SKLEARN_GPU_MANIFOLD_CACHE", str(tmp_path))
    with reporting(True):
        select_device("cpu").for_each(_fill, 3, np.zeros(3, np.int32))
    assert "Compiling _fill" in capsys.readouterr().err
