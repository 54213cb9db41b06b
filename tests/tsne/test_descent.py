"""The affinities, the gradient and the optimiser, against scikit-learn and float64."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import approx_fprime
from sklearn.manifold._t_sne import _gradient_descent, _joint_probabilities_nn, _kl_divergence
from sklearn.neighbors import NearestNeighbors

from sklearn_gpu_manifold.matrices import download_csr, upload_csr
from sklearn_gpu_manifold.tsne import optimizer
from sklearn_gpu_manifold.tsne.affinities import conditional_affinities, joint_affinities
from sklearn_gpu_manifold.tsne.optimizer import Checks, Phase, optimize
from sklearn_gpu_manifold.tsne.pairs import Space
from sklearn_gpu_manifold.tsne.reductions import Summation, bounding_box
from sklearn_gpu_manifold.tsne.repulsion import Planner
from sklearn_gpu_manifold.tsne.step import Rates
from tests.tsne import reference

ROWS = np.random.default_rng(0).standard_normal((90, 6))


def squared_graph(n_neighbors):
    graph = NearestNeighbors().fit(ROWS).kneighbors_graph(None, n_neighbors, "distance")
    return graph.power(2)


AFFINITIES = sparse.csr_matrix(_joint_probabilities_nn(squared_graph(16), 5, 0))


def conditional(device, distances, perplexity, indices=None):
    indices = np.zeros(distances.shape) if indices is None else indices
    arrays = map(device.upload, (np.int32(indices), distances))
    return conditional_affinities(device, *arrays, perplexity)


def run(device, start, phases, method="exact", dof=None, interval=50, least_norm=0):
    space = Space.of(start.shape[1], dof)
    planner = Planner(device, space, len(start), method, 0.5)
    affinities = upload_csr(device, AFFINITIES.astype(np.float32))
    checks = Checks(interval, least_norm, logging.DEBUG)
    return optimize(device, space, planner, affinities, start, phases, checks)


def random_start(n_axes):
    start = np.random.default_rng(1).standard_normal((len(ROWS), n_axes), np.float32)
    return start - start.mean(axis=0)


@pytest.mark.parametrize(("perplexity", "n_neighbors"), [(2, 7), (10, 31), (30, 89), (80, 89)])
@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_affinities_are_scikit_learns(device, perplexity, n_neighbors, scale):
    distances, indices = NearestNeighbors().fit(ROWS).kneighbors(None, n_neighbors)
    rows = conditional(device, np.float32(distances * scale), perplexity, indices)
    found = download_csr(device, joint_affinities(device, rows)).toarray()
    expected = _joint_probabilities_nn(squared_graph(n_neighbors), perplexity, 0).toarray()
    assert_allclose(found, expected, rtol=2e-3, atol=1e-7)


def test_affinities_of_degenerate_rows(device):
    distances = np.float32(
        [[0] * 8, [3] * 8, [0] * 5 + [1] * 3, [*range(7), 1e12], 1e5 + np.arange(8)]
    )
    weights = device.download(conditional(device, distances, 3).data).reshape(-1, 8)
    assert_allclose(weights[:3], [[1 / 8] * 8] * 2 + [[1 / 5] * 5 + [0] * 3], atol=1e-6)
    assert_allclose(np.exp(-(weights * np.log(weights)).sum(axis=1))[3:], 3, rtol=1e-4)


@pytest.mark.parametrize(
    ("method", "n_axes", "dof", "tolerance"),
    [
        ("exact", 1, None, 1e-4),
        ("exact", 2, None, 1e-4),
        ("exact", 2, 0.5, 1e-4),
        ("exact", 3, None, 1e-4),
        ("exact", 5, None, 1e-4),
        ("barnes_hut", 2, None, 0.02),
        ("barnes_hut", 3, None, 0.02),
        ("fft", 1, None, 0.02),
        ("fft", 2, None, 0.02),
        ("fft", 2, 0.5, 0.02),
    ],
)
def test_a_step_follows_the_slope_of_the_divergence(device, method, n_axes, dof, tolerance):
    start, dense = random_start(n_axes), AFFINITIES.toarray()
    result = run(device, start, [Phase(Rates(1.0, 10.0, 0.5), 1, 1)], method, dof)

    def divergence(points):
        return reference.divergence(dense, points.reshape(start.shape), dof)

    slope = approx_fprime(np.float64(start.ravel()), divergence)
    first_gain = 0.8
    gradient = (start - result.embedding).ravel() / (10 * first_gain)
    assert reference.relative_error(gradient, slope) < tolerance
    assert result.divergence == pytest.approx(divergence(result.embedding), rel=tolerance)


def test_gains_and_momentum_are_scikit_learns(device):
    start, condensed = random_start(2), AFFINITIES.toarray()[np.triu_indices(len(ROWS), 1)]
    expected, phases = np.float64(start.ravel()), []
    for exaggeration, momentum, first in [(4.0, 0.5, 0), (1.0, 0.8, 7)]:
        phases.append(Phase(Rates(exaggeration, 3.0, momentum), first + 7, 100))
        arguments = [exaggeration * condensed, 1, len(ROWS), 2]
        expected, *_ = _gradient_descent(
            _kl_divergence, expected, first, first + 7, 50, 100, momentum, 3.0, args=arguments
        )
    found, expected = run(device, start, phases).embedding, expected.reshape(-1, 2)
    assert_allclose(found - found.mean(axis=0), expected - expected.mean(axis=0), atol=1e-4)


def test_points_are_centred(device):
    result = run(device, random_start(2) + 50, [Phase(Rates(1.0, 1.0, 0.5), 3, 100)])
    assert np.abs(result.embedding.mean(axis=0)).max() < 0.01


def test_stopping_rules(device):
    start, still = random_start(2), Rates(1.0, 0.0, 0.0)
    assert run(device, start, [Phase(still, 95, 100)], interval=10).n_iterations == 95
    assert run(device, start, [Phase(still, 95, 25)], interval=10, least_norm=1).n_iterations == 10
    assert run(device, start * 0, [Phase(still, 95, 25)], least_norm=-1).n_iterations == 95
    stalled = run(device, start * 0, [Phase(still, 95, 25)], interval=10, least_norm=-1)
    assert stalled.n_iterations == 40


def test_renumbering_changes_only_rounding(device, monkeypatch):
    phases = [Phase(Rates(1.0, 3.0, 0.8), 9, 100)]
    expected = run(device, random_start(2), phases)
    monkeypatch.setattr(optimizer, "_MOST_UNSORTED_POINTS", 0)
    monkeypatch.setattr(optimizer, "_RENUMBERINGS", (3, 6))
    found = run(device, random_start(2), phases, interval=3)
    assert (found.embedding != expected.embedding).any()
    assert_allclose(found.embedding, expected.embedding, atol=1e-5)
    assert found.divergence == pytest.approx(expected.divergence, rel=1e-5)


@pytest.mark.parametrize("n_rows", [1, 1025, 16385])
def test_reductions(device, n_rows):
    values = np.float32(np.random.default_rng(0).integers(-99, 99, (n_rows, 4)))
    matrix, vector = device.upload(values[:, :3]), device.upload(values[:, 3])
    totals = Summation(device, n_rows, 3)(device, matrix, vector)
    assert_array_equal(np.append(*map(device.download, totals)), values.sum(axis=0))
    assert_array_equal(bounding_box(device, matrix), [values.min(0)[:3], values.max(0)[:3]])
