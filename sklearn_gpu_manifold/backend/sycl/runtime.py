"""Loads Intel's runtime from its wheels, and then the libraries that need it."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

from ..cpu.machine import processor

# In dependency order. The wheels put them in <prefix>/lib, where the loader does not look.
_LIBRARIES = (
    *("intlc.so.5", "imf.so", "svml.so", "irng.so", "OpenCL.so.1", "tbb.so.12", "tbbmalloc.so.2"),
    *("sycl.so.7", "mkl_core.so.2", "mkl_tbb_thread.so.2", "mkl_intel_ilp64.so.2"),
    *(
        f"mkl_sycl_{part}.so.4"
        for part in "blas lapack dft rng vm stats sparse data_fitting".split()
    ),
)
# The CPU runtime's names for instruction sets, by a feature of each, the widest first. Left to
# itself on a processor that is newer than it, such as AMD's Zen 5, it compiles kernels that crash.
_INSTRUCTION_SETS = {"+avx512bw": "skx", "+avx2": "core-avx2", "": "corei7"}
INSTRUCTION_SET = os.environ.setdefault(
    "CL_CONFIG_CPU_TARGET_ARCH",
    next(name for feature, name in _INSTRUCTION_SETS.items() if feature in processor()[1]),
)


def _load_libraries() -> None:
    folder = Path(sys.prefix, "lib")
    os.environ.setdefault("OCL_ICD_FILENAMES", str(folder / "libintelocl.so"))
    os.environ.setdefault("NUMBA_DISABLE_INTEL_SVML", "1")  # or CPU kernels would come to need it
    # ctypes.CDLL always binds at once, which fails on the cycle among oneMKL's libraries.
    dlopen = ctypes.CDLL(None).dlopen
    for name in _LIBRARIES:
        dlopen(bytes(folder / f"lib{name}"), os.RTLD_LAZY | os.RTLD_GLOBAL)


_load_libraries()

import dpctl  # noqa: E402
import dpctl.program  # noqa: E402
import dpnp  # noqa: E402

__all__ = ["INSTRUCTION_SET", "dpctl", "dpnp"]
