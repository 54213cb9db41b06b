"""The stages that have one right answer, against float64 references and umap-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from sklearn_gpu_manifold import UMAP
from sklearn_gpu_manifold.backend import kernel, random_below, random_bits, select_device
from sklearn_gpu_manifold.matrices import upload_csr
from sklearn_gpu_manifold.neighbors import Neighbors
from sklearn_gpu_manifold.umap.curve import Curve, fit_curve
from sklearn_gpu_manifold.umap.density import DensityForce, DensitySettings
from sklearn_gpu_manifold.umap.epoch import BLOCK
from sklearn_gpu_manifold.umap.fuzzy import memberships
from sklearn_gpu_manifold.umap.layout import Optimizer, optimize_layout, padded
from sklearn_gpu_manifold.umap.schedule import PULLS, draw_schedule, turn_at


def lists_of(X, k=15):
    distances, indices = NearestNeighbors(n_neighbors=k).fit(X).kneighbors(X)
    distances[:, 0] = 0
    return indices.astype(np.int32), distances.astype(np.float32)


def graph_of(X, y=None, device="cpu", **parameters):
    return UMAP(transform_mode="graph", device=device, **parameters).fit(X, y).graph_


@pytest.fixture
def peer(monkeypatch):
    """umap-learn, interpreted: at these sizes that is far quicker than compiling it."""
    modules = [pytest.importorskip(name) for name in ("umap.umap_", "umap.sparse")]
    for module in modules:
        for name, value in vars(module).items():
            if hasattr(value, "py_func"):
                monkeypatch.setattr(module, name, value.py_func)
    return modules[0]


@pytest.mark.parametrize("k", [3, 15, 100])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e18])
def test_memberships_sum_to_log2_k(device, few, k, scale):
    indices, distances = lists_of(few[0], k)
    distances *= np.float32(scale)
    found = memberships(device, Neighbors(device.upload(indices), device.upload(distances)))
    weights, bandwidths, offsets = map(device.download, found)
    assert_array_equal(offsets, distances[:, 1])
    assert_array_equal(weights[:, 0], 0)
    excess = distances[:, 1:].astype(float) - offsets[:, None]
    assert_allclose(weights[:, 1:], np.exp(-excess / bandwidths[:, None]), atol=2e-5)
    floors = 1e-3 * distances.mean(axis=1, dtype=float)
    assert (bandwidths > 0.999 * floors).all()
    is_free = bandwidths > 1.001 * floors
    assert is_free.mean() > 0.9
    assert_allclose(weights[is_free].sum(axis=1), np.log2(k), rtol=1e-4)


@pytest.mark.parametrize(("connectivity", "mix"), [(1, 1), (2.5, 0.5), (0.5, 0), (0, 1)])
@pytest.mark.filterwarnings("ignore:.*disconnected")
def test_fuzzy_graph_is_umap_learns(device_name, peer, few, connectivity, mix):
    X = few[0]
    settings = {"local_connectivity": connectivity, "set_op_mix_ratio": mix}
    graph, sigmas, rhos = peer.fuzzy_simplicial_set(
        X, 15, None, "euclidean", {}, *lists_of(X), **settings
    )
    model = UMAP(transform_mode="graph", device=device_name, **settings).fit(X)
    assert_allclose(model._rhos, rhos, rtol=1e-5)
    assert_allclose(model._sigmas, sigmas, rtol=2e-3)
    assert abs(model.graph_ - graph).max() < 1e-3


@pytest.mark.parametrize("weight", [0, 0.3, 0.8])
@pytest.mark.parametrize("metric", ["categorical", "ordinal", "euclidean"])
def test_supervised_graph_is_umap_learns(device_name, peer, few, metric, weight):
    X, y = few[0], few[1].copy()
    plain, far = graph_of(X), 2.5 / (1 - weight)
    if metric == "categorical":
        y[::3] = -1
        wanted = peer.discrete_metric_simplicial_set_intersection(plain, y, far_dist=far)
    elif metric == "ordinal":
        damped = plain.tocoo()
        damped.data *= np.exp(-far * abs(y[damped.row] - y[damped.col]) / 4.5)
        wanted = peer.reset_local_connectivity(damped)
    else:
        y = X[:, 20:22]
        both = peer.general_simplicial_set_intersection(plain, graph_of(y), weight)
        wanted = peer.reset_local_connectivity(both)
    found = graph_of(X, y, device_name, target_metric=metric, target_weight=weight)
    assert abs(found - wanted).max() < 1e-3


@pytest.mark.parametrize("metric", ["count", "string", "hierarchical_categorical"])
def test_label_distances_are_umap_learns(device_name, peer, few, metric):
    X, rng = few[0][:100], np.random.default_rng(0)
    distances, settings, own = pytest.importorskip("umap.distances"), {}, None
    if metric == "count":
        y, distance = rng.poisson(3, 100), distances.count_distance.py_func
        whole = distance(y.min(), y.max(), y.mean())
        settings = {"poisson_lambda": y.mean(), "normalisation": whole / 2}
    elif metric == "string":
        y = ["".join(rng.choice(list("aé"), size)) for size in [0, 12, *rng.integers(9, size=98)]]
        distance, settings = distances.levenshtein.py_func, {"normalisation": 4, "max_distance": 4}
    else:
        y, distance = rng.integers(8, size=100), distances.hierarchical_categorical_distance.py_func
        settings = own = {"cat_hierarchy": [{k: k // n for k in range(8)} for n in (1, 2, 4)]}
    damped = graph_of(X).tocoo()
    gaps = [distance(y[i], y[j], **settings) for i, j in zip(damped.row, damped.col, strict=True)]
    damped.data *= np.exp(-5 * np.array(gaps))
    found = graph_of(X, y, device_name, target_metric=metric, target_metric_kwds=own)
    assert abs(found - peer.reset_local_connectivity(damped)).max() < 1e-3


@pytest.mark.parametrize(("spread", "min_dist"), [(1, 0.1), (1, 0), (1, 1), (0.3, 0.01), (5, 2)])
def test_curve_is_umap_learns(peer, spread, min_dist):
    assert_allclose(fit_curve(spread, min_dist), peer.find_ab_params(spread, min_dist), rtol=1e-3)


@kernel
def odds_of(index, curve, squares, odds):
    odds[index] = curve.odds_against(squares[index])


@pytest.mark.parametrize("b", [0.3, 0.895, 1.0, 2.0])
def test_fast_power_keeps_its_bound(device, b):
    squares = np.geomspace(1e-8, 1e8, 20001).astype(np.float32)
    odds = device.empty(len(squares), np.float32)
    device.for_each(odds_of, len(squares), Curve(1.5, b), device.upload(squares), odds)
    assert_allclose(device.download(odds), 1.5 * squares.astype(float) ** b, rtol=0.003 + 0.006 * b)
    assert (np.diff(device.download(odds)) >= 0).all()


@kernel
def pulling_ends(index, schedule, n_points, first_tick, ends):
    turn = turn_at(schedule, first_tick + index // (n_points * PULLS))
    ends[index] = turn.pulling_end(turn.first_slot(index // PULLS % n_points), index % PULLS)


def pulls_of(device, graph, n_epochs, first_tick=0):
    """The far ends of the edges that pull, by epoch, point and pull, and the frozen points."""
    n_points = graph.shape[0]
    frozen = device.zeros(n_points, np.float32)
    schedule = draw_schedule(device, upload_csr(device, graph), frozen)
    ends = device.empty((n_epochs, n_points, PULLS), np.int32)
    device.for_each(pulling_ends, ends.size, schedule, n_points, first_tick, ends)
    return device.download(ends), np.flatnonzero(device.download(frozen))


def test_every_edge_pulls_in_proportion_to_its_weight_at_any_degree(device):
    rng = np.random.default_rng(0)
    degrees = [0, 1, 2, 7, 8, 9, 3, 24, 25, 33, 600, 32, 40, *[20] * 27]
    rows = [rng.random(degree, np.float32) ** 4 for degree in degrees]
    rows[6][:] = rows[7][::2] = 0
    rows[11][:] = rows[12][:] = 0.1  # rounding decides whether these are heavy
    entries = np.hstack(rows), np.hstack([np.arange(n) for n in degrees]), np.cumsum([0, *degrees])
    ends, frozen = pulls_of(device, sparse.csr_matrix(entries), 8000)
    assert_array_equal(frozen, [0, 6])
    for point in np.setdiff1d(range(40), frozen):
        weights, counts = rows[point], np.bincount(ends[:, point].ravel(), minlength=degrees[point])
        per_slot = ends[:, point].size / max(len(weights), 32)
        wanted = ends[:, point].size * weights / weights.sum()
        assert_allclose(counts, wanted, rtol=0.04, atol=5 + per_slot / 255)
        assert not counts[weights == 0].any()


PUSHES = 32  # in a small graph


@kernel
def samples_of(index, seed, epoch, n_rows, samples):
    key = random_bits(random_bits(seed, epoch), index // PUSHES)
    samples[index] = random_below(random_bits(key, index % PUSHES), n_rows)


@pytest.mark.parametrize("n_components", [1, 2, 3, 9])
def test_first_epochs_follow_the_gradient(device, few, n_components):
    graph, n_rows, seed, cpu = graph_of(few[0]), 300, 5, select_device("cpu")
    start = np.random.default_rng(0).normal(0, 2, (n_rows, n_components)).astype(np.float32)
    optimizer = Optimizer(Curve(1.0, 1.0), 100, 1.0, 5.0, seed)
    found = optimize_layout(
        device, upload_csr(device, graph), device.upload(start), optimizer, stops=[1, 2]
    )
    places = [start, start, *map(device.download, found)]
    ends, samples = pulls_of(cpu, graph, 2, seed)[0], np.empty((5, PUSHES), np.int32)

    def odds(gaps):
        squares = (gaps**2).sum(axis=2, keepdims=True).astype(np.float32) + np.float32(1e-6)
        found = np.empty_like(squares)
        cpu.for_each(odds_of, squares.size, optimizer.curve, squares, found)
        return squares, found

    mean_square = 0
    for epoch in range(2):
        before, now, after = places[epoch : epoch + 3]
        cpu.for_each(samples_of, samples.size, seed, epoch, n_rows, samples)
        gaps = now[:, None].astype(float) - now[ends[epoch]]
        squares, powers = odds(gaps)
        force = 0.8 * (-2 * gaps * powers / squares / (1 + powers)).mean(axis=1)
        gaps = now[:, None].astype(float) - now[samples[np.arange(n_rows) // BLOCK]]
        (squares, powers), ramp = odds(gaps), 0.1 + 0.9 * epoch / 35
        force += ramp * 5 * (2 * gaps / (0.05 + squares) / (1 + powers)).mean(axis=1)
        mean_square = 0.95 * mean_square + 0.05 * (force**2).sum(axis=1, keepdims=True)
        mean_square = np.maximum(mean_square, 0.05**3)
        rate = (1 - epoch / 100) ** 2 * np.sqrt(1 - 0.95 ** (epoch + 1))
        wanted = 0.8 * (now - before) + rate * force / np.sqrt(mean_square)
        assert_allclose(after - now, wanted, atol=2e-3)


@pytest.mark.parametrize("n_components", [2, 5])
def test_devices_agree_over_the_first_epochs(device, few, n_components):
    graph = graph_of(few[0])
    start = np.random.default_rng(0).normal(0, 3, (300, n_components)).astype(np.float32)
    optimizer = Optimizer(fit_curve(1, 0.1), 7, 0.1, 5.0, 3)
    here, there = (
        on.download(optimize_layout(on, upload_csr(on, graph), on.upload(start), optimizer)[0])
        for on in (device, select_device("cpu"))
    )
    assert np.median(abs(here - start)) > 0.05
    assert_allclose(here, there, atol=1e-3)


def test_density_force_is_the_gradient_of_the_correlation(device, few):
    graph, rng = graph_of(few[0][:60]).tocoo(), np.random.default_rng(0)
    places, radii = rng.normal(0, 1, (60, 2)).astype(np.float32), rng.normal(0, 1, 60)

    def correlation(places):
        squares = ((places[graph.row] - places[graph.col]) ** 2).sum(axis=1)
        moments, totals = (np.bincount(graph.row, x / (1 + squares)) for x in (squares, 1))
        logs = np.log(moments / totals)
        return np.cov(logs, radii, ddof=0)[0, 1] / radii.std() / np.sqrt(logs.var() + 0.1)

    nudges = 1e-5 * np.eye(120).reshape(120, 60, 2)
    slopes = [
        (correlation(places + nudge) - correlation(places - nudge)) / 2e-5 for nudge in nudges
    ]
    masses = np.bincount(graph.row, graph.data)[:, None]
    wanted = 1e-4 * graph.sum() * np.reshape(slopes, (60, 2)) / masses
    settings = DensitySettings(1e-4, 0.3, 0.1)
    term = DensityForce(
        device, upload_csr(device, graph.tocsr()), radii, Curve(1.0, 1.0), settings, 9
    )
    force = device.zeros((64, 2), np.float32)
    term.write(padded(device, device.upload(places)), force)
    assert_allclose(device.download(force)[:60], wanted, atol=2e-3 * abs(wanted).max())
