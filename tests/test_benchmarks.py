"""The benchmark's scores can tell wrong from right, and its results reach the tables."""

import json
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from benchmarks import brute_force, measure, quality, records, rows
from benchmarks.__main__ import main
from benchmarks.workloads import mixture
from sklearn_gpu_manifold.backend import select_device
from tests.hdbscan import reference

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


def test_brute_force_tells_a_minimum_tree_from_others(monkeypatch):
    monkeypatch.setitem(brute_force._PRODUCTS, False, 70 * len(X))

    def check(edges):
        return brute_force.check_tree(select_device("cpu"), X, edges, 5, 8)

    distances = cdist(X, X)
    edges = np.column_stack(reference.spanning_tree(distances, 5)[:3])
    error, labels = check(edges)
    assert error < 1e-12
    assert adjusted_rand_score(labels, HDBSCAN(8, 5, copy=True).fit_predict(X)) > 0.9
    assert check(edges * [1, 1, 1.001])[0] == pytest.approx(1e-3)

    weights = reference.mutual_reachability(distances, 5)[0]
    degrees = np.bincount(edges[:, :2].astype(int).ravel())
    edge = np.flatnonzero(degrees[edges[:, 1].astype(int)] == 1)[0]
    leaf, weight = int(edges[edge, 1]), edges[edge, 2]
    next_best = np.where(weights[leaf] > weight, weights[leaf], np.inf).argmin()
    edges[edge] = next_best, leaf, weights[leaf, next_best]
    assert check(edges)[0] == pytest.approx(1 - weight / edges[edge, 2])
    edges[edge] = edges[edge - 1]
    with pytest.raises(ValueError, match="not a spanning tree"):
        check(edges)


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
    assert not hasattr(measure.NeighborSearch.of_fitted, "__wrapped__")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the peak anew")
def test_a_process_holds_its_input_and_more(tmp_path):
    name, options = "kmeans/mixture-400000x20", ["--no-peers", "--no-stages", "--no-scores"]
    assert main([name, *options, "--processes", "--repeats=1", f"--results={tmp_path}"]) == 0
    entry = json.loads((tmp_path / "cpu.json").read_text())["rows"][name][records.OURS]
    assert entry["process_megabytes"] > entry["host_megabytes"] + 400_000 * 20 * 4 / 2**20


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
