"""Lays out a weighted graph that was made elsewhere."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import assert_all_finite

from .._sklearn import validate_params
from ..backend import select_device, to_host
from ..base import DeviceEstimator, draw_seed
from ..graph import ScaledSum, symmetrize
from ..inputs import checked_source
from ..matrices import upload_csr
from .layout import Optimizer, optimize_layout
from .parameters import EFFORT, LAYOUT_CONSTRAINTS, chosen_curve, epoch_count
from .start import checked_start, starting_layout

_MATRIX = ["array-like", "sparse matrix"]
# As shares of the largest weight. The start divides by a vertex's total, in float32.
_LEAST_STRONGEST_EDGE, _LEAST_EDGE = 2.0**-60, 2.0**-100


@validate_params(
    {
        "graph": _MATRIX,
        "X": [None, *_MATRIX],
        **LAYOUT_CONSTRAINTS,
        **DeviceEstimator._parameter_constraints,
    },
    prefer_skip_nested_validation=True,
)
def embed_graph(
    graph: Any,
    n_components: int = 2,
    *,
    X: Any = None,
    n_epochs: int | None = None,
    learning_rate: float = 1.0,
    init: Any = "spectral",
    min_dist: float = 0.1,
    spread: float = 1.0,
    repulsion_strength: float = 1.0,
    negative_sample_rate: float = 5,
    a: float | None = None,
    b: float | None = None,
    random_state: Any = None,
    device: Any = "auto",
    n_jobs: int | None = None,
) -> NDArray[np.float32]:
    """Lay out a weighted graph, such as scanpy's connectivities, as :class:`UMAP` does its own.

    Parameters
    ----------
    graph : {sparse matrix, array-like} of shape (n_samples, n_samples)
        Non-negative weights, of any scale. The two directions of an edge are averaged, and the
        diagonal is ignored. A vertex with no edge stays at its start.
    n_components : int, default=2
        The dimension of the embedding.
    X : {array-like, sparse matrix} of shape (n_samples, n_features), default=None
        The vertices' features. `init="pca"` needs them, and a spectral start uses them to place
        the graph's components, and to keep its clusters from twisting.
    n_epochs, learning_rate, init, min_dist, spread, repulsion_strength, negative_sample_rate, \
a, b, random_state, device, n_jobs
        As in :class:`UMAP`.

    Returns
    -------
    ndarray of shape (n_samples, n_components)
        The float32 embedding.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.neighbors import kneighbors_graph
    >>> from sklearn_gpu_manifold.umap import embed_graph
    >>> embed_graph(kneighbors_graph(load_digits().data, 10), random_state=0).shape
    (1797, 2)
    """
    weights = _checked_weights(graph)
    n_rows = weights.shape[0]
    init = checked_start(to_host(init), n_rows, n_components)
    curve, seed = chosen_curve(spread, min_dist, a, b), draw_seed(random_state)
    repulsion = float(repulsion_strength * negative_sample_rate)
    optimizer = Optimizer(curve, epoch_count(n_epochs, n_rows), learning_rate, repulsion, seed)
    source = None if X is None else checked_source(X)
    if source is None:
        chosen = select_device(device, n_jobs, size=weights.nnz * EFFORT)
    elif source.shape[0] == n_rows:
        chosen = source.choose_device(device, n_jobs, EFFORT)
    else:
        raise ValueError(f"X has {source.shape[0]} rows, but the graph has {n_rows} vertices.")
    with chosen.activate():
        data = None if source is None else source.upload(chosen)
        edges = upload_csr(chosen, weights)
        if weights.nnz:
            edges = symmetrize(chosen, edges, ScaledSum(0.5))
        start = starting_layout(chosen, init, edges, data, int(n_components), curve, seed)
        return chosen.download(optimize_layout(chosen, edges, start, optimizer)[-1])


def _checked_weights(graph: Any) -> sparse.csr_matrix:
    """A float32 copy with no diagonal, scaled by the power of two that brings it to about 1."""
    source = checked_source(to_host(graph))
    weights = sparse.csr_matrix(source.rows.astype(source.dtype))
    assert_all_finite(weights.data, input_name="graph")
    if weights.shape[0] != weights.shape[1]:
        raise ValueError(f"The graph must be square, but its shape is {weights.shape}.")
    if weights.data.min(initial=0) < 0:
        raise ValueError("The graph has a negative weight.")
    rows = np.repeat(np.arange(weights.shape[0], dtype=np.int32), np.diff(weights.indptr))
    weights.data[weights.indices == rows] = 0
    exponent = np.frexp(weights.data.max(initial=0))[1]
    weights.data = np.ldexp(weights.data, 1 - exponent)
    weights.eliminate_zeros()
    if weights.data.min(initial=1) < _LEAST_STRONGEST_EDGE:
        _lift_faint_vertices(weights)
    return weights.astype(np.float32, copy=False)


def _lift_faint_vertices(weights: sparse.csr_matrix) -> None:
    """Scale up the edges of each vertex that has only faint ones, and drop what stays too faint."""
    edges, strongest = weights.tocoo(), np.zeros(weights.shape[0])
    for ends in (edges.row, edges.col):
        np.maximum.at(strongest, ends, edges.data)
    fainter = np.minimum(strongest[edges.row], strongest[edges.col])
    lifted = edges.data / np.minimum(fainter / _LEAST_STRONGEST_EDGE, 1)
    weights.data = np.where(lifted < _LEAST_EDGE, 0, lifted)
    weights.eliminate_zeros()
