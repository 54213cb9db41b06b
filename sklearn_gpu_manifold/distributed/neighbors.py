"""The exact neighbour graph of a Dask array: each shard of rows meets each shard in turn."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from ..backend.memory import budget
from ..matrices import MOST_ROWS
from ..neighbors import KNeighborsTransformer, Neighbors
from ..neighbors.blocks import completed, merge_rows, no_neighbors
from ..neighbors.transformer import as_graph
from .blocks import RowBlocks, as_source, row_blocks, stacked
from .tasks import Request, required_client, submit

# Small blocks are joined into shards of up to this many values. Each pair of shards costs an index
# and a task, but there should be a shard for each thread, and a worker holds two for each.
_SHARD_VALUES = 2**26
_NEEDED_PARAMETERS = {"seuclidean": ["V"], "mahalanobis": ["VI", "V"]}


def neighbor_graph(
    X: Any,
    n_neighbors: int = 5,
    *,
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    device: Any = "auto",
) -> Any:
    """The exact graph of each row's nearest rows, computed on the current `distributed.Client`.

    It is what :class:`sklearn_gpu_manifold.KNeighborsTransformer` gives from `fit_transform`, and
    what `UMAP` and `TSNE` take with `metric="precomputed"`.

    Parameters
    ----------
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The rows, in dense or SciPy sparse blocks of any sizes.
    n_neighbors : int, default=5
        The neighbours of each row, beside itself. `TSNE` needs 3 x its perplexity, plus one.
    metric : str or callable, default="minkowski"
        Any metric of `KNeighborsTransformer` but "precomputed".
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
        Further arguments of the metric. "seuclidean" and "mahalanobis" need theirs.
    device : str, default="auto"
        The device that each worker uses.

    Returns
    -------
    graph : CSR matrix of shape (n_samples, n_samples)
        On this machine. A row stores itself and then its neighbours, by distance, zeros included.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from sklearn_gpu_manifold.distributed import neighbor_graph
    >>> X = da.from_array([[0.0], [3.0], [1.0]], chunks=2)
    >>> with Client(host="tcp://127.0.0.1", processes=False, dashboard_address=None):
    ...     neighbor_graph(X, n_neighbors=1).toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 0., 0.]])
    """
    local = KNeighborsTransformer(
        n_neighbors=n_neighbors, metric=metric, p=p, metric_params=metric_params
    )
    local._validate_params()
    metric, parameters = local._effective_metric()
    _check_metric(metric, parameters)
    client = required_client("neighbor_graph")
    blocks = row_blocks(client, X)
    n_rows = blocks.shape[0]
    if not n_neighbors < n_rows <= MOST_ROWS:
        raise ValueError(
            f"Expected n_neighbors < n_samples <= {MOST_ROWS:,}, but n_neighbors = {n_neighbors}, "
            f"n_samples = {n_rows}."
        )
    request = Request(device, None, budget.get(), sum(blocks.sizes), blocks.dtype == np.float64)
    meet = functools.partial(_meet, request, blocks.dtype, metric, parameters)
    shards, lists = _shards(client, blocks), []
    for place, (start, stop, shard) in enumerate(shards):
        found = submit(client, no_neighbors, stop - start, n_neighbors + 1, blocks.dtype, start)
        for first, _, other in shards[place:] + shards[:place]:  # so no shard is wanted by all
            found = submit(client, meet, found, shard, other, first)
        lists.append(found)
    indices, distances = completed(
        Neighbors(*map(np.concatenate, zip(*client.gather(lists), strict=True)))
    )
    return as_graph(indices, distances.ravel(), n_rows)


def _check_metric(metric: Any, parameters: dict[str, Any]) -> None:
    if metric == "precomputed":
        raise ValueError("neighbor_graph needs rows of features, so not metric='precomputed'.")
    needed = _NEEDED_PARAMETERS.get(metric, []) if isinstance(metric, str) else []
    if needed and not any(name in parameters for name in needed):
        raise ValueError(
            f"metric={metric!r} needs {needed[0]!r} in metric_params, or each block would estimate "
            "its own."
        )


def _shards(client: Any, blocks: RowBlocks) -> list[tuple[int, int, Any]]:
    """Runs of blocks: where their rows start and stop, and a future of them."""
    n_threads = max(sum(client.nthreads().values()), 1)
    size = min(max(sum(blocks.sizes), 1) / n_threads, _SHARD_VALUES)
    middles = np.cumsum(blocks.sizes) - np.array(blocks.sizes) / 2
    firsts = np.unique(middles // size, return_index=True)[1].tolist()
    shards = []
    for start, stop in itertools.pairwise([*firsts, len(blocks.futures)]):
        run = blocks.futures[start:stop]
        shard = submit(client, stacked, *run) if len(run) > 1 else run[0]
        shards.append((blocks.edges[start], blocks.edges[stop], shard))
    return shards


def _meet(
    request: Request,
    dtype: np.dtype[Any],
    metric: Any,
    parameters: dict[str, Any],
    so_far: Neighbors,
    shard: Any,
    other: Any,
    first: int,
) -> Neighbors:
    """The lists of `shard`, with the rows of `other`, which are numbered from `first`."""
    found = Neighbors(*map(np.copy, so_far))  # Dask may run the task again
    fitted, asking = (as_source(rows, dtype, None) for rows in (other, shard))
    with request.granted() as device:
        merge_rows(device, found, fitted, asking, metric, parameters, first)
    return found
