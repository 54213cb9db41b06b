"""Runs the tests on an NVIDIA GPU under the CUDA toolkit's compute-sanitizer.

    python -m tests.sanitize memcheck [pytest's arguments]
    python -m tests.sanitize racecheck tests/neighbors

It exits with 1 if the tool finds an error or a test fails, and lists the kernels that never ran.
Run `pytest --device cuda` first, since compiling under the tool is slow. Parallel processes
gain little: they take turns on the GPU.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sklearn_gpu_manifold.backend.declarations import KERNELS

TOOL_VARIABLE, LOG_VARIABLE = "SANITIZER_TOOL", "SANITIZER_KERNEL_LOG"
OPTIONS = [
    "--target-processes=all",
    "--error-exitcode=1",
    "--show-backtrace=no",
    "--report-api-errors=no",  # CuPy raises these itself, and some tests provoke them
    "--require-cuda-init=no",
]
RACECHECK_OPTIONS = ["--kernel-name-exclude", "kns=cupy_"]  # CuPy's own scan draws warnings


def full_name(kernel):
    return f"{kernel.__module__}.{kernel.__name__}"


def pytest_configure():
    """As a plugin in each test process: note the kernels, and allocate arrays one by one."""
    import cupy

    from sklearn_gpu_manifold.backend.cuda.device import CudaDevice

    if os.environ[TOOL_VARIABLE] != "racecheck":
        cupy.cuda.set_allocator(None)  # within a pool's block, an overrun is not an error
    load = CudaDevice._load

    def load_and_note(self, signature):
        with open(os.environ[LOG_VARIABLE], "a") as log:
            print(full_name(signature.kernel), file=log)
        return load(self, signature)

    CudaDevice._load = load_and_note


def main(tool, *arguments):
    tests = [sys.executable, "-m", "pytest", "-p", "tests.sanitize", "--device=cuda", *arguments]
    with tempfile.NamedTemporaryFile() as log:
        environment = os.environ | {TOOL_VARIABLE: tool, LOG_VARIABLE: log.name}
        options = OPTIONS + RACECHECK_OPTIONS * (tool == "racecheck")
        command = ["compute-sanitizer", f"--tool={tool}", *options, *tests]
        status = subprocess.run(command, env=environment).returncode
        ran = set(Path(log.name).read_text().split())
    missed = sorted(set(map(full_name, KERNELS)) - ran)
    print(f"{len(ran)} kernels ran under {tool}. These did not run on the GPU:", *missed)
    return int(status != 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
