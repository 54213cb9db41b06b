"""The tile's bounds never overstate a distance, and are tight on ordinary data."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from sklearn_gpu_manifold.backend import advance, device_function, group_id, kernel
from sklearn_gpu_manifold.distance.screen import (
    choose_frame,
    make_screen,
    offer_columns,
    pack_columns,
    pack_rows,
)


class Recorder(NamedTuple):
    limits: object
    bounds: object
    n_columns: int

    @device_function
    def limit(self, row):
        return self.limits[row]

    @device_function
    def offer(self, row, column, bound):
        self.bounds[row * self.n_columns + column] = bound


@kernel
def record_offers(item, screen, listed, n_listed, start, stop, recorder):
    first = group_id(item) * 100
    count = min(100, n_listed - first)
    offer_columns(item, screen, advance(listed, first), count, start, stop, recorder)


def offered(device, X, Y, limits, listed, start, stop):
    rows, columns = device.upload(X), device.upload(Y)
    frame = choose_frame(device, columns)
    panels = pack_rows(device, frame, rows), pack_columns(device, frame, columns)
    bounds = device.full((len(X), len(Y)), np.nan, np.float32)
    recorder = Recorder(device.upload(limits.astype(np.float32)), bounds, len(Y))
    device.for_each_group(
        record_offers,
        -(-len(listed) // 100),
        make_screen(device, frame, *panels),
        *(device.upload(listed.astype(np.int32)), len(listed), start, stop, recorder),
        lanes=device.tile.lanes,
    )
    return device.download(bounds)


def all_bounds(device, X, Y):
    return offered(device, X, Y, np.full(len(X), np.inf), np.arange(len(X)), 0, len(Y))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shift", [0, 1e5])
@pytest.mark.parametrize("shape", [(1, 1, 1), (31, 65, 33), (129, 63, 31), (49, 130, 785)])
def test_bounds_are_low_and_tight(device, dtype, shift, shape):
    rng = np.random.default_rng(0)
    X, Y = ((rng.normal(size=(n, shape[2])) + shift).astype(dtype) for n in shape[:2])
    bounds, exact = all_bounds(device, X, Y), cdist(X, Y, "sqeuclidean")
    assert (bounds <= exact).all()
    assert (bounds >= 0.99 * exact).all()


@pytest.mark.parametrize("trouble", ["outlier", "column", "far clusters", "positive"])
def test_bounds_stay_low_on_hard_data(device, trouble):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 2048 if trouble == "positive" else 20)).astype(np.float32)
    if trouble == "outlier":
        X[7] += 1e8
    elif trouble == "column":
        X[:, 3] *= 1e6
    else:  # sums of like-signed terms are the worst case for the accumulator
        X[::3] += 1000
    assert (all_bounds(device, X, X) <= cdist(X, X, "sqeuclidean")).all()


def test_only_listed_rows_are_offered_only_columns_in_range_and_under_the_limit(device):
    rng = np.random.default_rng(2)
    X, Y = rng.normal(size=(300, 12)).astype(np.float32), rng.normal(size=(200, 12)).astype("f4")
    listed, limits = rng.permutation(300)[:157], rng.uniform(5, 30, 300)
    was_offered = ~np.isnan(offered(device, X, Y, limits, listed, 21, 171))
    eligible = np.zeros((300, 200), bool)
    eligible[listed, 21:171] = True
    exact = cdist(X, Y, "sqeuclidean")
    assert was_offered[eligible & (exact < limits[:, None])].all()
    assert not was_offered[~eligible | (exact > 1.01 * limits[:, None])].any()
