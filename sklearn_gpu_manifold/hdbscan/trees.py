"""The fitted trees as the `hdbscan` package presents them: arrays, data frames and pictures."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..matrices import HostMatrix
from . import plots
from .condense import Hierarchy
from .dendrogram import single_linkage
from .linkage import SpanningTree, labels_at_cut

_CONDENSED_EDGE = np.dtype(
    [("parent", np.intp), ("child", np.intp), ("lambda_val", float), ("child_size", np.intp)]
)


def _data_frame(columns: Any) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_pandas needs pandas: run pip install pandas.") from error
    return pandas.DataFrame(columns)


class CondensedTree:
    """The tree of clusters, as :attr:`HDBSCAN.condensed_tree_` gives it.

    Rows are the nodes below `n_samples`, and the root is `n_samples`. Where equal distances split a
    cluster in three or more, it has that many children.
    """

    def __init__(self, hierarchy: Hierarchy, selected: NDArray[np.int32]) -> None:
        self._hierarchy = hierarchy
        self._selected = selected

    def to_numpy(self) -> NDArray[Any]:
        """A record per edge: `parent`, `child`, `lambda_val` and `child_size`, by parent."""
        tree = self._hierarchy
        n_rows = len(tree.homes)
        edges = np.empty(n_rows + len(tree.parents) - 1, _CONDENSED_EDGE)
        edges["parent"] = n_rows + np.concatenate([tree.homes, tree.parents[1:]], dtype=np.intp)
        edges["child"] = np.delete(np.arange(len(edges) + 1), n_rows)
        edges["lambda_val"] = plots.lambdas(np.append(tree.levels, tree.births[1:]))
        edges["child_size"] = np.append(np.ones(n_rows, np.intp), tree.sizes[1:])
        return edges[np.lexsort((edges["lambda_val"], edges["parent"]))]

    def to_pandas(self) -> Any:
        """The records of :meth:`to_numpy` as a data frame."""
        return _data_frame(self.to_numpy())

    def plot(
        self,
        leaf_separation: float = 1,
        cmap: Any = "viridis",
        select_clusters: bool = False,
        label_clusters: bool = False,
        selection_palette: Any = None,
        axis: Any = None,
        colorbar: bool = True,
        log_size: bool = False,
        max_rectangles_per_icicle: int = 20,
    ) -> Any:
        """Draw each cluster as an icicle that narrows as rows leave it.

        Parameters
        ----------
        leaf_separation : float, default=1
            The space between neighbouring clusters, relative to the default.
        cmap : str or Colormap, default="viridis"
            Colours for the number of rows. "none" draws in black.
        select_clusters : bool, default=False
            Whether to ring the flat clusters.
        label_clusters : bool, default=False
            Whether to write their labels by the rings.
        selection_palette : sequence of colours, default=None
            The rings' colours, by label. Red by default.
        axis : Axes, default=None
            Where to draw. The current axes by default.
        colorbar : bool, default=True
            Whether to add a colour bar.
        log_size : bool, default=False
            Whether widths and colours follow the logarithm of the number of rows.
        max_rectangles_per_icicle : int, default=20
            The most steps in which an icicle narrows.

        Returns
        -------
        Axes
        """
        axis = plots.current_axis(axis)
        icicles = plots.lay_out_icicles(
            self._hierarchy, leaf_separation, log_size, max_rectangles_per_icicle
        )
        plots.draw_icicles(axis, icicles, cmap, colorbar, log_size)
        if select_clusters:
            plots.ring_clusters(axis, icicles, self._selected, selection_palette, label_clusters)
        return axis


class SingleLinkageTree:
    """The dendrogram of mutual reachability, as :attr:`HDBSCAN.single_linkage_tree_` gives it."""

    def __init__(self, tree: SpanningTree) -> None:
        self._tree = tree
        self._merges = single_linkage(tree)

    def to_numpy(self) -> NDArray[np.float64]:
        """The linkage array of `scipy.cluster.hierarchy`. A tie is several merges at one height."""
        return self._merges.copy()

    def to_pandas(self) -> Any:
        """A row per merge: `parent`, `left_child`, `right_child`, `distance` and `size`."""
        left, right, distance, size = self._merges.T
        parent = len(size) + 1 + np.arange(len(size))
        children = {"left_child": left.astype(np.intp), "right_child": right.astype(np.intp)}
        sizes = size.astype(np.intp)
        return _data_frame({"parent": parent, **children, "distance": distance, "size": sizes})

    def get_clusters(self, cut_distance: float, min_cluster_size: int = 5) -> NDArray[np.intp]:
        """The labels of the clusters that stand under `cut_distance`, and -1 for other rows."""
        return labels_at_cut(self._tree, cut_distance, min_cluster_size)

    def plot(
        self,
        axis: Any = None,
        truncate_mode: str | None = None,
        p: int = 0,
        vary_line_width: bool = True,
        cmap: Any = "viridis",
        colorbar: bool = True,
    ) -> Any:
        """Draw the dendrogram.

        Parameters
        ----------
        axis : Axes, default=None
            Where to draw. The current axes by default.
        truncate_mode : {"lastp", "level"}, default=None
            Draw only the last `p` branches, or only `p` levels below the root's.
        p : int, default=0
            See `truncate_mode`. 0 draws everything.
        vary_line_width : bool, default=True
            Whether larger branches are thicker.
        cmap : str or Colormap, default="viridis"
            Colours for the number of rows. "none" draws in black.
        colorbar : bool, default=True
            Whether to add a colour bar.

        Returns
        -------
        Axes
        """
        if truncate_mode not in (None, "none", "lastp", "level"):
            raise ValueError(f"truncate_mode must be 'lastp', 'level' or None: {truncate_mode!r}.")
        axis = plots.current_axis(axis)
        lines, sizes = plots.lay_out_dendrogram(self._merges, truncate_mode if p else None, p)
        plots.draw_dendrogram(axis, lines, sizes, vary_line_width, cmap, colorbar)
        return axis


class MinimumSpanningTree:
    """The tree of mutual reachability, as :attr:`HDBSCAN.minimum_spanning_tree_` gives it."""

    def __init__(self, tree: SpanningTree, rows: HostMatrix | None) -> None:
        self._tree = tree
        self._rows = rows

    def to_numpy(self) -> NDArray[np.float64]:
        """An array of `(from, to, distance)`, by ascending distance."""
        return np.column_stack(self._tree[:3])

    def to_pandas(self) -> Any:
        """A row per edge: `from`, `to` and `distance`."""
        sources, targets = self._tree.sources.astype(np.intp), self._tree.targets.astype(np.intp)
        return _data_frame({"from": sources, "to": targets, "distance": self._tree.weights.copy()})

    def plot(
        self,
        axis: Any = None,
        node_size: float = 40,
        node_color: Any = "k",
        node_alpha: float = 0.8,
        edge_alpha: float = 0.5,
        edge_cmap: Any = "viridis_r",
        edge_linewidth: float = 2,
        vary_line_width: bool = True,
        colorbar: bool = True,
    ) -> Any:
        """Draw the edges over the rows, on the two principal axes if there are more features.

        Parameters
        ----------
        axis : Axes, default=None
            Where to draw. The current axes by default.
        node_size, node_color, node_alpha : default=40, "k", 0.8
            The look of the rows.
        edge_alpha, edge_cmap, edge_linewidth : default=0.5, "viridis_r", 2
            The look of the edges, which are coloured by weight.
        vary_line_width : bool, default=True
            Whether shorter edges are thicker.
        colorbar : bool, default=True
            Whether to add a colour bar.

        Returns
        -------
        Axes
        """
        if self._rows is None:
            raise ValueError("A tree of precomputed distances has no coordinates to be drawn at.")
        axis = plots.current_axis(axis)
        points = plots.in_the_plane(self._rows, np.isfinite(self._tree.core_distances))
        style = {"alpha": edge_alpha, "cmap": edge_cmap}
        plots.draw_edges(axis, points, self._tree, edge_linewidth, vary_line_width, colorbar, style)
        axis.scatter(*points.T, s=node_size, c=node_color, alpha=node_alpha)
        return axis
