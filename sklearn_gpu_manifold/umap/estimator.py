"""The UMAP estimator."""

from __future__ import annotations

import copy
import logging
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import check_array

from ..backend import Array, Device, like, to_host
from ..base import DeviceEstimator, draw_seed
from ..embedding.duplicates import first_copies, representatives
from ..embedding.estimator import Embedder
from ..inputs import Source, check_finite
from ..matrices import Csr, DeviceMatrix, download_csr, upload_matrix
from ..neighbors import GRAPH_EDGE_BYTES, NEIGHBOR_BYTES, Neighbors, NeighborSearch, fit_bytes
from ..progress import stage
from .compatibility import UmapLearnAttributes
from .curve import Curve
from .density import DensityForce, DensitySettings, embedded_log_radii, log_radii
from .fuzzy import fuzzy_graph, lone_vertices, memberships, warn_of_lone_vertices
from .layout import Optimizer, optimize_layout
from .neighborhoods import are_given, given_neighbors, neighbor_count
from .new_rows import (
    PlacesCache,
    checked_embedding,
    joined_places,
    joined_rows,
    link_rows,
    place_rows,
    reconstruct_rows,
)
from .parameters import CONSTRAINTS, EFFORT, chosen_curve, cutoff_distance, epoch_count, epoch_stops
from .settling import SETTLING_EPOCHS
from .start import checked_start, starting_layout
from .supervision import Target, checked_target, supervise

_OPTIONAL_ATTRIBUTES = "embedding_", "embedding_list_", "rad_orig_", "rad_emb_"

_logger = logging.getLogger(__name__)


class UMAP(UmapLearnAttributes, Embedder):
    """Uniform manifold approximation and projection, with the parameters of umap-learn 0.5.

    Parameters
    ----------
    n_neighbors : int, default=15
        The size of a row's neighbourhood, the row included. Larger values favour global structure.
    n_components : int, default=2
        The dimension of the embedding.
    metric : str or callable, default="euclidean"
        The distance between rows. With "precomputed", `X` holds distances, dense or sparse.
    metric_kwds : dict, default=None
        The metric's parameters.
    output_metric : {"euclidean", "l2"}, default="euclidean"
        The distance in the embedding. No other is supported.
    n_epochs : int or list of int, default=None
        None means 500 up to 10,000 rows and 200 above, with 200 more for densMAP. A list runs to
        its largest, and keeps the embedding after each in `embedding_list_`.
    learning_rate : float, default=1.0
        Scales the steps of the layout.
    init : {"spectral", "pca", "random"} or array-like, default="spectral"
        The start, by name or as (n_samples, n_components) places. "tswspectral" and "auto" mean
        "spectral".
    min_dist : float, default=0.1
        About how closely points pack in the embedding.
    spread : float, default=1.0
        The scale of the embedding.
    n_jobs : int, default=None
        The most threads. None and -1 mean all. It never changes the result.
    set_op_mix_ratio : float, default=1.0
        1 joins neighbourhoods by their fuzzy union, and 0 by their intersection.
    local_connectivity : float, default=1.0
        How many of a row's nearest neighbours are linked to it at full strength.
    repulsion_strength : float, default=1.0
        The weight of a negative sample.
    negative_sample_rate : int, default=5
        Negative samples for each sampled edge. It scales the repulsion, and costs no time.
    a, b : float, default=None
        The curve 1 / (1 + a d^2b). Unless both are given, `min_dist` and `spread` set them.
    random_state : int, RandomState instance or None, default=None
        An integer gives the same bits in every run on one device, at no cost in speed.
    target_n_neighbors : int, default=-1
        The size of a neighbourhood among numeric targets. -1 means `n_neighbors`.
    target_metric : str, callable or None, default="categorical"
        The distance between targets: "categorical" (-1 is unknown), "ordinal", "count", "string",
        "hierarchical_categorical", or any `metric`. None ignores `y`, which a pipeline hands to
        every step.
    target_metric_kwds : dict, default=None
        The target metric's parameters. "hierarchical_categorical" needs "cat_hierarchy": a dict
        from label to class for each level, the finest first.
    target_weight : float, default=0.5
        From 0 to 1, how much the target counts against the data.
    transform_seed : int, default=42
        Seeds the draws of `transform`.
    transform_mode : {"embedding", "graph"}, default="embedding"
        With "graph" there is no layout, and the transforms return sparse memberships.
    verbose : bool, default=False
        Show a bar for each stage, and the log.
    tqdm_kwds : dict, default=None
        Options for those bars.
    unique : bool, default=False
        Fit on one copy of each distinct row. Copies share their coordinates either way.
    densmap : bool, default=False
        Make the embedding's local density follow the data's.
    dens_lambda : float, default=2.0
        The weight of densMAP's term.
    dens_frac : float, default=0.3
        The share of the epochs, at the end, that use it.
    dens_var_shift : float, default=0.1
        Added to the variance of the embedding's log radii, for stability.
    output_dens : bool, default=False
        Compute `rad_orig_` and `rad_emb_`. `fit_transform` then returns them after the embedding.
    disconnection_distance : float, default=None
        Rows this far apart are not linked. None means a bounded metric's greatest distance. A row
        with no link is embedded at NaN, with a warning.
    precomputed_knn : tuple, default=(None, None, None)
        The indices and distances of each row's neighbours, with `n_neighbors` columns or more.
        A third element is ignored.
    search : {"auto", "exact", "approximate"}, default="auto"
        How a fit finds neighbours. `transform` is always exact.
    device : str, dpctl device or dpctl queue, default="auto"
        Where to run. See :func:`available_devices`.
    low_memory, transform_queue_size, angular_rp_forest, force_approximation_algorithm, \
output_metric_kwds
        Accepted for umap-learn's sake, with no effect.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The float32 places of the training rows.
    graph_ : scipy.sparse.csr_matrix of shape (n_samples, n_samples)
        The symmetric fuzzy graph. With `unique`, it is over the distinct rows.
    graph_dists_ : scipy.sparse.csr_matrix of shape (n_samples, n_samples)
        The distances between neighbours. The first reading repeats the fit's search.
    embedding_list_ : list of ndarray
        The embedding after each of `n_epochs`, in rising order, if that is a list.
    rad_orig_, rad_emb_ : ndarray of shape (n_samples,)
        With `output_dens`, the log mean squared distance to neighbours, before and after.
    device_ : str
        The device of the fit.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had them.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_gpu_manifold import UMAP
    >>> X = load_digits().data
    >>> model = UMAP(random_state=0).fit(X[:1500])
    >>> model.embedding_.shape, model.transform(X[1500:]).shape
    ((1500, 2), (297, 2))
    """

    _effort = EFFORT
    _parameter_constraints = {**DeviceEstimator._parameter_constraints, **CONSTRAINTS}

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        metric: Any = "euclidean",
        metric_kwds: dict[str, Any] | None = None,
        output_metric: str = "euclidean",
        output_metric_kwds: dict[str, Any] | None = None,
        n_epochs: int | list[int] | None = None,
        learning_rate: float = 1.0,
        init: Any = "spectral",
        min_dist: float = 0.1,
        spread: float = 1.0,
        low_memory: bool = True,
        n_jobs: int | None = None,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        repulsion_strength: float = 1.0,
        negative_sample_rate: int = 5,
        transform_queue_size: float = 4.0,
        a: float | None = None,
        b: float | None = None,
        random_state: Any = None,
        angular_rp_forest: bool = False,
        target_n_neighbors: int = -1,
        target_metric: Any = "categorical",
        target_metric_kwds: dict[str, Any] | None = None,
        target_weight: float = 0.5,
        transform_seed: int = 42,
        transform_mode: str = "embedding",
        force_approximation_algorithm: bool = False,
        verbose: bool = False,
        tqdm_kwds: dict[str, Any] | None = None,
        unique: bool = False,
        densmap: bool = False,
        dens_lambda: float = 2.0,
        dens_frac: float = 0.3,
        dens_var_shift: float = 0.1,
        output_dens: bool = False,
        disconnection_distance: float | None = None,
        precomputed_knn: Any = (None, None, None),
        *,
        search: str = "auto",
        device: Any = "auto",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.metric = metric
        self.metric_kwds = metric_kwds
        self.output_metric = output_metric
        self.output_metric_kwds = output_metric_kwds
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.init = init
        self.min_dist = min_dist
        self.spread = spread
        self.low_memory = low_memory
        self.n_jobs = n_jobs
        self.set_op_mix_ratio = set_op_mix_ratio
        self.local_connectivity = local_connectivity
        self.repulsion_strength = repulsion_strength
        self.negative_sample_rate = negative_sample_rate
        self.transform_queue_size = transform_queue_size
        self.a = a
        self.b = b
        self.random_state = random_state
        self.angular_rp_forest = angular_rp_forest
        self.target_n_neighbors = target_n_neighbors
        self.target_metric = target_metric
        self.target_metric_kwds = target_metric_kwds
        self.target_weight = target_weight
        self.transform_seed = transform_seed
        self.transform_mode = transform_mode
        self.force_approximation_algorithm = force_approximation_algorithm
        self.verbose = verbose
        self.tqdm_kwds = tqdm_kwds
        self.unique = unique
        self.densmap = densmap
        self.dens_lambda = dens_lambda
        self.dens_frac = dens_frac
        self.dens_var_shift = dens_var_shift
        self.output_dens = output_dens
        self.disconnection_distance = disconnection_distance
        self.precomputed_knn = precomputed_knn
        self.search = search
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Embed the rows of `X`. With `y`, keep rows with different targets apart."""
        with self._fitting(X) as (device, data):
            init = checked_start(to_host(self.init), data.shape[0], self.n_components)
            self._fit(device, data, to_host(y), init)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> Any:
        """Fit, and return the rows' places, of shape (n_samples, n_components).

        With `output_dens`, return a tuple of those, `rad_orig_` and `rad_emb_`. With
        `transform_mode="graph"`, return the sparse graph instead, with a row for each row of `X`.
        """
        self.fit(X, y)
        if self.transform_mode == "graph":
            return self.graph_[self._unique_inverse_] if self.unique else self.graph_
        embedding = like(X, self.embedding_.copy())
        if self.output_dens:
            return embedding, like(X, self.rad_orig_), like(X, self.rad_emb_)
        return embedding

    def transform(self, X: ArrayLike) -> Any:
        """Place new rows in the fitted embedding. A row's place does not depend on its batch.

        The result has the shape (n_rows, n_components). With `transform_mode="graph"` it is the
        sparse graph from the new rows to the fitted ones.
        """
        compute = self._link if self.transform_mode == "graph" else self._place
        return self._rowwise(X, compute, self._bytes_to_place)

    def inverse_transform(self, X: ArrayLike) -> NDArray[Any]:
        """For places in the embedding, dense rows like the training rows that lie there."""
        with self._fitted_device() as device:
            self._require_features("inverse_transform")
            places = check_array(to_host(X), dtype=np.float32, order="C", input_name="X")
            embedding, rows = self._searched_places(), self._distinct(self._raw_data)
            return like(X, reconstruct_rows(device, places, embedding, rows, self._n_neighbors))

    def update(self, X: ArrayLike) -> Self:
        """Add rows to the fit. The old points move a little to make room, and keep their order.

        The model must have been fitted on features, and without `y`.
        """
        self._validate_params()
        with self._applying(X) as (device, data):
            self._require_features("update")
            if self._supervised:
                raise ValueError("update needs a model that was fitted without y.")
            start: Any = "spectral"
            if self.transform_mode == "embedding":
                places = device.download(self._place(device, data))
                start = joined_places(self._fitted_embedding(), places)
            grown = copy.copy(self)  # so that a failure leaves this model as it was
            data = upload_matrix(device, joined_rows(self._raw_data, data.host))
            check_finite(data, type(self).__name__)  # the old dtype may have overflowed
            grown._fit(device, data, None, start, is_update=True)
        self.__dict__ = grown.__dict__
        return self

    def _bytes_to_fit(self, device: Device, source: Source) -> float:
        row_bytes = 32 * int(self.n_components)  # places, their motion, and the start's vectors
        metric = "precomputed" if are_given(self.precomputed_knn) else self.metric  # no index
        k = int(self.n_neighbors)
        return fit_bytes(device, source, metric, self.metric_kwds, k, GRAPH_EDGE_BYTES, row_bytes)

    def _fit(
        self, device: Device, data: DeviceMatrix, y: Any, init: Any, is_update: bool = False
    ) -> None:
        stops = epoch_stops(self.n_epochs)
        self._begin(y is not None, is_update)
        y = checked_target(y, data.shape[0], self.target_metric) if self._supervised else None
        data = self._keep_rows(device, data)
        features = None if self._is_precomputed else data

        stage(_logger, "Finding neighbours")
        self._n_neighbors = neighbor_count(int(self.n_neighbors), data.shape[0])
        neighbors = self._neighborhoods(device, data)
        stage(_logger, "Building the fuzzy graph")
        graph = self._fuzzy_graph(device, neighbors, y)
        if self.transform_mode == "graph":
            return

        stage(_logger, "Finding a start")
        init = init if isinstance(init, str) else self._distinct(init)
        curve, seed = Curve(self._a, self._b), self._seed
        start = starting_layout(device, init, graph, features, int(self.n_components), curve, seed)
        n_epochs = epoch_count(self.n_epochs, graph.n_rows, self.densmap)
        optimizer = self._optimizer(n_epochs, seed, is_update)
        density, radii = None, np.empty(0, np.float32)
        if self.densmap or self.output_dens:
            radii = log_radii(device, graph, neighbors)
        if self.densmap and self.graph_.nnz:
            settings = DensitySettings(self.dens_lambda, self.dens_frac, self.dens_var_shift)
            density = DensityForce(device, graph, radii, curve, settings, n_epochs)
        copies = representatives(device, features, *neighbors)
        del neighbors
        stage(_logger, "Optimising the layout")
        layouts = optimize_layout(device, graph, start, optimizer, stops, density)

        *earlier, self.embedding_ = (self._by_row(device.download(x), copies) for x in layouts)
        if stops:
            self.embedding_list_ = earlier
        if self.output_dens:
            self.rad_orig_ = self._by_row(radii, copies)
            radii = embedded_log_radii(device, self._distinct(self.embedding_), self._n_neighbors)
            self.rad_emb_ = self._by_row(radii, copies)

    def _begin(self, has_target: bool, is_update: bool) -> None:
        """Fix what the parameters mean for this fit, and forget the last one's extras."""
        self._a, self._b = chosen_curve(self.spread, self.min_dist, self.a, self.b)
        self._seed = draw_seed(self.random_state)
        self._transform_key = draw_seed(self.transform_seed)
        self._has_given_lists = are_given(self.precomputed_knn) and not is_update
        self._supervised = has_target and self.target_metric is not None
        for name in _OPTIONAL_ATTRIBUTES:
            self.__dict__.pop(name, None)

    def _keep_rows(self, device: Device, data: DeviceMatrix) -> DeviceMatrix:
        """Remember the training rows, and give those that the graph is over."""
        self._raw_data, self._device_cache = data.host, {}
        self._n_features_out = self.n_components
        self._unique_index_ = self._unique_inverse_ = None
        if self.unique:
            self._require_features("unique=True")
            firsts = first_copies(device, data)
            self._unique_index_, self._unique_inverse_ = np.unique(firsts, return_inverse=True)
            data = data.take(device, self._unique_index_)
        if self.transform_mode == "graph":
            self._n_features_out = data.shape[0]
        return data

    def _neighborhoods(self, device: Device, data: DeviceMatrix) -> Neighbors:
        if not self._has_given_lists:
            settings = self.metric, self.metric_kwds, self.search, self._seed
            return NeighborSearch(device, data, *settings).of_fitted(self._n_neighbors)
        if self.unique:
            raise ValueError("precomputed_knn cannot be used with unique=True.")
        indices, distances = given_neighbors(self.precomputed_knn, data.shape[0], self._n_neighbors)
        return Neighbors(device.upload(indices), device.upload(distances.astype(data.dtype)))

    def _fuzzy_graph(self, device: Device, neighbors: Neighbors, y: Any) -> Csr:
        found = memberships(
            device, neighbors, self.local_connectivity, self._disconnection_distance
        )
        self._sigmas, self._rhos = device.download(found.bandwidths), device.download(found.offsets)
        graph = fuzzy_graph(device, neighbors, found.weights, self.set_op_mix_ratio)
        if y is not None:
            k = self._n_neighbors if self.target_n_neighbors == -1 else self.target_n_neighbors
            metric = self.target_metric, self.target_metric_kwds
            target = Target(self._distinct(y), *metric, float(self.target_weight), int(k))
            graph = supervise(device, graph, target, self._seed)
        self.graph_ = download_csr(device, graph)
        warn_of_lone_vertices(self.graph_, self._disconnection_distance)
        return graph

    def _by_row(self, values: NDArray[Any], copies: NDArray[Any] | None) -> NDArray[Any]:
        """A result over the graph's vertices, as one over the training rows."""
        values[lone_vertices(self.graph_)] = np.nan
        values = values if copies is None else values.take(copies, axis=0)
        return values if self._unique_inverse_ is None else values[self._unique_inverse_]

    def _distinct(self, by_row: Any) -> Any:
        return by_row if self._unique_index_ is None else by_row[self._unique_index_]

    def _optimizer(self, n_epochs: int, seed: int, is_refining: bool) -> Optimizer:
        repulsion = float(self.repulsion_strength * self.negative_sample_rate)
        curve, rate = Curve(self._a, self._b), float(self.learning_rate)
        return Optimizer(curve, n_epochs, rate, repulsion, seed, is_refining)

    def _search(self, device: Device) -> NeighborSearch:
        def build() -> NeighborSearch:
            rows = upload_matrix(device, self._distinct(self._raw_data))
            return NeighborSearch(device, rows, self.metric, self.metric_kwds)

        return self._cached("search", build)

    def _new_neighborhoods(self, device: Device, data: DeviceMatrix) -> tuple[Neighbors, Array]:
        neighbors = self._search(device).of_new(data, self._n_neighbors)
        connectivity, cutoff = max(self.local_connectivity - 1, 0), self._disconnection_distance
        return neighbors, memberships(device, neighbors, connectivity, cutoff, False).weights

    def _link(self, device: Device, data: DeviceMatrix) -> sparse.csr_matrix:
        return link_rows(device, *self._new_neighborhoods(device, data), self.graph_)

    def _place(self, device: Device, data: DeviceMatrix) -> Array:
        fitted = self._cached("places", PlacesCache).uploaded(device, self._searched_places())
        optimizer = self._optimizer(SETTLING_EPOCHS, self._transform_key, is_refining=True)
        return place_rows(device, *self._new_neighborhoods(device, data), fitted, optimizer)

    def _bytes_to_place(self) -> int:
        return 2 * self._n_neighbors * NEIGHBOR_BYTES + 32 * int(self.n_components)

    def _searched_places(self) -> NDArray[np.float32]:
        return self._distinct(self._fitted_embedding())

    def _fitted_embedding(self) -> NDArray[np.float32]:
        return checked_embedding(getattr(self, "embedding_", None), self._raw_data.shape[0])

    def _require_features(self, purpose: str) -> None:
        if self._is_precomputed:
            raise ValueError(f"{purpose} needs the rows' features, not metric='precomputed'.")

    @property
    def _disconnection_distance(self) -> float:
        return cutoff_distance(self.disconnection_distance, self.metric)

    @staticmethod
    def _migrate(state: dict[str, Any], version: int) -> None:
        if version < 2 and "device_" in state:
            state.update(_seed=0, _has_given_lists=False)
