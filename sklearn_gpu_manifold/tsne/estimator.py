"""scikit-learn's contract for t-SNE."""

from __future__ import annotations

import logging
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import check_random_state

from .._sklearn import Interval, StrOptions
from ..backend import Array, Device, like, to_host
from ..base import DeviceEstimator, draw_seed
from ..embedding.duplicates import representatives
from ..embedding.estimator import Embedder
from ..inputs import Source
from ..matrices import Csr, DeviceMatrix, upload_matrix
from ..neighbors import (
    GRAPH_EDGE_BYTES,
    METRIC_CONSTRAINT,
    NEIGHBOR_BYTES,
    SEARCH_CONSTRAINT,
    Neighbors,
    NeighborSearch,
    fit_bytes,
)
from ..progress import stage
from .affinities import conditional_affinities, joint_affinities, neighbor_count
from .new_rows import Landscape, place_rows
from .optimizer import Checks, Phase, optimize
from .pairs import Space
from .repulsion import MOST_GRID_AXES, MOST_TREE_AXES, Planner
from .start import checked_points, starting_points
from .step import Rates

_LEAST_AUTO_RATE = 50.0
_LARGEST_FACTOR = 1e20  # keeps rates and gradients within float32
_logger = logging.getLogger(__name__)


class TSNE(Embedder):
    """t-distributed stochastic neighbour embedding.

    It takes every parameter of :class:`sklearn.manifold.TSNE`, and can also place new rows.

    Parameters
    ----------
    n_components : int, default=2
        The dimension of the embedding.
    perplexity : float, default=30.0
        The effective number of neighbours of a row. It must be less than the number of rows.
    early_exaggeration : float, default=12.0
        The factor on attraction in the first 250 iterations.
    learning_rate : float or "auto", default="auto"
        A number is used throughout, with a momentum of 0.5 and then 0.8, as in scikit-learn.
        With "auto", each phase takes `max(n_samples / (4 * its exaggeration), 50)`.
    max_iter : int, default=1000
        The most iterations, in both phases together. At least 250.
    n_iter_without_progress : int, default=300
        After the early phase, stop once the divergence has not fallen for this many iterations.
        It is checked every 50.
    min_grad_norm : float, default=1e-7
        End a phase once the norm of the gradient is at most this. It is checked every 50.
    metric : str or callable, default="euclidean"
        The distance between rows. With "precomputed", `X` holds distances: a dense matrix, or a
        sparse graph with more than `3 * perplexity` neighbours a row.
    metric_params : dict, default=None
        Arguments of the metric.
    init : {"pca", "random"} or ndarray of shape (n_samples, n_components), default="pca"
        The start. "pca" cannot be used with precomputed distances.
    verbose : int, default=0
        If not 0, progress is logged at the level `INFO` instead of `DEBUG`.
    random_state : int, RandomState instance or None, default=None
        One seed gives the same bits on one device, whatever `n_jobs` is.
    method : {"auto", "fft", "barnes_hut", "exact"}, default="auto"
        How the repulsion is found: on a grid (up to 2 components), from a tree (up to 3), or over
        all pairs. "auto" takes the quickest. "exact" also takes affinities over all pairs, which
        needs memory in the square of the number of rows.
    angle : float, default=0.5
        The tree takes a cell as one mass if its width is at most this times its distance.
    n_jobs : int, default=None
        The most threads to use. None means every core that the process may use.
    exaggeration : float, default=1.0
        The factor on attraction after the early phase. Higher values give tighter clusters.
    dof : float, default=None
        The similarity of two points is `(1 + d**2 / dof) ** -dof`, as in openTSNE: values under 1
        give heavier tails, which split clusters more finely. None is scikit-learn's similarity,
        which in 1 and 2 dimensions equals `dof=1`.
    search : {"auto", "exact", "approximate"}, default="auto"
        How a fit finds neighbours. `transform` is always exact.
    device : str, dpctl device or dpctl queue, default="auto"
        Where to run. See :func:`available_devices`.

    Attributes
    ----------
    embedding_ : float32 ndarray of shape (n_samples, n_components)
        The places of the training rows. Equal rows have equal places.
    kl_divergence_ : float
        The Kullback-Leibler divergence at the end, without exaggeration.
    learning_rate_ : float
        The learning rate of the early phase.
    n_iter_ : int
        The index of the last iteration: one less than their number, as in scikit-learn.
    device_ : str
        The device of the fit.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The names of the columns of `X`, if they are all strings.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_gpu_manifold import TSNE
    >>> X = load_digits().data
    >>> model = TSNE(random_state=0).fit(X[:500])
    >>> model.embedding_.shape, model.transform(X[500:510]).shape
    ((500, 2), (10, 2))
    """

    _effort = 200
    _parameter_constraints: dict[str, Any] = DeviceEstimator._parameter_constraints | {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "perplexity": [Interval(Real, 0, None, closed="neither")],
        "early_exaggeration": [Interval(Real, 1, _LARGEST_FACTOR, closed="both")],
        "learning_rate": [StrOptions({"auto"}), Interval(Real, 0, _LARGEST_FACTOR, closed="right")],
        "max_iter": [Interval(Integral, 250, None, closed="left")],
        "n_iter_without_progress": [Interval(Integral, -1, None, closed="left")],
        "min_grad_norm": [Interval(Real, 0, None, closed="left")],
        "metric": METRIC_CONSTRAINT,
        "metric_params": [dict, None],
        "init": [StrOptions({"pca", "random"}), np.ndarray],
        "random_state": ["random_state"],
        "method": [StrOptions({"auto", "fft", "barnes_hut", "exact"})],
        "angle": [Interval(Real, 0, 1, closed="both")],
        "exaggeration": [Interval(Real, 1 / _LARGEST_FACTOR, _LARGEST_FACTOR, closed="both")],
        "dof": [Interval(Real, 0.01, 1000, closed="both"), None],
        "search": SEARCH_CONSTRAINT,
    }

    # Under scikit-learn's names, because users set them.
    _EXPLORATION_MAX_ITER = 250
    _N_ITER_CHECK = 50

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int = 1000,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        init: Any = "pca",
        verbose: int = 0,
        random_state: Any = None,
        method: str = "auto",
        angle: float = 0.5,
        n_jobs: int | None = None,
        exaggeration: float = 1.0,
        dof: float | None = None,
        search: str = "auto",
        device: Any = "auto",
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric = metric
        self.metric_params = metric_params
        self.init = init
        self.verbose = verbose
        self.random_state = random_state
        self.method = method
        self.angle = angle
        self.n_jobs = n_jobs
        self.exaggeration = exaggeration
        self.dof = dof
        self.search = search
        self.device = device

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Embed the rows of `X`. `y` is ignored."""
        with self._fitting(X, ensure_min_samples=2) as (device, data):
            self._check_against(data)
            self.embedding_ = self._embed(device, data)
            self._training_rows = data.host
            if self._is_precomputed:  # transform needs only the shape and the type
                self._training_rows = sparse.csr_matrix(data.shape, dtype=data.dtype)
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> NDArray[np.float32]:
        """Embed the rows of `X`, and return their places. `y` is ignored."""
        return like(X, self.fit(X).embedding_.copy())

    def transform(self, X: ArrayLike) -> NDArray[np.float32]:
        """Place new rows in the fitted embedding, which does not move.

        A row's place does not depend on its batch, and a training row gets its own place back.
        With `metric="precomputed"`, `X` holds the distances to the training rows.
        """
        return self._rowwise(X, self._place, self._bytes_to_place)

    def _bytes_to_place(self) -> int:
        return 2 * self._n_neighbors() * NEIGHBOR_BYTES

    def _n_neighbors(self) -> int:
        return neighbor_count(self.perplexity, len(self.embedding_) - 1)

    def _place(self, device: Device, data: DeviceMatrix) -> Array:
        neighbors = self._checked_neighbors(self._search(device).of_new(data, self._n_neighbors()))
        return place_rows(device, self._landscape(device), neighbors, self.perplexity)

    def _bytes_to_fit(self, device: Device, source: Source) -> float:
        n_others = source.shape[0] - 1
        k = n_others if self.method == "exact" else neighbor_count(self.perplexity, n_others)
        return fit_bytes(
            device, source, self.metric, self.metric_params, k, GRAPH_EDGE_BYTES, row_bytes=128
        )

    def _embed(self, device: Device, data: DeviceMatrix) -> NDArray[np.float32]:
        random = check_random_state(self.random_state)
        stage(_logger, "Finding a start")
        start = starting_points(device, to_host(self.init), data, self.n_components, random)
        seed = draw_seed(random)
        neighbors = self._neighbors(device, data, seed)
        copies = representatives(device, None if self._is_precomputed else data, *neighbors)
        if copies is not None and self._is_crowded(data, copies):
            distinct, copies = np.unique(copies, return_inverse=True)
            rows = np.ix_(distinct, distinct) if self._is_precomputed else distinct
            start = start[distinct]
            neighbors = self._neighbors(device, upload_matrix(device, data.host[rows]), seed)
        conditional = conditional_affinities(device, *neighbors, self.perplexity, skip=1)
        del neighbors
        affinities = joint_affinities(device, conditional)
        del conditional
        stage(_logger, "Optimising the layout")
        embedding = self._optimize(device, affinities, start)
        return embedding if copies is None else embedding[copies]

    def _check_against(self, data: DeviceMatrix) -> None:
        if self.perplexity >= data.shape[0]:
            raise ValueError(
                f"perplexity ({self.perplexity}) must be less than n_samples ({data.shape[0]})."
            )
        most = {"fft": MOST_GRID_AXES, "barnes_hut": MOST_TREE_AXES}.get(self.method, np.inf)
        if self.n_components > most:
            raise ValueError(
                f"'n_components' should be at most {most} for method={self.method!r}. "
                "method='auto' takes any number."
            )
        if self._is_precomputed and isinstance(self.init, str) and self.init == "pca":
            raise ValueError('The parameter init="pca" cannot be used with metric="precomputed".')
        if self._is_precomputed and data.is_sparse and self.method == "exact":
            raise TypeError("method='exact' needs all distances, so they cannot be sparse.")
        lacks_covariance = not {"V", "VI"} & set(self.metric_params or ())
        if self.metric == "mahalanobis" and self.method != "exact" and lacks_covariance:
            raise ValueError(
                "Must provide either V or VI for Mahalanobis distance, in metric_params."
            )

    def _neighbors(self, device: Device, data: DeviceMatrix, seed: int) -> Neighbors:
        """Each row itself, and then the rows that it has affinities to."""
        count, kind = neighbor_count(self.perplexity, data.shape[0] - 1), self.search
        if self.method == "exact":
            count, kind = data.shape[0] - 1, "exact"
        stage(_logger, f"Finding {count} neighbours a row")
        search = NeighborSearch(device, data, self.metric, self.metric_params, kind, seed)
        return self._checked_neighbors(search.of_fitted(count + 1))

    def _checked_neighbors(self, neighbors: Neighbors) -> Neighbors:
        if not np.isfinite(float(neighbors.distances[:, -1].max())):
            raise ValueError(
                "Some distances to nearest neighbours are NaN, or too large for "
                f"{neighbors.distances.dtype}. Check the metric, or scale X down."
            )
        if callable(self.metric) and not float(neighbors.distances.min()) >= 0:
            raise ValueError("All distances should be positive or zero: check the metric given.")
        return neighbors

    def _is_crowded(self, data: DeviceMatrix, copies: NDArray[np.intp]) -> bool:
        """Whether to embed only distinct rows, as some row's copies would take all its affinity."""
        sizes = np.bincount(copies)
        is_graph = self._is_precomputed and data.is_sparse  # would be left with too few neighbours
        largest, n_distinct = int(sizes.max()), int(np.count_nonzero(sizes))
        return not is_graph and min(largest, n_distinct) > max(self.perplexity, 1)

    def _optimize(self, device: Device, affinities: Csr, start: NDArray[Any]) -> NDArray[Any]:
        n_rows, early_stop = len(start), self._EXPLORATION_MAX_ITER
        early = self._rates(n_rows, self.early_exaggeration, 0.5)
        phases = [
            Phase(early, min(early_stop, self.max_iter), early_stop),
            Phase(
                self._rates(n_rows, self.exaggeration, 0.8),
                self.max_iter,
                self.n_iter_without_progress,
            ),
        ]
        space = Space.of(self.n_components, self.dof)
        planner = Planner(device, space, n_rows, self.method, self.angle)
        checks = Checks(self._N_ITER_CHECK, self.min_grad_norm, self._log_level)
        result = optimize(device, space, planner, affinities, start, phases, checks)
        self.kl_divergence_, self.n_iter_ = result.divergence, int(result.n_iterations) - 1
        self.learning_rate_ = early.learning_rate
        return result.embedding

    def _rates(self, n_rows: int, exaggeration: float, momentum: float) -> Rates:
        if self.learning_rate != "auto":
            return Rates(float(exaggeration), float(self.learning_rate), momentum)
        rate = n_rows / (4 * float(exaggeration))
        if rate < _LEAST_AUTO_RATE:  # the floor already overshoots: more momentum would not help
            return Rates(float(exaggeration), _LEAST_AUTO_RATE, momentum)
        return Rates(float(exaggeration), rate, 0.8)

    def _search(self, device: Device) -> NeighborSearch:
        def build() -> NeighborSearch:
            rows = upload_matrix(device, self._training_rows)
            return NeighborSearch(device, rows, self.metric, self.metric_params)

        return self._cached("search", build)

    def _searched_places(self) -> NDArray[np.float32]:
        return np.asarray(self.embedding_, np.float32)

    def _landscape(self, device: Device) -> Landscape:
        """The embedding on the device. Users may change `embedding_`, to rotate or scale it."""
        kept = self._cached("landscape", dict[str, Any])
        if not np.array_equal(kept.get("points", ()), self.embedding_):
            shape = self._training_rows.shape[0], np.shape(self.embedding_)[-1]
            points = checked_points(self.embedding_, "embedding_", shape)
            space = Space.of(points.shape[1], self.dof)
            landscape = Landscape.of(device, space, points, self.method, self.angle)
            kept.update(points=np.array(self.embedding_), landscape=landscape)
        return kept["landscape"]

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    @property
    def _log_level(self) -> int:
        return logging.INFO if self.verbose else logging.DEBUG
