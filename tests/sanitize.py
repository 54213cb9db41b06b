"""Runs every compiled form of every kernel on an NVIDIA GPU under NVIDIA's compute-sanitizer.

    python -m tests.sanitize survey survey.jsonl [pytest's arguments]
    python -m tests.sanitize memcheck survey.jsonl
    python -m tests.sanitize racecheck survey.jsonl

The survey is a plain run of the tests, which fills the kernel cache and notes the forms that each
test launches. A tool then gets the quickest tests that launch them all: for racecheck, all that
have local memory, since it looks at nothing else. It exits with 1 if the tool finds an error, a
test fails or a form does not run. Run one tool at a time: processes take turns on the GPU.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from sklearn_gpu_manifold.backend.declarations import KERNELS
from sklearn_gpu_manifold.backend.signature import walk

TOOL_VARIABLE, LOG_VARIABLE = "SANITIZER_TOOL", "SANITIZER_KERNEL_LOG"
OPTIONS = [
    "--error-exitcode=1",
    "--show-backtrace=no",
    "--report-api-errors=no",  # CuPy raises these itself, and some tests provoke them
    "--require-cuda-init=no",
]
RACECHECK_OPTIONS = ["--kernel-name-exclude", "kns=cupy_"]  # CuPy's own scan draws warnings
# These measure CuPy's pool, which memcheck runs without, or the time to an interrupt.
UNSUITED = ("true_peak", "within_its_budget", "ctrl_c", "leave_no_memory", "test_large.py")

# About what a launch and one of its lanes cost under a tool, in seconds of a plain run.
LAUNCH_SECONDS, LANE_SECONDS = 1e-3, 1e-7

launched, compiling, work = set(), [], []


def full_name(kernel):
    return f"{kernel.__module__}.{kernel.__name__}"


def form(signature):
    """A kernel's name, a digest of its arguments' types, and whether one is local memory."""
    digest = hashlib.sha256(repr(signature[1:]).encode()).hexdigest()[:8]
    has_local = any(argument[0] == "local" for argument in walk(signature.arguments))
    return f"{full_name(signature.kernel)} {digest} {'local' if has_local else 'global'}"


def pytest_configure():
    """As a plugin in each test process: note the launches, and allocate arrays one by one."""
    import cupy

    from sklearn_gpu_manifold.backend.cuda.device import CudaDevice

    if os.environ[TOOL_VARIABLE] == "memcheck":
        cupy.cuda.set_allocator(None)  # within a pool's block, an overrun is not an error
    load, launch, record = CudaDevice._load, CudaDevice._launch, CudaDevice.record

    def timed_load(self, signature):
        started = time.perf_counter()
        program = load(self, signature)
        compiling.append(time.perf_counter() - started)
        return program

    def noted_launch(self, program, signature, count, values):
        launched.add(signature)
        work.append(LAUNCH_SECONDS + LANE_SECONDS * count * signature.width)
        launch(self, program, signature, count, values)

    def noted_record(self, step):
        first = len(work)
        replay = record(self, step)
        recorded = sum(work[first:])
        return lambda: (work.append(recorded), replay())

    CudaDevice._load, CudaDevice._launch, CudaDevice.record = timed_load, noted_launch, noted_record


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    launched.clear()
    compiling.clear()
    work.clear()
    started = time.perf_counter()
    result = yield
    seconds = time.perf_counter() - started - sum(compiling) + sum(work)
    line = {"test": item.nodeid, "seconds": seconds, "forms": list(map(form, launched))}
    with open(os.environ[LOG_VARIABLE], "a") as log:
        log.write(json.dumps(line) + "\n")
    return result


def read(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def forms_of(tests):
    return {name for test in tests for name in test["forms"]}


def quickest_cover(tests, wanted):
    """Greedily, the tests that launch the most missing forms in a second."""
    chosen, missing = [], wanted & forms_of(tests)
    while missing:
        best = max(tests, key=lambda t: len(missing.intersection(t["forms"])) / t["seconds"])
        chosen.append(best["test"])
        missing -= set(best["forms"])
    return chosen


def run_tests(tool, log, arguments, wrapper=()):
    command = [*wrapper, sys.executable, "-m", "pytest", "-p", "tests.sanitize", "--device=cuda"]
    environment = os.environ | {TOOL_VARIABLE: tool, LOG_VARIABLE: log}
    return subprocess.run([*command, *arguments], env=environment).returncode


def survey(path, arguments):
    Path(path).write_text("")
    status = run_tests("survey", path, arguments)
    ran = {name.split()[0] for name in forms_of(read(path))}
    print("These kernels did not run on the GPU:", *sorted(set(map(full_name, KERNELS)) - ran))
    return status


def check(tool, path, arguments):
    tests = [test for test in read(path) if not any(name in test["test"] for name in UNSUITED)]
    wanted = {f for f in forms_of(read(path)) if tool == "memcheck" or f.endswith("local")}
    chosen = quickest_cover(tests, wanted)
    options = OPTIONS + RACECHECK_OPTIONS * (tool == "racecheck")
    with tempfile.NamedTemporaryFile() as log:
        wrapper = ["compute-sanitizer", f"--tool={tool}", *options]
        status = run_tests(tool, log.name, [*arguments, *chosen], wrapper)
        missed = wanted - forms_of(read(log.name))
    print(f"{len(wanted - missed)} of {len(wanted)} forms ran under {tool}.", *missed, sep="\n")
    return status or len(missed)


def main(tool, path, *arguments):
    return int(bool(survey(path, arguments) if tool == "survey" else check(tool, path, arguments)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
