"""K-means over a Dask array or DataFrame."""

from __future__ import annotations

import copy
import logging
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import kmeans
from ..backend import Device, DeviceUnavailableError, select_device
from ..backend.memory import budget
from ..kmeans.chunked import ChunkedProblem, ChunkedRows
from .blocks import block_edges, delayed_blocks, is_collection, row_blocks, split_like
from .rowwise import call, check_width, map_rows, shipped
from .spread import Spread, checked_weights
from .tasks import Request, required_client

logger = logging.getLogger(__name__)


class KMeans(kmeans.KMeans):
    """:class:`sklearn_gpu_manifold.KMeans` for rows that stay on the workers of a Dask cluster.

    It has that class's parameters, attributes and methods, and from the same start it gives the
    same answer. `fit` runs on the current `distributed.Client`. For a Dask collection, `predict`
    and `transform` give a lazy Dask array. Any other input is handled on this machine.

    `device` is read on each worker, so "auto" and "cuda" mean the worker's own GPU. `n_jobs` only
    caps a task's share of its worker's threads.

    Parameters
    ----------
    compute_labels : bool, default=True
        Whether a fit on a Dask collection brings `labels_` to this machine, at 4 bytes a row.
        Otherwise `labels_` is None, and `predict(X)` gives the labels lazily.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from sklearn_gpu_manifold.distributed import KMeans
    >>> X = da.from_array([[0, 0], [0, 2], [9, 0], [9, 2]], chunks=(3, 2))
    >>> with Client(host="tcp://127.0.0.1", processes=False, dashboard_address=None):
    ...     model = KMeans(2, init=[[0, 0], [9, 0]]).fit(X)
    ...     model.predict(X).compute().tolist()
    [0, 0, 1, 1]
    >>> model.cluster_centers_.tolist()
    [[0.0, 1.0], [9.0, 1.0]]
    """

    _parameter_constraints = {**kmeans.KMeans._parameter_constraints, "compute_labels": ["boolean"]}

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        compute_labels: bool = True,
        device: Any = "auto",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_clusters,
            init=init,
            n_init=n_init,
            max_iter=max_iter,
            tol=tol,
            verbose=verbose,
            random_state=random_state,
            copy_x=copy_x,
            algorithm=algorithm,
            metric=metric,
            device=device,
            n_jobs=n_jobs,
        )
        self.compute_labels = compute_labels

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : Dask array or DataFrame of shape (n_samples, n_features)
            The rows, in dense or SciPy sparse blocks of any sizes. They are computed once, and
            held by the workers until the fit ends.
        y : ignored
        sample_weight : Dask array, Dask Series or array-like of shape (n_samples,), default=None
            Non-negative weights. They default to 1.

        Returns
        -------
        self
        """
        if not is_collection(X):
            return super().fit(X, y, sample_weight)
        with self._undone_on_failure(), self._reporting():
            self._validate_params()
            client = required_client("KMeans.fit on a Dask collection")
            blocks = row_blocks(client, X)
            header = X._meta if hasattr(X, "columns") else np.empty((0, blocks.n_features))
            validate_data(self, header, skip_check_array=True)
            n_runs, given = self._check_against(blocks.shape, blocks.dtype)
            weights = None
            if sample_weight is not None:
                weights = client.compute(split_like(sample_weight, blocks.edges, "sample_weight"))
            needs = sum(blocks.sizes), blocks.dtype == np.float64
            request = Request(self.device, self.n_jobs, budget.get(), *needs)
            chunks = Spread(client, blocks, weights, request, self._row_cost())
            self.device_, self._device_cache = chunks.device_name, {}
            logger.info("Fitting KMeans on %s of each worker.", self.device_)
            with (device := self._driving_device()).activate():
                rows = ChunkedRows(device, self.n_jobs, chunks, self._is_spherical, given)
                problem = ChunkedProblem(rows, with_labels=self.compute_labels)
                if not (problem.has_weight or problem.zero_weight):
                    raise ValueError("sample_weight is all zero.")
                self._solve(problem, X, blocks.dtype, n_runs, given)
        return self

    def predict(self, X: Any) -> Any:
        """The nearest centre of each row of `X`, the first of them in a tie."""
        if not is_collection(X):
            return super().predict(X)
        return map_rows(self._shipped(X), "predict", X, np.empty(0, np.int32))

    def transform(self, X: Any) -> Any:
        """The distance from each row of `X` to each centre, of shape (n_samples, n_clusters)."""
        if not is_collection(X):
            return super().transform(X)
        parcel, types = self._shipped(X), X.dtypes if hasattr(X, "columns") else [X.dtype]
        is_single = all(kind == np.float32 for kind in [*types, self.cluster_centers_.dtype])
        example = np.empty((0, self._n_features_out), np.float32 if is_single else np.float64)
        return map_rows(parcel, "transform", X, example)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` against the fitted centres, so that higher is better."""
        if not is_collection(X):
            return super().score(X, y, sample_weight)
        from dask.base import compute
        from dask.delayed import delayed

        parcel, blocks = self._shipped(X), delayed_blocks(X)
        weights = [None] * len(blocks)
        if sample_weight is not None:
            weights = split_like(sample_weight, block_edges(X, blocks), "sample_weight")
        pairs = zip(blocks, weights, strict=True)
        return float(sum(compute(*(delayed(_score)(parcel, *pair) for pair in pairs))))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, then give the labels of the same rows."""
        if not is_collection(X):
            return super().fit_predict(X, y, sample_weight)
        return self.fit(X, y, sample_weight).predict(X)

    def _driving_device(self) -> Device:
        """The workers' kind of device if this machine has it too, so that centres round alike."""
        try:
            return select_device(self.device_, self.n_jobs)
        except DeviceUnavailableError:
            return select_device("cpu", self.n_jobs)

    def _shipped(self, X: Any) -> Any:
        check_is_fitted(self)
        check_width(self, X)
        light = copy.copy(self)
        light.labels_, light.init, light.verbose = None, "k-means++", 0
        return shipped(light)


def _score(parcel: Any, rows: Any, weights: Any) -> float:
    if rows.shape[0] == 0 or (weights is not None and not checked_weights(weights).any()):
        return 0.0
    return float(call(parcel, "score", rows, sample_weight=weights))
