"""Lays out and draws the trees. matplotlib is imported when the first picture is asked for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..matrices import HostMatrix
from .condense import Hierarchy
from .linkage import SpanningTree
from .scores import with_finite_densities

Floats = NDArray[np.float64]

# The gap between sibling icicles, as a share of the root's width.
_GAP = 0.04
_RING_MARGIN = 1.15


class Icicles(NamedTuple):
    """A condensed tree in the plane, with lambda downwards."""

    bars: Floats  # centre, width, top and bottom of each step of each icicle
    splits: Floats  # for each child, a line from its parent's centre to its own
    boxes: Floats  # for each cluster, the centre, width, top and bottom of itself


def lambdas(distances: Floats) -> Floats:
    """The densities at these distances: infinite at 0."""
    with np.errstate(divide="ignore"):
        return 1 / distances


def current_axis(axis: Any) -> Any:
    """`axis`, or matplotlib's current axes."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plot needs matplotlib: run pip install matplotlib.") from error
    return axis or pyplot.gca()


def lay_out_icicles(
    hierarchy: Hierarchy, separation: float, log_size: bool, most_steps: int
) -> Icicles:
    """Give each cluster room for itself and for its children side by side, however many."""
    tree = with_finite_densities(hierarchy)
    width_of = np.log1p if log_size else np.asarray
    widths = width_of(tree.sizes).astype(float)
    centres = _centres(tree.parents, widths + _GAP * separation * widths[0])
    tops, bottoms = lambdas(tree.births), lambdas(tree.deaths)

    order = np.lexsort((-tree.levels, tree.homes))
    cuts = np.searchsorted(tree.homes[order], np.arange(1, len(widths)))
    bars = []
    for cluster, exits in enumerate(np.split(lambdas(tree.levels[order]), cuts)):
        marks: Any = np.quantile(exits, np.arange(1, most_steps) / most_steps) if exits.size else []
        steps = np.unique([tops[cluster], *marks, bottoms[cluster]])
        sizes = tree.sizes[cluster] - np.searchsorted(exits, steps[:-1], side="right")
        centre = np.full(len(sizes), centres[cluster])
        bars.append(np.column_stack([centre, width_of(sizes), steps[:-1], steps[1:]]))

    ends = [centres[tree.parents[1:]], tops[1:], centres[1:], tops[1:]]
    splits = np.column_stack(ends).reshape(-1, 2, 2)
    return Icicles(np.vstack(bars), splits, np.column_stack([centres, widths, tops, bottoms]))


def _centres(parents: NDArray[Any], widths: Floats) -> Floats:
    """Centre each node over its children, which stand in a row. Parents come before children."""
    room, below = widths.copy(), np.zeros(len(widths))
    for node in range(len(parents) - 1, 0, -1):
        room[node] = max(room[node], below[node])
        below[parents[node]] += room[node]
    centres, next_left = np.zeros(len(widths)), -below / 2
    for node in range(1, len(parents)):
        centres[node] = centres[parents[node]] + next_left[parents[node]] + room[node] / 2
        next_left[parents[node]] += room[node]
    return centres


def draw_icicles(axis: Any, icicles: Icicles, cmap: Any, colorbar: bool, log_size: bool) -> None:
    """Draw the bars, and the lines that tie children to their parents."""
    from matplotlib.collections import LineCollection, PolyCollection

    centre, width, top, bottom = icicles.bars.T
    left, right = centre - width / 2, centre + width / 2
    corners = np.column_stack([left, top, right, top, right, bottom, left, bottom])
    bars = PolyCollection(list(corners.reshape(-1, 4, 2)), linewidths=0, antialiased=False)
    label = "log(1 + rows)" if log_size else "rows"
    _add(axis, bars, width, cmap, label if colorbar else None)
    axis.add_collection(LineCollection(list(icicles.splits), colors="black", linewidths=1))
    _height_only(axis, r"$\lambda$")
    axis.yaxis.set_inverted(True)


def ring_clusters(
    axis: Any, icicles: Icicles, clusters: NDArray[Any], palette: Any, with_labels: bool
) -> None:
    """Draw an ellipse round each of `clusters`."""
    from matplotlib.patches import Ellipse

    for label, (centre, width, top, bottom) in enumerate(icicles.boxes[clusters]):
        color = "red" if palette is None else palette[label % len(palette)]
        size = _RING_MARGIN * width, _RING_MARGIN * (bottom - top)
        ring = Ellipse((centre, (top + bottom) / 2), *size, fill=False, color=color, linewidth=2)
        axis.add_patch(ring)
        if with_labels:
            box = {"boxstyle": "round", "facecolor": "white", "edgecolor": color}
            axis.text(centre, bottom, str(label), ha="center", va="center", bbox=box)
    axis.autoscale_view()


def lay_out_dendrogram(merges: Floats, truncate_mode: str | None, p: int) -> tuple[Floats, Floats]:
    """An elbow from each branch up to its parent, and the branch's size. Nothing recurses."""
    n_rows = len(merges) + 1
    # Nodes are counted down from the root here, so that parents come first.
    children = 2 * n_rows - 2 - merges[::-1, :2].astype(np.intp)
    parents = np.zeros(2 * n_rows - 1, np.intp)
    parents[children] = np.arange(n_rows - 1)[:, None]
    heights = np.append(merges[::-1, 2], np.zeros(n_rows))
    heights = np.minimum(heights, 2 * heights[np.isfinite(heights)].max())
    sizes = np.append(merges[::-1, 3], np.ones(n_rows))

    is_open = np.ones(len(parents), bool)
    if truncate_mode == "lastp":
        is_open[max(p - 1, 1) :] = False
    elif truncate_mode == "level":
        depths = np.zeros(len(parents), np.intp)
        for node in range(1, n_rows - 1):
            depths[node] = depths[parents[node]] + 1
        is_open = depths <= p
    shown = np.flatnonzero(is_open[parents])
    above = np.searchsorted(shown, parents[shown])
    x, y = _centres(above, np.ones(len(shown))), np.where(is_open, heights, 0)[shown]
    elbows = np.column_stack([x, y, x, y[above], x[above], y[above]]).reshape(-1, 3, 2)
    return elbows[1:], sizes[shown[1:]]


def draw_dendrogram(
    axis: Any, lines: Floats, sizes: Floats, vary_line_width: bool, cmap: Any, colorbar: bool
) -> None:
    """Draw the elbows, coloured by the logarithm of their sizes."""
    from matplotlib.collections import LineCollection

    widths = 1 + np.log2(sizes) / 2 if vary_line_width else 1.0
    branches = LineCollection(list(lines), linewidths=widths)
    _add(axis, branches, np.log2(sizes), cmap, "log2(rows)" if colorbar else None)
    _height_only(axis, "distance")


def in_the_plane(rows: HostMatrix, usable: NDArray[np.bool_]) -> Floats:
    """Two coordinates for each usable row, and NaN for the others."""
    from sklearn.decomposition import PCA

    points, rows = np.full((len(usable), 2), np.nan), rows[usable]
    if rows.shape[1] > 2 and rows.shape[0] > 2:
        points[usable] = PCA(2, random_state=0).fit_transform(rows)
    else:
        dense = rows[:, :2].toarray() if sparse.issparse(rows) else rows[:, :2]
        points[usable] = np.pad(dense, ((0, 0), (0, 2 - dense.shape[1])))
    return points


def draw_edges(
    axis: Any,
    points: Floats,
    tree: SpanningTree,
    width: float,
    vary_line_width: bool,
    colorbar: bool,
    style: dict[str, Any],
) -> None:
    """Draw the finite edges of a spanning tree, coloured by weight."""
    from matplotlib.collections import LineCollection

    finite = np.isfinite(tree.weights)
    lines = points[np.column_stack([tree.sources, tree.targets])[finite]]
    weights = tree.weights[finite]
    widths = width * np.linspace(1.5, 0.5, len(weights)) if vary_line_width else width
    edges = LineCollection(list(lines), linewidths=widths, alpha=style["alpha"])
    _add(axis, edges, weights, style["cmap"], "mutual reachability" if colorbar else None)
    axis.set(xticks=[], yticks=[])


def _add(axis: Any, shapes: Any, values: Floats, cmap: Any, colorbar_label: str | None) -> None:
    axis.add_collection(shapes)
    if cmap == "none":
        shapes.set_color("black")
        return
    shapes.set(array=values, cmap=cmap)
    if colorbar_label:
        axis.figure.colorbar(shapes, ax=axis, label=colorbar_label)


def _height_only(axis: Any, label: str) -> None:
    axis.autoscale_view()
    axis.set(xticks=[], ylabel=label)
    axis.spines[["top", "right", "bottom"]].set_visible(False)
