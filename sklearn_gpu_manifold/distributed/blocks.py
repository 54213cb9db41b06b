"""A Dask collection as blocks of whole rows."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..backend import origin_of, to_host
from ..inputs import Source, checked_source


class RowBlocks(NamedTuple):
    """The blocks that have rows, checked and held on the workers."""

    futures: list[Any]  # of what `Source.rows` may be
    edges: list[int]  # the number of each block's first row, then the number of rows
    sizes: list[int]  # the stored values of each
    n_features: int
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.edges[-1], self.n_features


class _Description(NamedTuple):
    shape: tuple[int, int]
    size: int
    dtype: np.dtype[Any]
    is_sparse: bool
    is_ready: bool  # whether it needs no conversion


def is_collection(X: Any) -> bool:
    """Whether `X` is one of Dask's, without importing Dask."""
    return hasattr(X, "__dask_graph__")


def delayed_blocks(X: Any) -> list[Any]:
    """A lazy object for each run of rows. Blocks that lie side by side are joined."""
    from dask.delayed import delayed

    if not is_collection(X) or not isinstance(getattr(X, "ndim", None), int):
        raise TypeError(f"X must be a Dask array or DataFrame. Got {type(X).__name__}.")
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, got {X.ndim}D: X needs a row for each sample.")
    if hasattr(X, "columns"):
        return list(X.to_delayed())
    return [row[0] if len(row) == 1 else delayed(_side_by_side)(*row) for row in X.to_delayed()]


def row_blocks(client: Any, X: Any) -> RowBlocks:
    """Compute `X` on the cluster, unless it is there already, and check the form of its blocks."""
    futures = client.compute(delayed_blocks(X))
    described = client.gather(client.map(_describe, futures, pure=False))
    filled = [(future, found) for future, found in zip(futures, described, strict=True) if found]
    if not filled:
        raise ValueError("X has no rows.")
    futures, described = zip(*filled, strict=True)
    if len({(found.shape[1], found.is_sparse) for found in described}) > 1:
        raise ValueError("The blocks of X must be equally wide, and all dense or all sparse.")
    return RowBlocks(
        [f if found.is_ready else client.submit(_converted, f) for f, found in filled],
        [0, *itertools.accumulate(found.shape[0] for found in described)],
        [found.size for found in described],
        described[0].shape[1],
        np.result_type(*{found.dtype for found in described}),
    )


def as_source(rows: Any, dtype: np.dtype[Any], name: str | None) -> Source:
    """One of `RowBlocks.futures` as the stages take it. `name` is the estimator's, for messages."""
    rows = rows.astype(dtype, copy=False) if sparse.issparse(rows) else rows
    return Source(rows, dtype, origin_of(rows), True, name)


def split_like(vector: Any, edges: list[int], name: str) -> list[Any]:
    """A lazy piece of a Dask or host vector, with a value for each row, between each two edges."""
    import dask.array

    if not is_collection(vector):
        vector = np.asarray(to_host(vector))
        vector = dask.array.from_array(vector if vector.ndim else np.full(edges[-1], vector), -1)
    elif hasattr(vector, "to_dask_array"):
        vector = vector.to_dask_array(lengths=True)
    elif np.isnan(vector.shape).any():
        vector = vector.copy().compute_chunk_sizes()
    if vector.shape != (edges[-1],):
        raise ValueError(f"{name}.shape == {vector.shape}, expected {(edges[-1],)}.")
    return list(vector.rechunk((tuple(np.diff(edges).tolist()),)).to_delayed())


def block_lengths(X: Any, blocks: list[Any]) -> tuple[float, ...]:
    """The rows in each of `delayed_blocks`, with NaN where Dask does not know."""
    return (np.nan,) * len(blocks) if hasattr(X, "columns") else X.chunks[0]


def block_edges(X: Any, blocks: list[Any]) -> list[int]:
    """The number of each block's first row, then the number of rows. It computes unknown sizes."""
    from dask.base import compute

    sizes = block_lengths(X, blocks)
    if np.isnan(sizes).any():
        sizes = compute(*(block.shape[0] for block in blocks))
    return [0, *itertools.accumulate(map(int, sizes))]


def stacked(*blocks: Any) -> Any:
    """Blocks of rows as one: a DataFrame, a CSR matrix or a NumPy array."""
    if len(blocks) == 1:
        return blocks[0]
    if hasattr(blocks[0], "columns"):
        from dask.dataframe.dispatch import concat

        return concat(list(blocks))
    blocks = tuple(map(to_host, blocks))
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def _side_by_side(*blocks: Any) -> Any:
    return sparse.hstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.hstack(blocks)


def _describe(block: Any) -> _Description | None:
    if block.shape[0] == 0:
        return None
    source = checked_source(block)
    return _Description(
        source.shape, source.size, source.dtype, source.is_sparse, source.rows is block
    )


def _converted(block: Any) -> Any:
    rows = checked_source(block).rows
    return np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows
