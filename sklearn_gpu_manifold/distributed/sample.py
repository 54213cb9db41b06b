"""Any estimator, fitted on a sample of a Dask collection and applied to all of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import check_scalar
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..backend import to_host
from ..backend.memory import budget
from ..base import draw_seed
from .blocks import block_edges, delayed_blocks, is_collection, split_like, stacked
from .rowwise import call, check_width, map_rows, shipped
from .tasks import task_share


def _wraps(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class FitOnSample(MetaEstimatorMixin, BaseEstimator):
    """Fit an estimator on a random sample of the rows, then apply it lazily to all of them.

    The fit is one task, on a worker's device. For a Dask collection, `transform` and `predict`
    give a lazy Dask array. Any other input goes straight to `estimator_`. It works with any of
    Dask's schedulers.

    Parameters
    ----------
    estimator : estimator or Pipeline
        What to fit. It is cloned.
    n_samples : int, default=100_000
        The rows to fit on, drawn without replacement. If `X` has no more, all are used.
    random_state : int, RandomState instance or None, default=None
        The source of the sample, which does not depend on how `X` is cut into blocks.

    Attributes
    ----------
    estimator_ : estimator or Pipeline
        The fitted clone.
    sample_indices_ : ndarray of shape (n_samples,)
        The positions of its rows in `X`, ascending.
    n_features_in_ : int
        The number of features of `X`.

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn_gpu_manifold import KMeans
    >>> from sklearn_gpu_manifold.distributed import FitOnSample
    >>> X = da.random.default_rng(0).random((5000, 4), chunks=(1000, 4))
    >>> model = FitOnSample(KMeans(3, random_state=0), n_samples=500, random_state=0).fit(X)
    >>> model.transform(X).compute().shape
    (5000, 3)
    """

    def __init__(
        self, estimator: Any, n_samples: int = 100_000, *, random_state: Any = None
    ) -> None:
        self.estimator = estimator
        self.n_samples = n_samples
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the sample, and fit on it.

        Parameters
        ----------
        X : Dask array or DataFrame of shape (n_rows, n_features)
            The rows. Blocks reach the estimator as they are: dense, sparse or DataFrames.
        y : Dask array, Dask Series or array-like of shape (n_rows,), default=None
            Targets, for a supervised estimator.

        Returns
        -------
        self
        """
        from dask.delayed import delayed

        size = check_scalar(self.n_samples, "n_samples", Integral, min_val=1)
        blocks = delayed_blocks(X)
        edges = block_edges(X, blocks)
        if edges[-1] == 0:
            raise ValueError("X has no rows.")
        rng = np.random.default_rng(draw_seed(self.random_state))
        indices = np.sort(rng.choice(edges[-1], min(size, edges[-1]), replace=False))
        targets = None if y is None else _sampled(split_like(y, edges, "y"), edges, indices)
        fit = delayed(functools.partial(_fit, clone(self.estimator), budget.get()))
        self.estimator_, self._first_row = fit(_sampled(blocks, edges, indices), targets).compute()
        self.sample_indices_, self.n_features_in_ = indices, self._first_row.shape[1]
        return self

    @available_if(_wraps("transform"))
    def transform(self, X: Any) -> Any:
        """The fitted estimator's `transform`, for each row of `X`."""
        return self._apply("transform", X)

    @available_if(_wraps("predict"))
    def predict(self, X: Any) -> Any:
        """The fitted estimator's `predict`, for each row of `X`."""
        return self._apply("predict", X)

    @available_if(_wraps("transform"))
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit` on a sample, then `transform` all the rows."""
        return self.fit(X, y).transform(X)

    @available_if(_wraps("predict"))
    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """`fit` on a sample, then `predict` all the rows."""
        return self.fit(X, y).predict(X)

    def _apply(self, method: str, X: Any) -> Any:
        """The result for one row of the sample tells the type and the width of the rest."""
        check_is_fitted(self)
        if not is_collection(X):
            return getattr(self.estimator_, method)(X)
        from dask.delayed import delayed

        check_width(self, X)
        parcel, row = shipped(self.estimator_), delayed(self._first_row, traverse=False)
        return map_rows(parcel, method, X, delayed(call)(parcel, method, row).compute())


def _sampled(blocks: list[Any], edges: list[int], indices: NDArray[Any]) -> Any:
    """The rows at some ascending positions, as one lazy block. Only their blocks are computed."""
    from dask.delayed import delayed

    shares = zip(
        blocks, edges[:-1], np.split(indices, indices.searchsorted(edges[1:-1])), strict=True
    )
    parts = [delayed(_take)(block, rows - first) for block, first, rows in shares if rows.size]
    return delayed(stacked)(*parts)


def _take(block: Any, rows: NDArray[Any]) -> Any:
    if hasattr(block, "iloc"):
        return block.iloc[rows]
    return block.tocsr()[rows] if sparse.issparse(block) else to_host(block[rows])


def _fit(estimator: Any, memory: int | None, rows: Any, targets: Any) -> tuple[Any, Any]:
    with task_share(True, memory):
        return clone(estimator).fit(rows, targets), _take(rows, np.zeros(1, np.intp))
