"""The kernel cache: what it is keyed on, and that a damaged one costs only a compile."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from sklearn_gpu_manifold import HDBSCAN, TSNE, UMAP, KMeans
from sklearn_gpu_manifold.backend import device_function, kernel
from sklearn_gpu_manifold.backend.cache import CACHE_VARIABLE, cached_binary
from sklearn_gpu_manifold.backend.signature import Signature

SOURCE = """
from typing import NamedTuple
STEP = 1

class Record(NamedTuple):
    value: int

    @device_function
    def raised(self):
        return self.value + 2

@device_function
def helper(value):
    return Record(value * STEP + 3).raised()

@kernel
def write(index, out):
    out[index] = helper(index)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def fetch(binary, source=SOURCE, dtype="int32", target="target"):
    names = {"__name__": "example", "kernel": kernel, "device_function": device_function}
    exec(source, names)
    signature = Signature(names["write"], "items", 1, (("pointer", dtype),))
    return cached_binary(signature, target, lambda: binary)


def test_the_key_covers_all_that_a_kernel_reaches(folder):
    assert fetch(b"first") == b"first"
    assert fetch(b"second", "\n\n" + SOURCE) == b"first"
    for old, new in [("STEP = 1", "STEP = 5"), ("+ 3", "+ 4"), ("+ 2", "- 2")]:
        assert fetch(b"changed", SOURCE.replace(old, new)) == b"changed"
    assert fetch(b"changed", dtype="int64") == b"changed"
    assert fetch(b"changed", target="another") == b"changed"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    fetch(b"first")
    (path,) = folder.glob("*.bin")
    path.write_bytes(damage(path.read_bytes()))
    assert fetch(b"second") == b"second"
    assert fetch(b"third") == b"second"


def test_code_that_needs_a_library_of_this_process_is_not_kept(folder):
    assert fetch(b"call __svml_sqrtf8_ha") == b"call __svml_sqrtf8_ha"
    assert fetch(b"second") == b"second"


def test_an_unwritable_cache_is_no_error(folder):
    folder.write_text("a file is in the way")
    assert fetch(b"first") == b"first"


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_the_cache_is_private(folder):
    fetch(b"first")
    assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.iterdir()))


def loaded_libraries(code):
    script = textwrap.dedent(code) + "\nimport sys; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stdout.split())


def test_importing_starts_no_compiler_or_runtime():
    loaded = loaded_libraries("import sklearn_gpu_manifold")
    assert not loaded & {"numba", "llvmlite", "cupy", "cuda", "dpctl", "dpnp", "numba_dpex"}


def test_importing_leaves_the_slow_parts_of_scipy_and_scikit_learn_for_their_first_use():
    added = loaded_libraries("import sklearn_gpu_manifold") - loaded_libraries("import sklearn")
    assert not added & {"sklearn.metrics", "scipy.fft", "scipy.optimize", "scipy.special"}


def test_a_later_process_needs_no_compiler(device_name):
    code = f"""
        import numpy as np
        from sklearn_gpu_manifold import KNeighborsTransformer
        KNeighborsTransformer(device={device_name!r}).fit_transform(np.eye(7, dtype="f4"))
    """
    exec(textwrap.dedent(code))
    assert "numba" not in loaded_libraries(code)


@pytest.mark.parametrize(
    "make",
    [
        lambda size: KMeans(size, random_state=0),
        lambda size: UMAP(n_neighbors=size, n_epochs=11, random_state=0),
        lambda size: TSNE(perplexity=size, max_iter=250, random_state=0),
        lambda size: HDBSCAN(min_cluster_size=size),
    ],
    ids=["KMeans", "UMAP", "TSNE", "HDBSCAN"],
)
def test_new_sizes_compile_nothing(device, make):
    def fit(n_rows, n_features, size):
        X = make_blobs(n_rows, n_features, cluster_std=6, random_state=0)[0].astype(np.float32)
        make(size).set_params(device=device.name).fit(X)
        return set(device._programs)

    assert fit(300, 11, 10) == fit(333, 14, 13)
