"""What the estimators share: checking input, choosing a device, cloning and pickling."""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
import warnings
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ._sklearn import Interval
from .backend import Device, DeviceUnavailableError, is_sycl_object, select_device, thread_count
from .matrices import DeviceMatrix, HostMatrix, check_csr_structure, upload_matrix

FORMAT_VERSION = 1
"""The version of pickled state. Raise it, with a migration, when an estimator's state changes."""

_logger = logging.getLogger(__name__)

Cached = TypeVar("Cached")


def draw_seed(random_state: Any) -> int:
    """One integer from a `random_state` parameter, which keys all of a fit's hashed draws."""
    draw = _remembered_draw if isinstance(random_state, int) else _draw
    return draw(random_state)


def _draw(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))


_remembered_draw = functools.lru_cache(_draw)  # seeding a generator takes as long as ten launches


class DeviceEstimator(BaseEstimator):
    """An estimator with the parameters `device` and `n_jobs`, and the attribute `device_`.

    Its fitted attributes are NumPy and SciPy objects. What it keeps on a device goes through
    `_cached`, and is left out of pickles.
    """

    device: Any
    n_jobs: int | None

    _parameter_constraints: dict[str, Any] = {
        "device": "no_validation",  # select_device says what it accepts
        "n_jobs": [
            None,
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
        ],
    }

    @contextlib.contextmanager
    def _fitting(
        self, X: Any, *, finite: bool = True, **checks: Any
    ) -> Iterator[tuple[Device, DeviceMatrix]]:
        """Check the parameters and `X`, and give the chosen device with `X` on it.

        If the body raises or is interrupted, the estimator is left as it was. A sparse `X` keeps
        its stored zeros. `checks` go to scikit-learn's `check_array`.
        """
        before = dict(self.__dict__)
        try:
            self._validate_params()
            X = self._checked(X, reset=True, **checks)
            device = select_device(
                self.device, self.n_jobs, size=X.size, needs_float64=X.dtype == np.float64
            )
            self.device_ = device.name
            _logger.info("Fitting %s on %s.", type(self).__name__, device.name)
            self._device_cache: dict[Any, Any] = {}
            with device.activate():
                yield device, self._uploaded(device, X, finite)
        except BaseException:
            self.__dict__ = before
            raise

    @contextlib.contextmanager
    def _applying(
        self, X: Any, *, finite: bool = True, **checks: Any
    ) -> Iterator[tuple[Device, DeviceMatrix]]:
        """Check new rows against the fit, and give the fitted device with the rows on it."""
        with self._fitted_device() as device:
            X = self._checked(X, reset=False, **checks)
            yield device, self._uploaded(device, X, finite)

    @contextlib.contextmanager
    def _fitted_device(self) -> Iterator[Device]:
        """The device of the fit, or the CPU if this machine lacks it."""
        check_is_fitted(self, "device_")
        try:
            request = self.device if is_sycl_object(self.device) else self.device_
            device = select_device(request, self.n_jobs)
        except DeviceUnavailableError as error:
            message = f"Fitted on {self.device_}, but using the CPU from now on. {error}"
            warnings.warn(message, stacklevel=2)
            self.device_ = "cpu"
            device = select_device("cpu", self.n_jobs)
        with device.activate():
            yield device

    def _cached(self, name: str, build: Callable[[], Cached]) -> Cached:
        """Something on the fitted device, built on first use after a fit or a load."""
        key = (name, self.device_, thread_count(self.n_jobs))
        if key not in self._device_cache:
            self._device_cache[key] = build()
        return self._device_cache[key]

    def _checked(self, X: Any, **checks: Any) -> HostMatrix:
        if isinstance(X, np.ndarray) and not X.dtype.isnative:
            X = X.astype(X.dtype.newbyteorder("="))
        if sparse.issparse(X) and X.format in ("csr", "csc") and X.ndim == 2:
            check_csr_structure(X if X.format == "csr" else X.T)
        checks = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"} | checks
        try:
            matrix = validate_data(self, X, ensure_all_finite=False, order="C", **checks)
        except (TypeError, ValueError) as error:
            if text := _text_columns(X):
                raise ValueError(
                    f"X must be numeric, but these columns are not: {text}."
                ) from error
            raise
        if sparse.issparse(matrix) and not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix

    def _uploaded(self, device: Device, X: HostMatrix, finite: bool) -> DeviceMatrix:
        matrix = upload_matrix(device, X)
        if finite and not np.isfinite(matrix.magnitude):  # scikit-learn words the error
            assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
            raise ValueError("Input X contains NaN or infinity.")
        return matrix

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        if not is_sycl_object(self.device):
            return super().__sklearn_clone__()
        return copy.copy(self).__sklearn_clone__().set_params(device=self.device)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__(), _format_version=FORMAT_VERSION)
        if "_device_cache" in state:
            state["_device_cache"] = {}
        if is_sycl_object(self.device):  # dpctl's objects cannot be copied
            state["device"] = select_device(self.device).name
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this release reads "
                f"formats up to {FORMAT_VERSION}. Upgrade sklearn-gpu-manifold to load it."
            )
        super().__setstate__(state)


def _text_columns(X: Any) -> list[Any]:
    """The names of a data frame's columns that do not convert to numbers."""
    names = []
    for name in getattr(X, "columns", ()):
        try:
            np.asarray(X[name], dtype=np.float64)
        except (TypeError, ValueError):
            names.append(name)
    return names
