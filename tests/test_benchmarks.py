"""The benchmark's scores can tell wrong from right, and its results reach the tables."""

import json

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from benchmarks import measure, quality, records, rows
from benchmarks.__main__ import main
from benchmarks.workloads import mixture

X, _ = mixture(300, 6)


def test_recall_counts_wrong_and_repeated_neighbors():
    indices = NearestNeighbors(n_neighbors=20).fit(X).kneighbors(X)[1]
    assert quality.recall(X, indices[:, :16]) == 1
    assert quality.recall(X, indices[:, 4:]) == pytest.approx(0.75, abs=1e-3)  # a tie may count
    assert quality.recall(X, indices[:, :8].repeat(2, axis=1)) == 0.5


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_inertia(kind):
    data = kind(np.maximum(X, 0))
    model = KMeans(5, random_state=0).fit(data)
    found = quality.inertia(data, model.cluster_centers_, model.labels_)
    assert found == pytest.approx(model.inertia_, rel=1e-5)


def test_choosing_rows():
    def names(*patterns, on_gpu=False):
        return [row.name for row in rows.choose_rows(list(patterns), on_gpu)]

    assert names("*/glosses", "umap/glosses") == ["umap/glosses", "tsne/glosses"]
    assert names("neighbors", on_gpu=True) == ["neighbors/fashion", "neighbors/mixture-1000000x128"]
    assert not set(names()) & set(names("scale"))
    with pytest.raises(ValueError, match="'umpa'"):
        names("umpa")


@pytest.mark.parametrize("task", rows.TASKS)
def test_a_row_is_timed_scored_and_split(task, tmp_path):
    name = f"{task}/mixture-400x20"
    assert main([name, "--no-peers", "--repeats=1", f"--results={tmp_path}"]) == 0
    entry = json.loads((tmp_path / "cpu.json").read_text())["rows"][name][records.OURS]
    assert len(entry["calls"]) == 1
    assert entry["scores"]
    assert set(entry["stages"]) - {"other"}
    assert not hasattr(measure.DeviceEstimator._checked, "__wrapped__")


def test_results_are_merged_and_tabulated(tmp_path, monkeypatch):
    row = rows.Row("kmeans", "mixture-400x20")
    monkeypatch.setattr(records, "ALL_ROWS", [row])
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- tables: start -->\nstale\n<!-- tables: end -->\nAfter\n")
    common = [row.name, "--repeats=1", f"--results={tmp_path}"]
    for option, mark in [("--peer=scikit-learn", "x |"), ("--no-peers", "x † |")]:
        assert main([*common, option, f"--pictures={tmp_path}"]) == 0
        records.write_tables(tmp_path, page)
        lines = page.read_text(encoding="utf-8").splitlines()
        assert (lines[0], lines[-1], "stale" in lines) == ("Before", "After", False)
        (comparison,) = (line for line in lines if "| scikit-learn |" in line)
        assert comparison.endswith(mark)
    assert (tmp_path / "kmeans-mixture-400x20.png").exists()
