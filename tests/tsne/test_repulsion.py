"""Each way to get the repulsion, against the float64 sum over all pairs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_gpu_manifold.backend import select_device
from sklearn_gpu_manifold.tsne import repulsion
from sklearn_gpu_manifold.tsne.barnes_hut import BarnesHut, build_tree
from sklearn_gpu_manifold.tsne.exact import AllPairs
from sklearn_gpu_manifold.tsne.grid import Grid
from sklearn_gpu_manifold.tsne.pairs import Repulsion, Space
from sklearn_gpu_manifold.tsne.repulsion import Planner
from tests.tsne import reference
from tests.tsne.reference import relative_error


def clusters(n_points, n_axes, scale=1.0):
    rng = np.random.default_rng(0)
    centers = rng.uniform(-25, 25, (8, n_axes))
    points = centers[rng.integers(8, size=n_points)] + 3 * rng.standard_normal((n_points, n_axes))
    return np.float32(points * scale)


def planned(device, points, method, dof=None, angle=0.5, share_done=0):
    planner = Planner(device, Space.of(points.shape[1], dof), len(points), method, angle)
    return planner.plan(device.upload(points), 1, share_done)[0]


def repel(device, method, points):
    points = device.upload(points)
    out = Repulsion.empty(device, points)
    method.repel(device, points, out)
    return [device.download(array) for array in out]


def errors(device, method, points, dof=None):
    found = repel(device, method, points)
    return [*map(relative_error, found, reference.repulsion(points, dof))]


@pytest.mark.parametrize(
    ("n_points", "n_axes", "dof"),
    [
        (2, 2, None),
        (33, 1, None),
        (2049, 2, None),
        (127, 2, 0.5),
        (65, 3, None),
        (821, 5, None),
        (70, 70, 1),
    ],
)
def test_all_pairs(device, n_points, n_axes, dof):
    points = clusters(n_points, n_axes)
    assert max(errors(device, AllPairs(device, Space.of(n_axes, dof)), points, dof)) < 2e-5


@pytest.mark.parametrize("n_axes", [1, 2, 3])
def test_tree_honours_the_angle(device, n_axes):
    points, space = clusters(1501, n_axes), Space.of(n_axes)
    exact, fine, usual, coarse = (
        max(errors(device, BarnesHut(space, angle), points)) for angle in (0, 0.2, 0.5, 1)
    )
    assert exact < 2e-5
    assert exact < fine < usual < coarse < 0.2
    assert usual < 0.03


@pytest.mark.parametrize("n_points", [2, 3, 31, 33])
def test_small_trees(device, n_points):
    assert max(errors(device, BarnesHut(Space.of(2), 0), clusters(n_points, 2))) < 1e-5


@pytest.mark.parametrize("n_axes", [1, 2, 3])
def test_tree_cells_partition_space(device, n_axes):
    points = clusters(300, n_axes)
    points[:50] = points[0]
    tree = build_tree(device, device.upload(points))
    order, cells, links = map(device.download, (tree.order, tree.cells, tree.links))
    node, leaves = 0, []
    while node != -1:
        first, count, child, after = links[node]
        inside = points[order[first : first + count]]
        assert_allclose(cells[node, :n_axes], inside.mean(axis=0, dtype=float), atol=1e-5)
        assert np.ptp(inside, axis=0).max() <= cells[node, 3]
        if count == 1:
            leaves.append(first)
        else:
            assert links[child, 1] + links[links[child, 3], 1] == count
        node = after if count == 1 else child
    assert leaves == list(range(300))


@pytest.mark.parametrize("kind", ["equal", "half equal", "outlier", "tiny"])
def test_tree_on_degenerate_points(device, kind):
    points = clusters(700, 2, scale=1e-9 if kind == "tiny" else 1)
    points[: {"equal": 700, "half equal": 350}.get(kind, 0)] = 0
    if kind == "outlier":
        points[0] = -1e6
    forces, similarities = repel(device, BarnesHut(Space.of(2), 0.5), points)
    expected = reference.repulsion(points)
    assert np.linalg.norm(forces - expected[0]) <= 0.03 * np.linalg.norm(expected[0])
    assert_allclose(similarities, expected[1], rtol=0.06)


def test_repulsion_on_other_points(device):
    sources, targets = np.split(clusters(1000, 2), [900])
    expected = reference.repulsion(sources, targets=targets)
    sources, targets, space = device.upload(sources), device.upload(targets), Space.of(2)
    for method, given, tolerance in [
        (AllPairs(device, space), sources, 1e-5),
        (BarnesHut(space, 0.5), build_tree(device, sources), 0.03),
    ]:
        out = Repulsion.empty(device, targets)
        method.repel_from(device, given, targets, out)
        assert max(map(relative_error, map(device.download, out), expected)) < tolerance


@pytest.mark.parametrize(
    ("n_axes", "scale", "dof", "tolerance"),
    [
        (2, 1e-9, None, 1e-3),
        (2, 1e-3, None, 1e-3),
        (2, 0.1, None, 0.02),
        (2, 1, None, 0.05),
        (2, 1, 0.5, 0.05),
        (2, 1, 10, 0.05),
        (1, 1e-5, None, 1e-3),
        (1, 1, None, 0.05),
    ],
)
def test_grid(device, n_axes, scale, dof, tolerance):
    points = clusters(1501, n_axes, scale)
    grid = planned(device, points, "fft", dof)
    assert isinstance(grid, Grid)
    force_error, similarity_error = errors(device, grid, points, dof)
    assert force_error < tolerance
    assert similarity_error < tolerance / 5
    assert errors(device, grid, points, dof) == [force_error, similarity_error]  # left clean


def test_the_shared_grid_of_a_wide_device(device, monkeypatch):
    points = clusters(1501, 2)
    layout = planned(device, points, "fft").layout
    expected = repel(device, Grid(device, Space.of(2), layout, len(points)), points)
    monkeypatch.setattr(type(device), "is_wide", True)
    found = repel(device, Grid(device, Space.of(2), layout, len(points)), points)
    assert max(map(relative_error, found, expected)) < 1e-6


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("shortest", [48, np.nextafter(256, 257)])  # whose log2 rounds to 8
def test_grid_sides_have_no_prime_factor_above_3(monkeypatch, is_wide, shortest):
    device = select_device("cpu")
    monkeypatch.setattr(type(device), "is_wide", is_wide)
    monkeypatch.setattr(repulsion, "_SHORTEST_SIDE", (shortest, shortest))
    for n_axes, n_points in [(1, 10**4), (2, 10**6), (2, 10**7)]:
        planner = Planner(device, Space.of(n_axes), n_points, "fft", 0.5)
        for extent in np.geomspace(1e-3, 900, 200):
            layout = planner._layout_around(np.array([[0, 0], [extent, extent / 3]])[:, :n_axes])
            assert 6**12 % layout.rows == 6**12 % layout.columns == 0


def test_no_point_repels_itself_on_the_grid(device):
    points = np.float32([[0.13, 0.21], [40.4, 0.7], [3.3, 37.9]])
    assert max(errors(device, planned(device, points, "fft"), points)) < 0.02


def test_points_that_leave_the_grid_count_as_on_its_edge(device):
    points = clusters(500, 2)
    grid = planned(device, points, "fft")
    points[:4] = [[1e30, 0], [-1e30, 0], [0, 1e30], [0, -1e30]]
    forces, _ = repel(device, grid, points)
    assert relative_error(forces[4:], reference.repulsion(points)[0][4:]) < 0.08


def test_charges_of_a_million_points_do_not_overflow(device):
    for n_points in (2**20, 2**20 + 1):
        points = np.zeros((n_points, 2), np.float32)
        points[0] = 30
        similarities = repel(device, planned(device, points, "fft"), points)[1]
        assert_allclose(similarities[0], (n_points - 1) / 1801, rtol=0.01)


@pytest.mark.parametrize(("method", "n_axes"), [("fft", 1), ("fft", 2), ("auto", 2)])
def test_grid_hands_over_when_points_spread_far(device, method, n_axes):
    points = clusters(3000, n_axes, scale=40)
    chosen = planned(device, points, method)
    assert not isinstance(chosen, Grid)
    assert max(errors(device, chosen, points)) < 0.03


def test_a_small_fit_on_a_cpu_ends_on_all_pairs():
    def kinds(n_points, method):
        device, points = select_device("cpu"), clusters(n_points, 2)
        return [type(planned(device, points, method, share_done=share)) for share in (0, 1)]

    assert kinds(1500, "auto") == [Grid, AllPairs]
    assert kinds(1500, "fft") == kinds(3000, "auto") == [Grid, Grid]


@pytest.mark.parametrize("method", ["fft", "barnes_hut"])
def test_thread_count_changes_no_bit(method):
    points = clusters(20_011, 2, scale=2)  # each thread's share ends within a vector
    one, two = (
        repel(device, planned(device, points, method), points)
        for device in (select_device("cpu", 1), select_device("cpu", 2))
    )
    for a, b in zip(one, two, strict=True):
        assert_array_equal(a, b)
