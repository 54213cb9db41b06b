"""Each word of the kernel vocabulary means the same on every device."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_gpu_manifold.backend import (
    Local,
    Static,
    advance,
    as_element,
    atomic_add,
    atomic_max,
    atomic_min,
    device_function,
    fast_divide,
    fast_exp2,
    fast_log2,
    group_barrier,
    group_id,
    group_share,
    group_sum,
    kernel,
    leading_zeros,
    local_id,
    prefetch,
    private_array,
    random_below,
    random_bits,
    random_unit,
    team_barrier,
    team_lane,
    team_max,
    team_min,
    team_share,
    team_squared_distance,
    team_sum,
    trailing_zeros,
)

rng = np.random.default_rng(0)


class Scaled(NamedTuple):
    values: object
    factor: float

    @device_function
    def read(self, index):
        return self.values[index] * as_element(self.values, self.factor)


class Shifted(NamedTuple):
    inner: Scaled
    step: int

    @device_function
    def read(self, index):
        return self.inner.read(index + self.step)


@kernel
def read_all(index, source, out):
    prefetch(out, index + 64)
    out[index] = source.read(index)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_methods_follow_the_class_of_the_record(device, dtype):
    values = rng.random(3001).astype(dtype)
    scaled = Scaled(device.upload(values)[1:], 0.5)
    out = device.zeros(3000, dtype)
    device.for_each(read_all, 2998, Shifted(scaled, Static(2)), out)
    assert_array_equal(device.download(out), np.r_[values[3:] / 2, 0, 0])
    device.for_each(read_all, 3000, scaled, out)
    assert_array_equal(device.download(out), values[1:] / 2)


@kernel
def reverse_and_total(item, values, totals, block, scratch):
    row = advance(values, group_id(item) * 100)
    total = 0
    for i in group_share(item, 0, 100):
        block[i] = row[i]
        total += row[i]
    group_barrier(item)
    for i in group_share(item, 0, 100):
        row[i] = block[99 - i]
    total = group_sum(item, scratch, total)
    if local_id(item) == 0:
        totals[group_id(item)] = total


@pytest.mark.parametrize("lanes", [32, 128])
def test_groups_share_local_memory(device, lanes):
    host = rng.integers(100, size=(7, 100), dtype=np.int32)
    values, totals = device.upload(host).copy(), device.empty(7, np.int64)
    memory = Local(np.int32, 100), Local(np.int64, lanes)
    device.for_each_group(reverse_and_total, 7, values, totals, *memory, lanes=lanes)
    assert_array_equal(device.download(values), host[:, ::-1])
    assert_array_equal(device.download(totals), host.sum(axis=1))


@kernel
def summarise_prefix(team, index, values, out):
    total, least, most = as_element(values, 0), values[0], values[0]
    for i in team_share(team, 0, index + 1):
        total += values[i]
        least, most = min(least, values[i]), max(most, values[i])
    total, least, most = team_sum(team, total), team_min(team, least), team_max(team, most)
    team_barrier(team)
    if team_lane(team) == 0:
        out[3 * index], out[3 * index + 1], out[3 * index + 2] = total, least, most


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_teams_reduce(device, dtype):
    host = rng.integers(-99, 99, 77).astype(dtype)
    out = device.empty((77, 3), dtype)
    device.for_each_team(summarise_prefix, 77, device.upload(host), out)
    expected = [reduce.accumulate(host) for reduce in (np.add, np.minimum, np.maximum)]
    assert_array_equal(device.download(out).T, expected)


@kernel
def tally(index, values, out):
    atomic_add(out, 0, values[index])
    atomic_min(out, 1, values[index])
    atomic_max(out, 2, values[index])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_atomics(device, dtype):
    host = rng.integers(-1000, 1000, 50_000).astype(dtype)
    out = device.zeros(3, dtype)
    device.for_each(tally, host.size, device.upload(host), out)
    assert_array_equal(device.download(out), [host.sum(), host.min(), host.max()])


@kernel
def arithmetic(index, values, out, zeros):
    results = private_array(3, np.float32)
    results[0] = fast_log2(values[index])
    results[1] = fast_exp2(results[0])
    results[2] = fast_divide(np.float32(3), values[index])
    for i in range(3):
        out[3 * index + i] = results[i]
    zeros[2 * index] = trailing_zeros(index + 1)
    zeros[2 * index + 1] = leading_zeros(np.int32(index + 1))


def test_arithmetic(device):
    values = np.geomspace(1e-4, 1e4, 5000).astype(np.float32)
    out, zeros = device.empty((5000, 3), np.float32), device.empty((5000, 2), np.int32)
    device.for_each(arithmetic, 5000, device.upload(values), out, zeros)
    logarithm, power, quotient = device.download(out).T
    assert_allclose(logarithm, np.log2(values, dtype=float), atol=5e-6)
    assert_allclose(power, np.exp2(logarithm, dtype=float), rtol=5e-6)
    assert_allclose(quotient, 3 / values, rtol=3e-7)
    expected = [((n & -n).bit_length() - 1, 32 - n.bit_length()) for n in range(1, 5001)]
    assert_array_equal(device.download(zeros), expected)


@kernel
def draw(index, seed, units, integers):
    units[index] = random_unit(random_bits(seed, index))
    integers[index] = random_below(random_bits(random_bits(seed, 1), index), 10)


def test_draws_are_uniform_and_unrelated_between_seeds(device):
    def draws(seed):
        units, integers = device.empty(100_000, np.float32), device.empty(100_000, np.int32)
        device.for_each(draw, 100_000, seed, units, integers)
        return device.download(units), device.download(integers)

    (units, integers), (others, _) = draws(0), draws(1)
    assert_allclose(np.histogram(units, 10, (0, 1))[0], 10_000, rtol=0.04)
    assert_allclose(np.bincount(integers), 10_000, rtol=0.04)
    correlations = np.corrcoef([units, others, integers, np.roll(units, 1)])
    assert_allclose(correlations, np.eye(4), atol=0.015)


@kernel
def increment(index, values):
    values[index] += 1


def test_recorded_steps_repeat(device):
    values = device.zeros(10, np.int32)
    step = device.record(lambda: device.for_each(increment, 10, values))
    for _ in range(3):
        step()
    assert_array_equal(device.download(values), 3)


@pytest.fixture(params=["own", "general"])
def any_device(request, device):
    """The device, and a SYCL CPU also through the code that a SYCL GPU runs."""
    if request.param == "own":
        return device
    if type(device).__name__ != "SyclCpuDevice":
        pytest.skip("not a SYCL CPU")
    return type(device).__base__(device.queue)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_array_operations(any_device, dtype):
    device = any_device
    host = rng.integers(-5, 5, 10_000).astype(dtype)
    keys = device.upload(host)
    assert_array_equal(device.download(device.argsort(keys)), np.argsort(host, kind="stable"))
    assert_array_equal(device.download(device.flatnonzero(keys)), np.flatnonzero(host))
    counts = device.upload(host.astype(np.int32))
    assert_array_equal(device.download(device.offsets(counts)), np.r_[0, np.cumsum(host)])


def test_transfers_of_large_strided_and_empty_arrays(any_device):
    device, host = any_device, rng.random((3001, 1001))
    uploaded = device.upload(host.T)
    assert_array_equal(device.download(uploaded), host.T)
    for part in np.s_[5:, 7], np.s_[::-3, 2:9], np.s_[4, 4], np.s_[3:3]:
        assert_array_equal(device.download(uploaded[part]), host.T[part], strict=True)
    assert_array_equal(device.download(device.full((0, 3), 1, np.int32)), np.ones((0, 3)))


def test_a_long_sum_in_one_lane(any_device):
    """A SYCL CPU vectorises this loop, and a SYCL GPU does not."""
    device, rows = any_device, rng.random((2, 1003), np.float32)
    result = device.empty(1, np.float32)
    device.for_each_team(distance_between_rows, 1, device.upload(rows), 1003, result)
    assert_allclose(device.download(result), np.square(rows[0] - rows[1]).sum(), rtol=1e-5)


@kernel
def distance_between_rows(team, _, rows, size, result):
    result[0] = team_squared_distance(team, rows, advance(rows, size), size)


def test_offsets_of_flags_never_race_their_conversion(any_device):
    device = any_device
    for _ in range(30):
        flags = rng.integers(2, size=20_000, dtype=np.uint8)
        assert_array_equal(
            device.download(device.offsets(device.upload(flags)))[1:], flags.cumsum()
        )
