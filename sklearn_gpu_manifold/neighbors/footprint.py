"""The memory that a search takes, known before it starts."""

from __future__ import annotations

from typing import Any

from ..backend import Device
from ..distance.linear import is_mapped
from ..distance.metrics import device_metric
from ..distance.windows import window_rows
from ..inputs import Source

NEIGHBOR_BYTES = 32
"""At most what a neighbour of a new row takes: in a heap, sorted, and then in the user's rows."""

GRAPH_EDGE_BYTES = 42
"""At most what a neighbour takes, in float32, on its way into a symmetric graph of weights."""

_INDEX_BYTES_PER_ROW = 48  # its position, cell, bounds and sort keys
_SPARSE_COPIES = 3  # by row, by feature, and while one is sorted into the other


def fit_bytes(
    device: Device,
    source: Source,
    metric: Any,
    parameters: Any,
    k: int,
    edge_bytes: int,
    row_bytes: int = 0,
) -> int:
    """About the peak of a fit that finds `k` neighbours of each row and goes on with their graph.

    `edge_bytes` and `row_bytes` are what the fit holds for a neighbour and for a row, in float32.
    """
    n_rows = source.shape[0]
    edge_bytes += 3 * (source.dtype.itemsize - 4)
    graph = n_rows * (min(k, n_rows) * edge_bytes + row_bytes)
    index = _index_bytes(device, source, metric, parameters or {})
    return source.bytes_to_upload(device) + index + graph


def _index_bytes(device: Device, source: Source, metric: Any, parameters: dict[str, Any]) -> int:
    known = device_metric(metric, parameters)
    has_map = is_mapped(metric, parameters)
    if metric == "precomputed" or (known is None and not has_map):
        return 0  # the distances come from outside
    if source.is_sparse:
        copies = _SPARSE_COPIES * source.n_bytes
    else:
        n_rows, n_features = source.shape
        n_packed = n_rows if device.tile.one_layout else n_rows + window_rows(device, *source.shape)
        whole = 8 * source.size if has_map else source.n_bytes
        is_screened = known.is_euclidean if known else parameters.get("p", 2) == 2
        copies = n_packed * n_features * device.tile.value_bits // 8 if is_screened else whole
        copies += whole * bool(has_map or (known and known.transform))
    return copies + source.shape[0] * _INDEX_BYTES_PER_ROW
