"""The HDBSCAN estimator."""

from __future__ import annotations

import copy
import logging
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._sklearn import Interval, StrOptions
from ..backend import Device, like
from ..base import DeviceEstimator
from ..inputs import Source
from ..neighbors import METRIC_CONSTRAINT, fit_bytes
from ..progress import stage
from .condense import condense
from .dendrogram import build_dendrogram
from .exclusions import find_exclusions, finite_rows, mark_exclusions, with_excluded_rows
from .fitted import FittedTrees
from .host import condenser_for, host_for
from .linkage import labels_at_cut
from .lists import held_neighbors
from .selection import label_rows, select_clusters
from .spanning import check_algorithm, spanning_tree
from .symmetry import symmetric_distances

_logger = logging.getLogger(__name__)

_NEED_NO_SEARCH = (
    "min_cluster_size",
    "cluster_selection_epsilon",
    "max_cluster_size",
    "cluster_selection_method",
    "allow_single_cluster",
    "store_centers",
)


class HDBSCAN(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, FittedTrees):
    """Hierarchical density-based clustering, from the exact tree of mutual reachability.

    It takes the place of :class:`sklearn.cluster.HDBSCAN`, and adds the trees, scores, prediction
    and soft clustering of the `hdbscan` package. Edges of equal weight merge at once, so the
    partition does not depend on the order of the rows.

    Parameters
    ----------
    min_cluster_size : int, default=5
        The fewest rows that count as a cluster.
    min_samples : int, default=None
        A row's core distance is that to its `min_samples`-th nearest row, itself included: one
        more than the `hdbscan` package's value. None means `min_cluster_size`.
    cluster_selection_epsilon : float, default=0.0
        Splits under this distance are undone.
    max_cluster_size : int, default=None
        The most rows in a cluster that "eom" may choose.
    metric : str or callable, default="euclidean"
        A metric's name, a function of two rows, or "precomputed" for a symmetric matrix or a
        sparse graph of distances.
    metric_params : dict, default=None
        The metric's arguments. For a sparse graph, "max_distance" is the core distance of rows
        with too few entries.
    alpha : float, default=1.0
        Distances are divided by this before they are compared with core distances.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Checked against the metric as in scikit-learn. The search itself is chosen from the data.
    leaf_size : int, default=40
        Accepted and not needed.
    n_jobs : int, default=None
        The most CPU threads to use. None means all that the process may use.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        Choose the most stable clusters (excess of mass), or the leaves of the tree.
    allow_single_cluster : bool, default=False
        Whether the root may be chosen.
    store_centers : {"centroid", "medoid", "both"}, default=None
        Which centres to compute.
    copy : bool, default=True
        Accepted and not needed: the input is never changed.
    prediction_data, gen_min_span_tree, approx_min_span_tree, core_dist_n_jobs
        The `hdbscan` package's, accepted and not needed: prediction always works, the tree is
        always kept and exact, and `n_jobs` sets the threads.
    verbose : bool, default=False
        Whether to show progress.
    device : str, dpctl device or dpctl queue, default="auto"
        Where to compute: "auto", "cpu", "gpu", "cuda", "cuda:1" or a dpctl filter string.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster: -1 for noise, -2 for a row with infinity and -3 for one with NaN.
    probabilities_ : ndarray of shape (n_samples,)
        The strength of each row's membership of its cluster: 0 for noise, NaN for a row with NaN.
    centroids_, medoids_ : ndarray of shape (n_clusters, n_features)
        Each cluster's mean and most central row, weighted by `probabilities_`, if asked for.
    condensed_tree_, single_linkage_tree_, minimum_spanning_tree_
        The trees, each with `to_numpy`, `to_pandas` and `plot`. These and the next four are
        computed on first use.
    outlier_scores_ : ndarray of shape (n_samples,)
        GLOSH scores, from 0 at a peak of density to 1 for an outlier.
    exemplars_ : list of ndarray
        For each cluster, the rows at its peaks of density.
    cluster_persistence_ : ndarray of shape (n_clusters,)
        Each cluster's stability, from 0 to 1.
    relative_validity_ : float
        An estimate of the DBCV score, from -1 to 1, for comparing parameters on one data set.
    device_ : str
        The device of the fit.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if `X` had string names.

    Examples
    --------
    >>> from sklearn_gpu_manifold import HDBSCAN
    >>> model = HDBSCAN(min_cluster_size=3).fit([[0], [1], [2], [10], [11], [12], [40]])
    >>> model.labels_
    array([ 0,  0,  0,  1,  1,  1, -1])
    >>> model.predict([[1.5], [90]])
    array([ 0, -1])
    """

    _effort = 4
    _parameter_constraints = {
        **DeviceEstimator._parameter_constraints,
        "min_cluster_size": [Interval(Integral, 2, None, closed="left")],
        "min_samples": [Interval(Integral, 1, None, closed="left"), None],
        "cluster_selection_epsilon": [Interval(Real, 0, None, closed="left")],
        "max_cluster_size": [Interval(Integral, 1, None, closed="left"), None],
        "metric": METRIC_CONSTRAINT,
        "metric_params": [dict, None],
        "alpha": [Interval(Real, 0, None, closed="neither")],
        "algorithm": [StrOptions({"auto", "brute", "kd_tree", "ball_tree"})],
        "leaf_size": [Interval(Integral, 1, None, closed="left")],
        "cluster_selection_method": [StrOptions({"eom", "leaf"})],
        "allow_single_cluster": ["boolean"],
        "store_centers": [StrOptions({"centroid", "medoid", "both"}), None],
        "copy": ["boolean"],
        "prediction_data": ["boolean"],
        "gen_min_span_tree": ["boolean"],
        "approx_min_span_tree": ["boolean"],
        "core_dist_n_jobs": [Integral, None],
    }

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        *,
        prediction_data: bool = False,
        gen_min_span_tree: bool = False,
        approx_min_span_tree: bool = True,
        core_dist_n_jobs: int | None = None,
        verbose: bool = False,
        device: Any = "auto",
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.prediction_data = prediction_data
        self.gen_min_span_tree = gen_min_span_tree
        self.approx_min_span_tree = approx_min_span_tree
        self.core_dist_n_jobs = core_dist_n_jobs
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: None = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, or their distances if `metric="precomputed"`. The estimator keeps a reference
            to rows, for prediction: do not change them afterwards.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        with self._fitting(X, finite=False) as (device, data):
            check_algorithm(self.algorithm, self.metric, data.is_sparse)
            self._settings = {
                "min_samples": int(self.min_samples or self.min_cluster_size),
                "metric": self.metric,
                "metric_params": dict(self.metric_params or {}),
                "alpha": float(self.alpha),
            }
            self._check_centers()
            if self._is_precomputed():
                rows = symmetric_distances(device, data)
                self._rows = sparse.csr_matrix(data.shape, dtype=data.dtype)
                self._exclusions = np.zeros(data.shape[0], np.int8)
            else:
                self._rows, self._exclusions = data.host, find_exclusions(data)
                rows = finite_rows(device, data, self._exclusions)
            stage(_logger, "Building the spanning tree")
            tree = spanning_tree(device, rows, self._settings)
            self._stored_tree = with_excluded_rows(tree, self._exclusions)._asdict()
            stage(_logger, "Choosing clusters")
            self._condense(device)
            self._choose_clusters()
        return self

    def fit_predict(self, X: Any, y: None = None) -> NDArray[np.int64]:
        """`fit`, then return `labels_`."""
        return like(X, self.fit(X).labels_)

    def predict(self, X: Any) -> NDArray[np.int64]:
        """Label new rows by the fitted clusters. A fitted row gets its fitted label.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_rows, n_features)
            New rows, or their distances to the fitted rows if `metric="precomputed"`.

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels, with the meaning of `labels_`.
        """
        return self._predict(X)[0]

    def transform(self, X: Any) -> NDArray[Any]:
        """Give each row's soft membership of every cluster, and of noise.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_rows, n_features)
            New rows, or their distances to the fitted rows if `metric="precomputed"`.

        Returns
        -------
        ndarray of shape (n_rows, n_clusters + 1)
            A column per cluster and a last one for noise. Each row sums to 1.
        """
        return self._shares(X)

    def score(self, X: Any, y: None = None) -> float:
        """Label new rows, and measure the density-based validity (DBCV) of those labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_rows, n_features)
            Held-out rows, or their dense distances to the fitted rows if `metric="precomputed"`.
        y : None
            Ignored.

        Returns
        -------
        float
            From -1 to 1, which is best. Noise counts as 0, and so do rows that are not finite.
            The score is 0 unless two clusters get two or more rows each.
        """
        return self._validity(X)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> NDArray[np.intp]:
        """Cut the hierarchy at one distance, which gives DBSCAN's clusters less their borders.

        Parameters
        ----------
        cut_distance : float
            Rows are joined where their mutual reachability is under this.
        min_cluster_size : int, default=5
            Smaller clusters are noise.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels, with the meaning of `labels_`.
        """
        check_is_fitted(self, "labels_")
        if np.isnan(check_scalar(cut_distance, "cut_distance", Real)):
            raise ValueError("cut_distance must be a number, not NaN.")
        check_scalar(min_cluster_size, "min_cluster_size", Integral)
        labels = labels_at_cut(self._tree(), cut_distance, min_cluster_size)
        mark_exclusions(self._exclusions, labels)
        return labels

    def recluster(self, **parameters: Any) -> Self:
        """Fit a copy with other cluster parameters from the stored tree, with no new search.

        Parameters
        ----------
        **parameters
            Any of `min_cluster_size`, `cluster_selection_epsilon`, `max_cluster_size`,
            `cluster_selection_method`, `allow_single_cluster` and `store_centers`.

        Returns
        -------
        HDBSCAN
            A new fitted estimator. Its `min_samples` is the number that this one was fitted with.

        Examples
        --------
        >>> from sklearn_gpu_manifold import HDBSCAN
        >>> model = HDBSCAN(min_cluster_size=2).fit([[0], [1], [4], [5], [20], [21], [22]])
        >>> model.labels_, model.recluster(min_cluster_size=3).labels_
        (array([1, 1, 2, 2, 0, 0, 0]), array([0, 0, 0, 0, 1, 1, 1]))
        """
        check_is_fitted(self, "labels_")
        if others := sorted(parameters.keys() - set(_NEED_NO_SEARCH)):
            raise ValueError(f"recluster takes only {_NEED_NO_SEARCH}. {others} need a new fit.")
        other = copy.copy(self)
        other.set_params(
            **parameters, min_samples=self._settings["min_samples"], device=self.device
        )
        other._validate_params()
        other._check_centers()
        other._device_cache["dendrograms"] = self._device_cache.setdefault("dendrograms", {})
        if other.min_cluster_size != self._condensed_size:
            with self._fitted_device() as device:
                other.device_ = self.device_  # the CPU from now on, if the fit's device is gone
                other._condense(device)
        other._choose_clusters()
        return other

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Name the columns of :meth:`transform`: "hdbscan0", "hdbscan1", ..., "hdbscan_noise".

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the fitted names.

        Returns
        -------
        ndarray of str objects
        """
        names = super().get_feature_names_out(input_features)
        return np.array([*names, f"{type(self).__name__.lower()}_noise"], object)

    def _bytes_to_fit(self, device: Device, source: Source) -> float:
        k = held_neighbors(*source.shape, int(self.min_samples or self.min_cluster_size))
        return fit_bytes(
            device, source, self.metric, self.metric_params, k, edge_bytes=20, row_bytes=64
        )

    def _check_centers(self) -> None:
        if self.store_centers and self._is_precomputed():
            raise ValueError("Cannot store centers when using a precomputed distance matrix.")

    def _condense(self, device: Device) -> None:
        tree, condenser = self._tree(), condenser_for(len(self._exclusions), self.n_jobs, device)
        dendrograms = self._device_cache.setdefault("dendrograms", {})  # by device, for recluster
        if condenser.name not in dendrograms:
            dendrograms[condenser.name] = build_dendrogram(condenser, tree)
        hierarchy = condense(condenser, tree, dendrograms[condenser.name], self.min_cluster_size)
        self._stored_hierarchy, self._condensed_size = hierarchy._asdict(), self.min_cluster_size

    def _choose_clusters(self) -> None:
        host, hierarchy = host_for(len(self._exclusions), self.n_jobs), self._hierarchy()
        selection = select_clusters(
            hierarchy,
            self.cluster_selection_method,
            self.cluster_selection_epsilon,
            self.max_cluster_size,
            self.allow_single_cluster,
        )
        self._stored_selection = selection._asdict()
        self._n_features_out = len(selection.clusters)
        self.labels_, self.probabilities_ = label_rows(host, hierarchy, selection)
        mark_exclusions(self._exclusions, self.labels_, self.probabilities_)
        self._store_centers(self.store_centers)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric != "precomputed"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
