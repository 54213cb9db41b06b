"""`KNeighborsTransformer`: the neighbour stage as a scikit-learn estimator."""

from __future__ import annotations

import logging
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._sklearn import Interval, StrOptions
from ..backend import Device, Origin, origin_of, select_device, to_host
from ..base import DeviceEstimator, draw_seed
from ..inputs import Source, checked_source
from ..matrices import HostMatrix
from ..mirror import Mirror
from ..progress import stage
from .blocks import neighbors_by_blocks
from .footprint import NEIGHBOR_BYTES, fit_bytes
from .heap import Neighbors
from .search import METRIC_CONSTRAINT, SEARCH_CONSTRAINT, NeighborSearch

_MODES = {"distance", "connectivity"}
_NAMED_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_RESIDENT_SHARE = 0.75  # of the free memory, for an index that stays. The rest is for the queries.

_logger = logging.getLogger(__name__)


class _Request(NamedTuple):
    """The lists that a caller wants."""

    k: int  # their length as they are found
    skips_itself: bool  # whether the first place, the row itself, is then dropped
    index_type: type

    def finish(self, device: Device, found: Neighbors) -> tuple[Any, ...]:
        indices, distances = (array[:, 1:] for array in found) if self.skips_itself else found
        distances = device.contiguous(distances, distances.dtype)
        return device.contiguous(indices, self.index_type), distances


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DeviceEstimator):
    """Turn rows into the graph of their nearest neighbours.

    A replacement for :class:`sklearn.neighbors.KNeighborsTransformer`. Each row of the graph is in
    order of distance, with zeros stored. A fitted row is its own first neighbour, even among
    duplicates.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        What `transform` stores: distances, or ones.
    n_neighbors : int, default=5
        Neighbours of each row. With `mode="distance"`, `transform` gives one more, since a fitted
        row is its own neighbour.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted, and has no effect.
    leaf_size : int, default=30
        Accepted, and has no effect.
    metric : str or callable, default="minkowski"
        Any metric of scikit-learn's, `"hellinger"`, or `"precomputed"` for a dense matrix or a
        sparse graph of distances.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
        Further arguments of the metric. A `"p"` here overrides `p`.
    search : {"exact", "approximate", "auto"}, default="exact"
        How the fitted rows' neighbours are found. `"approximate"` finds at least 98% of them, and
        `"auto"` is approximate only where exact would be slow. New rows are searched exactly.
    random_state : int, RandomState or None, default=None
        Seeds the sample on which an approximate search measures its recall.
    verbose : bool, default=False
        Whether to show progress.
    device : str, dpctl.SyclDevice or dpctl.SyclQueue, default="auto"
        Where to run. See :func:`available_devices`.
    n_jobs : int, default=None
        The most CPU threads to use. `None` means all that the process may use.

    Attributes
    ----------
    effective_metric_ : str or callable
        The metric in use: `"euclidean"` for Minkowski with `p=2`, for example.
    effective_metric_params_ : dict
        Its arguments.
    n_samples_fit_ : int
        The number of fitted rows.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if `X` had string column names.
    device_ : str
        The device of the fit.

    Examples
    --------
    >>> from sklearn_gpu_manifold import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [3.0], [1.0]]).toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 0., 0.]])
    """

    _effort = 4
    _parameter_constraints = {
        **DeviceEstimator._parameter_constraints,
        "mode": [StrOptions(_MODES)],
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
        "leaf_size": [Interval(Integral, 1, None, closed="left")],
        "metric": METRIC_CONSTRAINT,
        "p": [Interval(Real, 0, None, closed="right"), None],
        "metric_params": [dict, None],
        "search": SEARCH_CONSTRAINT,
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        search: str = "exact",
        random_state: Any = None,
        verbose: bool = False,
        device: Any = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.search = search
        self.random_state = random_state
        self.verbose = verbose
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of `X`. As in scikit-learn, `X` is not copied, so do not change it."""
        with self._fitting_source(X) as (device, source):
            self.effective_metric_, self.effective_metric_params_ = self._effective_metric()
            self.n_samples_fit_ = self._n_features_out = source.shape[0]
            self._seed = 0 if self.search == "exact" else draw_seed(self.random_state)
            stage(_logger, "Indexing the rows")
            search, self._rows = self._index(device, source)
            self._cached("search", lambda: search)
        return self

    def transform(self, X: Any) -> Any:
        """The sparse graph from the rows of `X` to their nearest fitted rows."""
        check_is_fitted(self)
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Index the rows of `X`, and return the sparse graph among them."""
        self.fit(X)
        request = self._request(self.n_neighbors + (self.mode == "distance"), False, np.int32)
        with self._fitted_device() as device, self._reporting():
            return self._graph(self._of_fitted(device, request, origin_of(X)), self.mode)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The nearest fitted rows of each row of `X`, nearest first.

        Without `X`, those of each fitted row, leaving out the row itself. Returns the distances
        and the indices, each of shape (n_queries, n_neighbors), or only the indices.
        """
        indices, distances = self._nearest(X, n_neighbors, np.intp)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """What `kneighbors` finds, as a CSR matrix of shape (n_queries, n_samples_fit)."""
        if mode not in _MODES:
            raise ValueError(f"mode must be 'connectivity' or 'distance'. Got {mode!r}.")
        return self._graph(self._nearest(X, n_neighbors, np.int32), mode)

    def _graph(self, found: tuple[Any, ...], mode: str) -> Any:
        indices, distances = map(to_host, found)
        data = distances.ravel() if mode == "distance" else np.ones(indices.size)
        return as_graph(indices, data, self.n_samples_fit_)

    def _nearest(self, X: Any, k: int | None, index_type: type) -> tuple[Any, ...]:
        """Indices and distances, as the kind of array that `X` is."""
        with self._fitted_device() as device, self._reporting():
            request = self._request(self.n_neighbors if k is None else k, X is None, index_type)
            queries = None if X is None else checked_source(X, self, reset=False)
            if queries is None or _are_equal(device, queries, self._rows):
                return self._of_fitted(device, request, origin_of(X))
            return self._of_new(device, request, queries)

    def _of_fitted(self, device: Device, request: _Request, origin: Origin) -> tuple[Any, ...]:
        search, n_bytes = self._search(device), self.n_samples_fit_ * request.k * NEIGHBOR_BYTES
        if search is None or device.share_that_fits(n_bytes) < 1:
            return self._by_blocks(device, request, None, origin)
        found = request.finish(device, search.of_fitted(request.k))
        return tuple(origin.deliver(array, device) for array in found)

    def _of_new(self, device: Device, request: _Request, queries: Source) -> tuple[Any, ...]:
        search, k = self._search(device), request.k
        if search is None or device.share_that_fits(search.pending_bytes / _RESIDENT_SHARE) < 1:
            _logger.info("The index does not fit %s, so it is built in blocks.", device.name)
            return self._by_blocks(device, request, queries, queries.origin)
        return queries.map(
            device, lambda rows: request.finish(device, search.of_new(rows, k)), k * NEIGHBOR_BYTES
        )

    def _by_blocks(
        self, device: Device, request: _Request, queries: Source | None, origin: Origin
    ) -> tuple[Any, ...]:
        metric = self.effective_metric_, self.effective_metric_params_
        lists = neighbors_by_blocks(device, checked_source(self._rows), queries, request.k, *metric)
        found = request.finish(select_device("cpu", 1), lists)
        return tuple(origin.deliver(array, device) for array in found)

    def _search(self, device: Device) -> NeighborSearch | None:
        """The search, which a loaded model builds again. None if the rows are to be streamed."""
        search = self._cached("search", lambda: self._index(device, checked_source(self._rows))[0])
        stage(_logger, "Finding neighbours")
        return search

    def _request(self, k: Any, skips_itself: bool, index_type: type) -> _Request:
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors must be an integer. Got {k!r}.")
        if not 0 < int(k) <= self.n_samples_fit_ - skips_itself:
            raise ValueError(
                f"Expected 0 < n_neighbors {'<' if skips_itself else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}."
            )
        return _Request(int(k) + skips_itself, skips_itself, index_type)

    def _effective_metric(self) -> tuple[Any, dict[str, Any]]:
        parameters = dict(self.metric_params or {})
        if self.metric not in ("minkowski", "p"):
            return self.metric, parameters
        power = parameters.pop("p", 2 if self.p is None else self.p)
        if power in _NAMED_POWERS and parameters.get("w") is None:
            return _NAMED_POWERS[power], {}
        return "minkowski", parameters | {"p": power}

    def _index(self, device: Device, source: Source) -> tuple[NeighborSearch | None, HostMatrix]:
        """The search, or None if the rows are to be streamed in blocks, and the rows to keep."""
        metric = self.effective_metric_, self.effective_metric_params_
        needed = fit_bytes(device, source, *metric, k=0, edge_bytes=0)
        if device.share_that_fits(needed / _RESIDENT_SHARE) < 1:
            _logger.info("The index does not fit %s, so the rows stream through it.", device.name)
            for _ in source.batches(device):  # an upload refuses NaN and infinity
                pass
            return None, to_host(source.rows)
        data = source.upload(device)
        return NeighborSearch(device, data, *metric, self.search, self._seed), data.host

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def as_graph(indices: Any, data: Any, n_columns: int) -> Any:
    """Host lists of neighbours and their flat values, as the CSR type that scikit-learn prefers."""
    indptr = np.arange(0, indices.size + 1, indices.shape[1])
    is_array = get_config()["sparse_interface"] == "sparray"
    kind = sparse.csr_array if is_array else sparse.csr_matrix
    return kind((data, indices.ravel(), indptr), shape=(len(indices), n_columns))


def _are_equal(device: Device, queries: Source, fitted: HostMatrix) -> bool:
    """Whether two matrices are stored alike. It is quick for one array, and for unrelated ones."""
    if queries.shape != fitted.shape or queries.is_sparse != sparse.issparse(fitted):
        return False
    if queries.is_sparse:
        parts = ("indptr", "indices", "data")
        return all(np.array_equal(getattr(queries.rows, p), getattr(fitted, p)) for p in parts)
    if (
        isinstance(fitted, Mirror)
        and queries.origin.device_name == device.name == fitted.device.name
    ):
        return bool((queries.upload(device).values == fitted.values).all())
    left, right = to_host(queries.rows), np.asarray(fitted)
    if left.__array_interface__ == right.__array_interface__:
        return True
    return np.array_equal(left[0], right[0]) and np.array_equal(left, right)
