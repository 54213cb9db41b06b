"""scikit-learn's contract for k-means."""

from __future__ import annotations

import logging
import warnings
from contextlib import AbstractContextManager
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state

from .._sklearn import Interval, StrOptions, check_sample_weight
from ..backend import Array, Device, like, to_host
from ..base import DeviceEstimator
from ..distance.euclidean import safe_scale
from ..inputs import Source
from ..matrices import DeviceMatrix
from ..progress import stage
from .assignment import nearest_centers
from .lloyd import Clustering, lloyd
from .measures import all_distances, inertia, mean_variance
from .rows import Centers
from .samples import Samples, copy_rows, make_centers, prepare, scaled, unit_rows
from .seeding import plus_plus_rows, random_rows

logger = logging.getLogger(__name__)

_BYTES_PER_ROW = 64  # a new row's label, norm and bounds

_AUTO_RESTARTS = 10  # where the start is not greedy
_TIED_INERTIA = 1e-4  # runs that are further apart than this cannot have found the same clusters


class _Problem(NamedTuple):
    """The input as the stages see it: always Euclidean, and safe to square."""

    samples: Samples
    scale: float  # what the values were multiplied by
    zero_rows: NDArray[np.intp]  # under cosine, the rows without a direction
    zero_weight: float  # their weight, which `samples` leaves out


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
    feature_names_in_ : ndarray of shape (n_features_in_,)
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
            The rows to cluster.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. They default to 1.

        Returns
        -------
        self
        """
        with self._fitting(X) as (device, data):
            n_runs = self._check_against(data)
            given = None if self._draws_start() else self._checked_centers(self.init, data)
            weights = _checked_weights(sample_weight, data.shape[0])
            problem = self._problem(device, data, weights, given)
            samples, rng = problem.samples, check_random_state(self.random_state)
            tolerance = float(self.tol) * mean_variance(samples) if self.tol else 0.0
            options = {"spherical": self.metric == "cosine", "verbose": bool(self.verbose)}
            best = None
            for _ in range(n_runs):
                stage(logger, "Seeding")
                start = self._start(problem, data, given, rng)
                stage(logger, "Lloyd's iterations")
                run = lloyd(samples, start, int(self.max_iter), tolerance, **options)
                if self.verbose:
                    total = self._total(problem, run.inertia)
                    logger.info("A run ends after %d iterations at inertia %g.", run.n_iter, total)
                if best is None or _improves(device, run, best):
                    best = run
            assert best is not None
            self._keep(problem, best)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.int32]:
        """The nearest centre of each row of `X`, the first of them in a tie."""
        with self._against_centers(X) as (device, source):
            return source.map(device, partial(self._labels, device), _BYTES_PER_ROW)

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """The distance from each row of `X` to each centre, of shape (n_samples, n_clusters)."""
        with self._against_centers(X) as (device, source):
            row_bytes = _BYTES_PER_ROW + 2 * self._n_features_out * source.dtype.itemsize
            return source.map(device, partial(self._distances, device), row_bytes)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of `X` against the fitted centres, so that higher is better."""
        with self._against_centers(X) as (device, source):
            weights, total = _checked_weights(sample_weight, source.shape[0]), 0.0
            for part, data in source.batches(device, _BYTES_PER_ROW):
                own = None if weights is None else weights[part]
                problem, centers = self._with_centers(device, data, own)
                nearest = nearest_centers(problem.samples, centers)
                total += self._total(problem, inertia(problem.samples, centers, nearest))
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

    def _check_against(self, data: DeviceMatrix) -> int:
        """Check what depends on the input, and return the number of runs."""
        if data.shape[0] < self.n_clusters:
            raise ValueError(
                f"n_samples={data.shape[0]} should be >= n_clusters={self.n_clusters}."
            )
        if self.algorithm == "elkan" and self.n_clusters == 1:
            message = "algorithm='elkan' doesn't make sense for a single cluster. It is ignored."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        if self._draws_start():
            automatic = 1 if self.init == "k-means++" else _AUTO_RESTARTS
            return automatic if self.n_init == "auto" else int(self.n_init)
        if self.n_init not in ("auto", 1):
            message = "Explicit initial center position passed: performing only one init"
            warnings.warn(f"{message}, not n_init={self.n_init}.", RuntimeWarning, stacklevel=3)
        return 1

    def _checked_centers(self, centers: Any, data: DeviceMatrix) -> NDArray[Any]:
        centers = to_host(centers)
        centers = centers.toarray() if sparse.issparse(centers) else centers
        centers = check_array(centers, dtype=data.dtype, order="C", input_name="init")
        wanted = {"clusters": self.n_clusters, "features of the data": data.shape[1]}
        for size, (name, expected) in zip(centers.shape, wanted.items(), strict=True):
            if size != expected:
                raise ValueError(
                    f"The shape of the initial centers {centers.shape} does not match the number "
                    f"of {name}, {expected}."
                )
        return centers

    def _problem(
        self, device: Device, data: DeviceMatrix, weights: Any, centers: NDArray[Any] | None
    ) -> _Problem:
        if self.metric == "euclidean":
            reach = 0.0 if centers is None else float(max(centers.max(), -centers.min()))
            scale = safe_scale(max(data.magnitude, reach))
            samples = prepare(device, scaled(data.values, scale), data.magnitude * scale, weights)
            return _Problem(samples, scale, np.empty(0, np.intp), 0.0)
        values, zero_rows = unit_rows(device, data.values)
        zero_weight = 0.0
        if zero_rows.size:
            weights = np.ones(data.shape[0]) if weights is None else weights.copy()
            zero_weight, weights[zero_rows] = float(weights[zero_rows].sum()), 0
        return _Problem(prepare(device, values, 1.0, weights), 1.0, zero_rows, zero_weight)

    def _start(
        self,
        problem: _Problem,
        data: DeviceMatrix,
        given: NDArray[Any] | None,
        rng: np.random.RandomState,
    ) -> Array:
        samples, n_clusters = problem.samples, int(self.n_clusters)
        if not samples.least_weight:
            raise ValueError(
                "metric='cosine' needs a row of X that has weight and is not all zero."
            )
        if isinstance(self.init, str):
            pick = plus_plus_rows if self.init == "k-means++" else random_rows
            return copy_rows(samples, pick(samples, n_clusters, rng))
        if given is None:
            given = self._checked_centers(
                self.init(data.host[:], n_clusters, random_state=rng), data
            )
        start = samples.device.upload(scaled(given, problem.scale))
        return unit_rows(samples.device, start)[0] if self.metric == "cosine" else start

    def _keep(self, problem: _Problem, run: Clustering) -> None:
        self.cluster_centers_ = scaled(
            problem.samples.device.download(run.centers), 1 / problem.scale
        )
        self.labels_ = problem.samples.device.download(_with_zero_rows(problem, run.labels, 0))
        self.inertia_ = self._total(problem, run.inertia)
        self.n_iter_ = run.n_iter
        if run.n_used < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({run.n_used}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _total(self, problem: _Problem, squared: float) -> float:
        """The inertia in the user's terms. Between unit vectors, 1 - cosine is half the square."""
        if self.metric == "cosine":
            return squared / 2 + problem.zero_weight
        return squared / problem.scale / problem.scale

    def _against_centers(self, X: Any) -> AbstractContextManager[tuple[Device, Source]]:
        """New rows, to be read in the wider of their precision and the centres'."""
        with self._fitted_device() as device:
            is_single = np.asarray(self.cluster_centers_).dtype == np.float32
            types: list[Any] = [np.float64, np.float32] if is_single else [np.float64]
        return self._applying_source(X, dtype=types if device.has_float64 else [np.float32])

    def _with_centers(
        self, device: Device, data: DeviceMatrix, weights: Any = None
    ) -> tuple[_Problem, Centers]:
        fitted = np.asarray(self.cluster_centers_)
        if fitted.shape[1:] != data.shape[1:] or not fitted.size or not np.isfinite(fitted).all():
            raise ValueError(f"cluster_centers_ must be finite rows of {data.shape[1]} values.")
        problem = self._problem(device, data, weights, fitted)
        values = device.upload(scaled(fitted.astype(data.dtype, copy=False), problem.scale))
        return problem, make_centers(problem.samples, values)

    def _labels(self, device: Device, data: DeviceMatrix) -> Array:
        problem, centers = self._with_centers(device, data)
        return _with_zero_rows(problem, nearest_centers(problem.samples, centers), 0)

    def _distances(self, device: Device, data: DeviceMatrix) -> Array:
        problem, centers = self._with_centers(device, data)
        is_cosine = self.metric == "cosine"
        distances = all_distances(problem.samples, centers, not is_cosine)
        if (factor := 0.5 if is_cosine else 1 / problem.scale) != 1:
            distances = scaled(distances, factor)
        return _with_zero_rows(problem, distances, 1)


def _checked_weights(weights: Any, n_rows: int) -> NDArray[np.float64] | None:
    if weights is None:
        return None
    rows = np.empty((n_rows, 0))
    return check_sample_weight(to_host(weights), rows, dtype=np.float64, ensure_non_negative=True)


def _with_zero_rows(problem: _Problem, by_row: Array, value: int) -> Array:
    """Fill in the results of the rows that have no direction."""
    if problem.zero_rows.size:
        by_row[problem.samples.device.upload(problem.zero_rows)] = value
    return by_row


def _improves(device: Device, run: Clustering, best: Clustering) -> bool:
    """Whether a run is better by more than the rounding of the same clusters in another order."""
    if not (1 - _TIED_INERTIA) * best.inertia < run.inertia < best.inertia:
        return run.inertia < best.inertia
    new, old = device.download(run.labels), device.download(best.labels)
    renamed = np.zeros(run.centers.shape[0], np.int32)
    renamed[new] = old
    return not np.array_equal(renamed[new], old)
