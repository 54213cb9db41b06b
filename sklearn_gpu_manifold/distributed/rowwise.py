"""A fitted model's methods, applied lazily to each block of rows."""

from __future__ import annotations

import contextlib
import functools
import pickle
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ..backend import to_host
from ..backend.memory import budget
from ..base import DeviceEstimator
from .blocks import block_lengths, delayed_blocks
from .tasks import current_client, submit, task_share


class _Parcel:
    """A model that travels as bytes, and is opened once on each worker with all that it caches."""

    def __init__(self, payload: bytes, memory: int | None) -> None:
        self._payload, self._memory = payload, memory
        self._lock, self._model = threading.Lock(), None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self._payload, self._memory)

    def __sizeof__(self) -> int:
        return 0  # or Dask would bring the blocks to a large model

    @contextlib.contextmanager
    def opened(self) -> Iterator[Any]:
        with self._lock:
            if self._model is None:
                self._model = pickle.loads(self._payload)
                self._is_exclusive = any(map(_uses_accelerator, _parts(self._model)))
        with task_share(self._is_exclusive, self._memory):
            yield self._model


def shipped(model: Any) -> Any:
    """A lazy object for `call`. Dask copies it to a worker when the first task there needs it."""
    import cloudpickle
    from dask.delayed import delayed

    build = functools.partial(_Parcel, cloudpickle.dumps(model), budget.get())
    client = current_client()
    return delayed(build)() if client is None else delayed(submit(client, build))


def call(parcel: _Parcel, method: str, rows: Any, **options: Any) -> Any:
    """A method's result for one block, on the host."""
    with parcel.opened() as model:
        result = to_host(getattr(model, method)(rows, **options))
    return result if sparse.issparse(result) else np.asarray(result)


def map_rows(parcel: Any, method: str, X: Any, example: Any) -> Any:
    """A Dask array of the method's results, which have the type and width of `example`."""
    import dask.array
    from dask.delayed import delayed

    blocks, empty = delayed_blocks(X), example[:0]
    sizes = block_lengths(X, blocks)
    apply = delayed(functools.partial(_apply, method, empty))
    results = [
        dask.array.from_delayed(apply(parcel, block), (size, *empty.shape[1:]), meta=empty)
        for block, size in zip(blocks, sizes, strict=True)
    ]
    return dask.array.concatenate(results)


def check_width(model: Any, X: Any) -> None:
    """Refuse a collection of the wrong width now, and not when its blocks are computed."""
    width = len(X.columns) if hasattr(X, "columns") else X.shape[-1]
    if X.ndim == 2 and not np.isnan(width) and width != model.n_features_in_:
        raise ValueError(
            f"X has {width} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input."
        )


def _apply(method: str, empty: Any, parcel: _Parcel, rows: Any) -> Any:
    return call(parcel, method, rows).astype(empty.dtype, copy=False) if rows.shape[0] else empty


def _parts(model: Any) -> list[DeviceEstimator]:
    """The package's fitted estimators in a model, which may be a Pipeline."""
    nested = [model, *model.get_params().values()]
    return [p for p in nested if isinstance(p, DeviceEstimator) and hasattr(p, "device_")]


def _uses_accelerator(estimator: DeviceEstimator) -> bool:
    with estimator._fitted_device() as device:
        return not device.groups_are_threads
