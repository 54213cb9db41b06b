"""Each backend's convolution equals the direct sum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import convolve2d

from sklearn_gpu_manifold.backend.cpu.device import CpuDevice


def folded(side):
    return np.minimum(np.arange(2 * side), np.arange(2 * side, 0, -1))


@pytest.mark.parametrize(("rows", "columns"), [(12, 12), (27, 18), (4, 54), (32, 16)])
def test_convolution(device, rows, columns):
    assert_convolves(device, device.convolution(rows, columns), rows, columns)


def test_a_cpu_refuses_a_side_with_a_larger_prime_factor():
    with pytest.raises(ValueError, match="20 has a prime factor above 3"):
        CpuDevice().convolution(12, 20)


def test_the_convolution_of_sycl_gpus(device):
    if not hasattr(device, "queue"):
        pytest.skip("not a SYCL device")
    from sklearn_gpu_manifold.backend.sycl.fourier import SyclConvolution

    assert_convolves(device, SyclConvolution(25, 18, device), 25, 18)


def assert_convolves(device, convolution, rows, columns):
    rng = np.random.default_rng(0)
    taps = rng.random((rows + 1, columns + 1), np.float32)[np.ix_(folded(rows), folded(columns))]
    gains = [rng.random(side + 1, np.float32)[folded(side)] for side in (rows, columns)]
    convolution.set_filter(*map(device.upload, [taps, *gains]))
    sharpened = np.fft.fftshift(np.fft.ifft2(np.fft.fft2(taps) * np.outer(*gains)).real)

    results = []
    step = device.record(lambda: results.append(convolution.run(device)))
    for grid in rng.standard_normal((2, rows, columns), np.float32):
        convolution.signal[:rows, :columns] = device.upload(grid)
        step()
        result = device.download(results[-1]).reshape(-1, convolution.pitch)[:rows, :columns]
        expected = convolve2d(grid, sharpened)[rows : 2 * rows, columns : 2 * columns]
        assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize(("rows", "columns"), [(256, 216), (81, 486)])
def test_thread_count_changes_no_bit(rows, columns):
    rng = np.random.default_rng(0)
    grid, taps = rng.random((rows, columns)), rng.random((2 * rows, 2 * columns), np.float32)

    def convolved(n_threads):
        device = CpuDevice()
        device.concurrency = n_threads
        convolution = device.convolution(rows, columns)
        convolution.set_filter(taps, *(np.ones(side, np.float32) for side in taps.shape))
        convolution.signal[:, :columns] = grid
        return convolution.run(device)

    for n_threads in (2, 3, 64):
        assert_array_equal(convolved(n_threads), convolved(1))
