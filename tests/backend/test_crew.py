"""The CPU's helper threads, with more of them than this machine may have cores."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_gpu_manifold.backend import atomic_add, atomic_max, group_id, kernel, select_device
from sklearn_gpu_manifold.backend.cpu import crew, device

N_THREADS = 6


@kernel
def add_next(item, values, out):
    own = group_id(item)
    out[own] += values[(own + 1) % 40]


@kernel
def meet(item, n_wanted, patience, counts):
    """Wait until `n_wanted` groups run at once, and note the most that did."""
    atomic_max(counts, 1, atomic_add(counts, 0, 1) + 1)
    while patience > 0 and atomic_add(counts, 1, 0) < n_wanted:
        patience -= 1
    atomic_add(counts, 0, -1)


@pytest.fixture(scope="module")
def large_crew():
    select_device("cpu").for_each_group(meet, 1, 0, 0, np.zeros(2, np.int64))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.cpu_count", lambda: N_THREADS)
        return crew.Crew()


@pytest.fixture
def cpu(large_crew, monkeypatch):
    monkeypatch.setattr(device, "crew", lambda: large_crew)
    cpu = select_device("cpu")
    cpu.concurrency = N_THREADS
    return cpu


def ping_pong(cpu, n_steps, pause=0.0):
    """Each launch reads what other threads wrote in the one before."""
    pair, expected = (np.arange(80).reshape(2, 40) for _ in range(2))
    step = cpu.record_launches(
        lambda cpu: [cpu.for_each_group(add_next, 40, pair[i], pair[1 - i]) for i in (0, 1)]
    )
    for _ in range(n_steps):
        step()
        time.sleep(pause)
        for i in (0, 1):
            expected[1 - i] += np.roll(expected[i], -1)
    assert_array_equal(pair, expected)


@pytest.mark.parametrize("pause", [0, 0.0003, 0.002])
def test_launches_keep_their_order_whether_helpers_poll_or_sleep(cpu, pause):
    ping_pong(cpu, 200, pause)


def test_several_leaders_share_the_helpers(cpu):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ping_pong, [cpu] * 4, [500] * 4))


def test_every_sleeping_helper_is_woken(cpu):
    for _ in range(3):
        counts = np.zeros(2, np.int64)
        cpu.for_each_group(meet, N_THREADS, N_THREADS, 10**9, counts)
        assert counts[1] == N_THREADS
        time.sleep(0.05)


def test_no_more_threads_work_than_are_allowed(cpu):
    counts = np.zeros(2, np.int64)
    cpu.for_each_group(meet, N_THREADS, N_THREADS, 10**9, counts)
    cpu.concurrency, counts[:] = 2, 0
    cpu.for_each_group(meet, 12, 3, 2 * 10**6, counts)
    assert counts[1] <= 2


def test_a_recording_of_nothing_does_nothing(cpu):
    counts = np.zeros(2, np.int64)
    cpu.record_launches(lambda cpu: cpu.for_each_group(meet, 0, 0, 0, counts))()
    assert not counts.any()


@pytest.mark.parametrize("start", [mock.Mock(side_effect=RuntimeError), threading.Thread.run])
def test_the_leader_works_alone_if_threads_do_not_start_or_are_green(cpu, monkeypatch, start):
    alone = crew.Crew()
    monkeypatch.setattr(device, "crew", lambda: alone)
    monkeypatch.setattr(threading.Thread, "start", start)
    ping_pong(cpu, 3)


def test_leaders_at_once_each_get_their_helpers(cpu, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: N_THREADS)
    fresh, counts = crew.Crew(), np.zeros(2, np.int64)
    monkeypatch.setattr(device, "crew", lambda: fresh)
    cpu.concurrency = 2
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: cpu.for_each_group(meet, 2, 4, 10**9, counts), range(2)))
    assert counts[1] == 4
