"""What the estimators share: checking input, choosing a device, cloning and pickling."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import logging
import warnings
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ._sklearn import Interval, make_constraint
from .backend import Device, DeviceUnavailableError, is_device_object, select_device, thread_count
from .inputs import Source, checked_source
from .matrices import DeviceMatrix
from .progress import reporting

FORMAT_VERSION = 2
"""The version of pickled state. Raise it, with a migration, when an estimator's state changes."""

_IF_TOO_LARGE = "Fit on a sample and apply the model to the rest, or use another device."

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
    """An estimator with the parameters `device`, `n_jobs` and `verbose`, fitted on `device_`.

    Its fitted attributes are NumPy and SciPy objects. What it keeps on a device goes through
    `_cached`, and is left out of pickles.
    """

    device: Any
    n_jobs: int | None
    verbose: bool | int

    _effort = 1  # see Source.choose_device

    _parameter_constraints: dict[str, Any] = {
        "device": "no_validation",  # select_device says what it accepts
        "n_jobs": [
            None,
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
        ],
        "verbose": ["verbose"],
    }

    @classmethod
    @functools.lru_cache
    def _parsed_constraints(cls) -> dict[str, list[Any]]:
        return {
            name: [make_constraint(option) for option in options]
            for name, options in cls._parameter_constraints.items()
            if options != "no_validation"
        }

    def _validate_params(self) -> None:
        """scikit-learn's check, which parses the constraints anew, is left to word a refusal."""
        for name, options in self._parsed_constraints().items():
            value = getattr(self, name, None)
            if not any(option.is_satisfied_by(value) for option in options):
                super()._validate_params()

    @contextlib.contextmanager
    def _fitting_source(self, X: Any, **checks: Any) -> Iterator[tuple[Device, Source]]:
        """Check the parameters and `X`, and give the chosen device with `X` not yet on it.

        If the body raises or is interrupted, the estimator is left as it was. `checks` go to
        `checked_source`.
        """
        with self._undone_on_failure():
            self._validate_params()
            source = checked_source(X, self, **checks)
            device = source.choose_device(self.device, self.n_jobs, self._effort)
            self.device_ = device.name
            vars(self).get("_device_cache", {}).clear()  # or the last fit would crowd out this one
            self._device_cache: dict[Any, Any] = {}
            with self._reporting(), device.activate():
                _logger.info("Fitting %s on %s.", type(self).__name__, device.name)
                yield device, source
                device.synchronize()  # what is cached may next be used on another stream

    @contextlib.contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        before = dict(self.__dict__)
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    @contextlib.contextmanager
    def _fitting(self, X: Any, **checks: Any) -> Iterator[tuple[Device, DeviceMatrix]]:
        """`_fitting_source`, with all of `X` on the device, unless the fit would not fit there."""
        with self._fitting_source(X, **checks) as (device, source):
            job = "{} on {:,} x {:,} values".format(type(self).__name__, *source.shape)
            device.require(self._bytes_to_fit(device, source), job, _IF_TOO_LARGE)
            yield device, source.upload(device)

    def _bytes_to_fit(self, device: Device, source: Source) -> float:
        """About the most memory that a fit takes."""
        return source.bytes_to_upload(device)

    @contextlib.contextmanager
    def _applying_source(self, X: Any, **checks: Any) -> Iterator[tuple[Device, Source]]:
        """Check new rows against the fit, and give the fitted device with the rows not yet on it.

        `Source.map` then streams them through it.
        """
        with self._fitted_device() as device, self._reporting():
            yield device, checked_source(X, self, reset=False, **checks)

    @contextlib.contextmanager
    def _applying(self, X: Any, **checks: Any) -> Iterator[tuple[Device, DeviceMatrix]]:
        """`_applying_source`, with all the rows on the device at once."""
        with self._applying_source(X, **checks) as (device, source):
            yield device, source.upload(device)

    def _rowwise(
        self,
        X: Any,
        compute: Callable[[Device, DeviceMatrix], Any],
        row_bytes: Callable[[], int],
        **checks: Any,
    ) -> Any:
        """A result for each new row, in batches that fit, as the kind of array that `X` is.

        `compute` is as in `Source.map`. `row_bytes` gives the memory that it takes for a row.
        """
        with self._applying_source(X, **checks) as (device, source):
            return source.map(device, functools.partial(compute, device), row_bytes())

    def _reporting(self) -> contextlib.AbstractContextManager[None]:
        return reporting(self.verbose, getattr(self, "tqdm_kwds", None))

    @contextlib.contextmanager
    def _fitted_device(self) -> Iterator[Device]:
        """The device of the fit, or the CPU if this machine lacks it."""
        check_is_fitted(self, "device_")
        try:
            request = self.device if is_device_object(self.device) else self.device_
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
        setting = self.device_, thread_count(self.n_jobs)
        built_for, value = self._device_cache.get(name, (None, None))
        if built_for != setting:
            value = build()
            self._device_cache[name] = setting, value
        return value

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        if not is_device_object(self.device):
            return super().__sklearn_clone__()
        return copy.copy(self).__sklearn_clone__().set_params(device=self.device)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__(), _format_version=FORMAT_VERSION)
        if "_device_cache" in state:
            state["_device_cache"] = {}
        if is_device_object(self.device):  # which cannot be copied
            state["device"] = select_device(self.device).name
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this release reads "
                f"formats up to {FORMAT_VERSION}. Upgrade sklearn-gpu-manifold to load it."
            )
        if version < FORMAT_VERSION:
            for name, parameter in inspect.signature(type(self)).parameters.items():
                if name not in state and parameter.default is not parameter.empty:
                    state[name] = parameter.default  # a parameter that was added since
            self._migrate(state, version)
        super().__setstate__(state)

    @staticmethod
    def _migrate(state: dict[str, Any], version: int) -> None:
        """Bring the fitted state of an earlier format up to date, in place."""
