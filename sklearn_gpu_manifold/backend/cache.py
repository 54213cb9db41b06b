"""The disk cache of compiled kernels, keyed on everything that went into them."""

from __future__ import annotations

import contextlib
import functools
import gc
import hashlib
import logging
import os
import sys
import tempfile
import time
import types
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from .binding import device_methods, is_device_function, used_globals
from .signature import Signature

CACHE_VARIABLE = "SKLEARN_GPU_MANIFOLD_CACHE"

_DIGEST_BYTES = 32
# numba calls Intel's vector math library wherever it finds it. Another process may not have it.
_SVML_SYMBOL = b"__svml_"
_LONGEST_WAIT = 30  # seconds, for another process's compile: that process may be suspended
_logger = logging.getLogger(__name__)


def cache_directory() -> Path:
    """Where compiled kernels are kept."""
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("sklearn-gpu-manifold"))


def cached_binary(signature: Signature, target: str, build: Callable[[], bytes]) -> bytes:
    """The compiled kernel, from the disk if an intact copy is there, else from `build`."""
    description = "\n".join([target, repr(signature[1:]), *_sources(signature)])
    key = hashlib.sha256(description.encode()).hexdigest()[:32]
    path = cache_directory() / f"{signature.kernel.__name__}-{key}.bin"
    if binary := _read(path):
        return binary
    with _turn_to_compile(path.parent, int(key[:7], 16)):
        if binary := _read(path):  # another process has just compiled it
            return binary
        _logger.info("Compiling %s; later runs reuse it.", signature.kernel.__name__)
        with _without_cycle_collection():
            binary = build()
        if _SVML_SYMBOL not in binary:
            with contextlib.suppress(OSError):  # an unwritable cache costs only a compile
                _write(path, binary)
    return binary


@contextlib.contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """A compiler makes so many objects that the collector would take a twentieth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, binary = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return binary if hashlib.sha256(binary).digest() == digest else None


def _write(path: Path, binary: bytes) -> None:
    """Make the entry appear whole or not at all, readable by those who may read its folder."""
    handle, partial = tempfile.mkstemp(dir=path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(hashlib.sha256(binary).digest() + binary)
        os.chmod(partial, path.parent.stat().st_mode & 0o644)
        os.replace(partial, path)
    except BaseException:
        os.unlink(partial)
        raise


@contextlib.contextmanager
def _turn_to_compile(folder: Path, slot: int) -> Iterator[None]:
    """Make the folder, and wait while another process compiles the same kernel.

    The lock only saves work, so the body runs without it where it cannot be had. It is on one byte
    of a file, which the system releases if its holder dies, and which no forked child inherits.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, ImportError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            import fcntl  # not on Windows

            handle = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, handle)
            deadline = time.monotonic() + _LONGEST_WAIT
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.lockf(handle, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
                    break
                time.sleep(0.02)
        yield


@functools.cache
def toolchain(backend: str, *distributions: str) -> str:
    """The part of a key that stands for a backend's compilers and its bindings."""
    here = Path(__file__).parent
    files = [here / "binding.py", here / "intrinsics.py", here / "tile.py"]
    files += [*(here / backend).glob("compile*.py"), *(here / backend).glob("limits.py")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()
    return " ".join([backend, digest, sys.implementation.cache_tag, *map(version, distributions)])


def _sources(signature: Signature) -> Iterator[str]:
    """Describe every function, record and constant that the kernel can reach."""
    pending: list[Any] = [signature.kernel, *signature.records()]
    seen = set(pending)
    while pending:
        text, reached = _describe(pending.pop())
        yield text
        pending += [value for value in reached if value not in seen]
        seen.update(reached)


@functools.cache
def _describe(source: Any) -> tuple[str, list[Any]]:
    if isinstance(source, type):
        own, named = source._fields, device_methods(source)  # type: ignore[attr-defined]
    else:
        code = source.__code__
        constants = [value for value in code.co_consts if not isinstance(value, str)]
        own = (code.co_code, code.co_argcount, constants, code.co_names, source.__defaults__)
        named = used_globals(source)
    reached = [v for v in named.values() if is_device_function(v) or hasattr(v, "_field_defaults")]
    names = {name: _name(value) for name, value in named.items()}
    reached = [value if callable(value) else type(value) for value in reached]
    return repr((_name(source), own, names)), list(dict.fromkeys(reached))


def _name(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType | type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype} {value.tolist()}"
    return repr(value)
