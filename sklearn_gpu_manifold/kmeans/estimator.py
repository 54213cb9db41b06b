"""scikit-learn's contract for k-means."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state

from .._sklearn import Interval, StrOptions, check_sample_weight
from ..backend import Array, Device, like, to_host
from ..base import DeviceEstimator
from ..inputs import Source
from ..matrices import MOST_ROWS, check_sparse_structure
from ..mirror import Mirror
from ..progress import stage
from .chunked import ChunkedProblem, ChunkedRows, Shelf, Streamed, chunk_bytes_within
from .fitted import Fitted
from .iterations.loop import Clustering, Series
from .problem import Problem, bytes_for_centers, bytes_for_rows, pose
from .scaling import scaled, unit_rows

logger = logging.getLogger(__name__)

_BYTES_PER_ROW = 64  # a new row's label, norm and bounds

_AUTO_RESTARTS = 10  # where the start is not greedy
_TIED_INERTIA = 1e-4  # runs that are further apart than this cannot have found the same clusters


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, DeviceEstimator):
    """K-means clustering, with the interface of :class:`sklearn.cluster.KMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    init : {"k-means++", "random"}, array-like or callable, default="k-means++"
        The first centres: rows picked by greedy k-means++, rows drawn by weight, an array of shape
        (n_clusters, n_features), or what `init(X, n_clusters, random_state=...)` returns.
    n_init : "auto" or int, default="auto"
        The number of runs, of which the one with the least inertia is kept. "auto" is 10 for
        "random" and for a callable, otherwise 1.
    max_iter : int, default=300
        The most iterations in a run.
    tol : float, default=1e-4
        A run ends once the centres' squared moves add up to no more than `tol` times the mean
        variance of the features. It also ends when no label changes.
    verbose : int, default=0
        Whether to report progress, to the logger `sklearn_gpu_manifold` at level INFO.
    random_state : int, RandomState instance or None, default=None
        The source of the first centres. An integer repeats a fit to the bit on one device.
    copy_x : bool, default=True
        Has no effect: `X` is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both give Lloyd's result, and skip distances by the triangle inequality.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: only a row's direction counts, and centres have length 1.
        An all-zero row moves no centre, is at distance 1 from each, and has the label 0.
    device : str, dpctl.SyclDevice or dpctl.SyclQueue, default="auto"
        Where to compute. See :func:`available_devices`.
    n_jobs : int, default=None
        The most CPU threads. None means all that the process may use.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres, in the precision of `X`.
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest centre, the first of them in a tie.
    inertia_ : float
        The weighted sum of squared distances, or of cosine distances, to the nearest centre.
    n_iter_ : int
        The iterations of the run that was kept.
    device_ : str
        The device of the fit.
    n_features_in_ : int
        The number of features of `X`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had strings for all of them.

    Examples
    --------
    >>> from sklearn_gpu_manifold import KMeans
    >>> X = [[0, 0], [0, 2], [9, 0], [9, 2]]
    >>> model = KMeans(2, init=[[0, 0], [9, 0]]).fit(X)
    >>> model.cluster_centers_.tolist()
    [[0.0, 1.0], [9.0, 1.0]]
    >>> model.predict([[8, 5], [1, 1]]).tolist()
    [1, 0]
    """

    _parameter_constraints: dict[str, Any] = {
        **DeviceEstimator._parameter_constraints,
        "n_clusters": [Interval(Integral, 1, None, closed="left")],
        "init": [StrOptions({"k-means++", "random"}), callable, "array-like", "sparse matrix"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "metric": [StrOptions({"euclidean", "cosine"})],
    }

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
        device: Any = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to cluster. If they do not fit the device, they stream through it in chunks.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. They default to 1.

        Returns
        -------
        self
        """
        with self._fitting_source(X) as (device, source):
            n_runs, given = self._check_against(source.shape, source.dtype)
            weights = _checked_weights(sample_weight, source.shape[0])
            problem, rows = self._problem(device, source, weights, given)
            self._solve(problem, rows, source.dtype, n_runs, given)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.int32]:
        """The nearest centre of each row of `X`, the first of them in a tie."""
        with self._against_centers(X) as (device, source):
            return source.map(device, self._fitted(device).labels, _BYTES_PER_ROW)

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """The distance from each row of `X` to each centre, of shape (n_samples, n_clusters)."""
        with self._against_centers(X) as (device, source):
            row_bytes = _BYTES_PER_ROW + 2 * self._n_features_out * source.dtype.itemsize
            return source.map(device, self._fitted(device).distances, row_bytes)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of `X` against the fitted centres, so that higher is better."""
        with self._against_centers(X) as (device, source):
            weights, total = _checked_weights(sample_weight, source.shape[0]), 0.0
            for part, data in source.batches(device, _BYTES_PER_ROW):
                own = None if weights is None else weights[part]
                total += self._fitted(device).inertia(data, own)
            return -total

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[np.int32]:
        """`fit`, then return `labels_`."""
        return like(X, self.fit(X, sample_weight=sample_weight).labels_)

    def fit_transform(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> NDArray[Any]:
        """`fit`, then `transform` the same rows."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _draws_start(self) -> bool:
        return isinstance(self.init, str) or callable(self.init)

    @property
    def _is_spherical(self) -> bool:
        return self.metric == "cosine"

    def _check_against(
        self, shape: tuple[int, int], dtype: np.dtype[Any]
    ) -> tuple[int, NDArray[Any] | None]:
        """Check what depends on the input. Return the number of runs, and the start if given."""
        if shape[0] < self.n_clusters:
            raise ValueError(f"n_samples={shape[0]} should be >= n_clusters={self.n_clusters}.")
        if self.algorithm == "elkan" and self.n_clusters == 1:
            message = "algorithm='elkan' doesn't make sense for a single cluster. It is ignored."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        if self._draws_start():
            automatic = 1 if self.init == "k-means++" else _AUTO_RESTARTS
            return automatic if self.n_init == "auto" else int(self.n_init), None
        if self.n_init not in ("auto", 1):
            message = "Explicit initial center position passed: performing only one init"
            warnings.warn(f"{message}, not n_init={self.n_init}.", RuntimeWarning, stacklevel=3)
        return 1, self._checked_centers(self.init, dtype)

    def _checked_centers(self, centers: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
        centers = to_host(centers)
        check_sparse_structure(centers)
        centers = centers.toarray() if sparse.issparse(centers) else centers
        centers = check_array(centers, dtype=dtype, order="C", input_name="init")
        wanted = {"clusters": self.n_clusters, "features of the data": self.n_features_in_}
        for size, (name, expected) in zip(centers.shape, wanted.items(), strict=True):
            if size != expected:
                raise ValueError(
                    f"The shape of the initial centers {centers.shape} does not match the number "
                    f"of {name}, {expected}."
                )
        return centers

    def _problem(
        self, device: Device, source: Source, weights: Any, given: NDArray[Any] | None
    ) -> tuple[Problem | ChunkedProblem, Any]:
        """The rows on the device, or in chunks if they do not fit, and for a callable `init`."""
        fixed = bytes_for_centers(int(self.n_clusters), source.shape[1])
        needed = fixed + self._row_cost()(device, source)
        if device.share_that_fits(needed) == 1 and source.shape[0] <= MOST_ROWS:
            data = source.upload(device)
            return pose(device, data, weights, self._is_spherical, given), data.host
        job = f"KMeans with {self.n_clusters:,} centres of {source.shape[1]:,} values"
        device.require(fixed, job, "Ask for fewer clusters, or use another device.")
        logger.info("The rows do not fit %s, so they stream through it.", device.name)
        room = device.free_memory() - fixed
        shelf = Shelf(device, chunk_bytes_within(room), room, self._row_cost())
        chunks = Streamed(shelf, source, weights)
        rows = ChunkedRows(device, self.n_jobs, chunks, self._is_spherical, given)
        return ChunkedProblem(rows), source.rows

    def _row_cost(self) -> Callable[[Device, Source], int]:
        return partial(
            bytes_for_rows, n_clusters=int(self.n_clusters), spherical=self._is_spherical
        )

    def _solve(
        self,
        problem: Problem | ChunkedProblem,
        rows: Any,
        dtype: np.dtype[Any],
        n_runs: int,
        given: NDArray[Any] | None,
    ) -> None:
        """Keep the best of the runs."""
        if not problem.has_weight:
            raise ValueError(
                "metric='cosine' needs a row of X that has weight and is not all zero."
            )
        rng, best = check_random_state(self.random_state), None
        tolerance = float(self.tol) * problem.mean_variance() if self.tol else 0.0
        seeds, series = problem.seeds(self.init, int(self.n_clusters), n_runs, rng), Series(n_runs)
        for _ in range(n_runs):
            stage(logger, "Seeding")
            if callable(self.init):
                rows = np.asarray(rows) if isinstance(rows, Mirror) else to_host(rows)
                drawn = self.init(rows, int(self.n_clusters), random_state=rng)
                given = self._checked_centers(drawn, dtype)
            start = self._start(problem, given, seeds)
            stage(logger, "Lloyd's iterations")
            run = problem.run(start, int(self.max_iter), tolerance, bool(self.verbose), series)
            if self.verbose:
                total = problem.in_user_terms(run.inertia)
                logger.info("A run ends after %d iterations at inertia %g.", run.n_iter, total)
            if best is None or _improves(problem, run, best):
                best = run
        assert best is not None
        self._keep(problem, best)

    def _start(
        self, problem: Problem | ChunkedProblem, given: NDArray[Any] | None, seeds: Iterator[Array]
    ) -> Array:
        if given is None:
            return next(seeds)
        start = problem.device.upload(scaled(given, problem.scale))
        return unit_rows(problem.device, start)[0] if self._is_spherical else start

    def _keep(self, problem: Problem | ChunkedProblem, run: Clustering) -> None:
        self.cluster_centers_ = scaled(problem.device.download(run.centers), 1 / problem.scale)
        self.labels_ = problem.labels(run)
        self.inertia_ = problem.in_user_terms(run.inertia)
        self.n_iter_ = run.n_iter
        if run.n_used < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({run.n_used}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _against_centers(self, X: Any) -> AbstractContextManager[tuple[Device, Source]]:
        """New rows, to be read in the wider of their precision and the centres'."""
        with self._fitted_device() as device:
            is_single = np.asarray(self.cluster_centers_).dtype == np.float32
            types: list[Any] = [np.float64, np.float32] if is_single else [np.float64]
        return self._applying_source(X, dtype=types if device.has_float64 else [np.float32])

    def _fitted(self, device: Device) -> Fitted:
        return Fitted(device, np.asarray(self.cluster_centers_), self._is_spherical)


def _checked_weights(weights: Any, n_rows: int) -> NDArray[np.float64] | None:
    if weights is None:
        return None
    rows = np.empty((n_rows, 0))
    return check_sample_weight(to_host(weights), rows, dtype=np.float64, ensure_non_negative=True)


def _improves(problem: Problem | ChunkedProblem, run: Clustering, best: Clustering) -> bool:
    """Whether a run is better, and has not just found the same clusters in another order."""
    if not (1 - _TIED_INERTIA) * best.inertia < run.inertia < best.inertia:
        return run.inertia < best.inertia
    new, old = problem.paired_labels(run, best)
    renamed = np.zeros(run.centers.shape[0], np.int32)
    renamed[new] = old
    return not np.array_equal(renamed[new], old)
