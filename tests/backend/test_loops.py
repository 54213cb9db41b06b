"""Loops and distances, which the CUDA backend writes in its own way."""

import numpy as np
import pytest

from sklearn_gpu_manifold.backend import advance, kernel, team_lane, team_squared_distance


@kernel
def trace_ranges(index, bounds, traces):
    start, stop, step = bounds[3 * index], bounds[3 * index + 1], bounds[3 * index + 2]
    trace = 0
    for value in range(start, stop, step):
        trace = 31 * trace + value
    for outer in range(stop):
        for inner in range(start, outer):
            trace += inner
    traces[index] = trace


@kernel
def measure_pairs(team, index, values, size, squares):
    square = team_squared_distance(team, advance(values, index), values, size)
    if team_lane(team) == 0:
        squares[index] = square


def test_range_is_pythons(device):
    bounds = np.array(
        [[0, 5, 1], [2, 9, 3], [4, 4, 1], [5, 2, 1], [4, -1, -1], [7, 0, -3], [1, 3, -1]]
    )
    expected, traces = np.zeros(len(bounds), np.int64), device.empty(len(bounds), np.int64)
    for index in range(len(bounds)):
        trace_ranges(index, bounds.ravel(), expected)
    device.for_each(trace_ranges, len(bounds), device.upload(bounds.astype(np.int32)), traces)
    np.testing.assert_array_equal(device.download(traces), expected)


@pytest.mark.parametrize("size", [3, 4, 36, 131])
def test_squared_distance_at_any_alignment(device, size):
    values, squares = np.random.default_rng(0).random(140, np.float32), device.empty(9, np.float32)
    device.for_each_team(measure_pairs, 9, device.upload(values), size, squares, width=4)
    expected = [np.square(values[i : i + size] - values[:size]).sum() for i in range(9)]
    np.testing.assert_allclose(device.download(squares), expected, rtol=1e-5)
