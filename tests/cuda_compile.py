"""A pytest plugin that also compiles, for NVIDIA GPUs, every kernel that the tests run on the CPU.

Use it as `pytest -p tests.cuda_compile --device cpu`. It needs numba-cuda but no GPU.
"""

import re

import pytest

from sklearn_gpu_manifold.backend.cache import cached_binary, toolchain
from sklearn_gpu_manifold.backend.cpu.device import CpuDevice
from sklearn_gpu_manifold.backend.cuda.compiler import compile_ptx
from sklearn_gpu_manifold.backend.cuda.limits import Target
from sklearn_gpu_manifold.backend.declarations import KERNELS
from sklearn_gpu_manifold.backend.signature import Signature, walk

CARDS = {"hopper": Target((9, 0), True), "turing": Target((7, 5), False)}
WIDTHS = {"items": 1, "teams": 8, "groups": 32}
# CUDA's own float32 sine and cosine reduce huge angles with one float64 product.
ANGLE_REDUCTION = re.compile(r"cvt\.rn\.f64\.s64[^;]*;\s*mul\.f64[^;]*;\s*cvt\.rn\.f32\.f64")
compiled = set()


def ptx_of(signature, card):
    target = f"ptx {toolchain('cuda', 'numba-cuda')} {card}"
    return cached_binary(signature, target, lambda: compile_ptx(signature, card).encode())


def check(signature, card):
    signature = Signature(signature.kernel, signature.style, WIDTHS[signature.style], signature[3])
    has_doubles = ("pointer", "float64") in walk(signature.arguments)
    if has_doubles and signature.kernel in compiled:  # the same code, and nothing to look for in it
        return
    ptx = ptx_of(signature, card).decode()
    if not has_doubles:
        doubles = re.findall(r".*\w\.f64.*", ANGLE_REDUCTION.sub("", ptx))
        assert not doubles, f"{signature.kernel.__name__} computes in float64: {doubles[:3]}"
    compiled.add(signature.kernel)


def pytest_addoption(parser):
    parser.addoption("--card", choices=CARDS, default="hopper", help="what to compile for")
    parser.addoption("--every-kernel", action="store_true", help="fail if a kernel never ran")


def pytest_configure(config):
    load = CpuDevice._load

    def load_and_check(self, signature):
        check(signature, CARDS[config.getoption("card")])
        return load(self, signature)

    CpuDevice._load = load_and_check


def pytest_sessionfinish(session):
    own = {kernel for kernel in KERNELS if kernel.__module__.startswith("sklearn_gpu_manifold")}
    if session.config.getoption("every_kernel") and (missed := own - compiled):
        names = sorted(f"{kernel.__module__}.{kernel.__name__}" for kernel in missed)
        pytest.exit(f"No test compiled these kernels: {', '.join(names)}", returncode=1)
