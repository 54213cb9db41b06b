"""Draws embeddings. It needs matplotlib, which the extra `plot` installs."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._sklearn import StrOptions, validate_params
from .backend import to_host

try:
    from matplotlib import artist, cm, colormaps, colors, lines, patheffects
    from matplotlib.axes import Axes
except ModuleNotFoundError as error:
    advice = 'run pip install ".[plot]" in a clone of sklearn-gpu-manifold'
    raise ModuleNotFoundError(f"Plots need matplotlib: {advice}.", name=error.name) from error

__all__ = ["embedding"]

Floats = NDArray[np.floating[Any]]

_NOISE_GREY = (0.7, 0.7, 0.7)
_MOST_MARKERS = 20_000  # above this, markers hide each other, draw slowly and swell a PDF
_MOST_NAMES = 20  # what a legend of the default figure's height holds
_FAINTEST = 0.45  # the opacity of a lone point among dense ones
_DOT_WIDTHS = 0.7, 3.0  # in typographic points, for a crowded view and for a sparse one
_ROWS_TO_PLACE_A_NAME = 2_000


class _Groups(NamedTuple):
    codes: NDArray[np.intp]  # each row's group, or -1 for noise
    labels: list[Any]
    colors: Floats  # one for each group and a last one for noise


@validate_params(
    {"names": [Mapping, None], "legend": [StrOptions({"beside", "inside"}), None]},
    prefer_skip_nested_validation=True,
)
def embedding(
    points: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    values: ArrayLike | None = None,
    names: Mapping[Any, str] | None = None,
    legend: str | None = "beside",
    cmap: Any = "viridis",
    ax: Axes | None = None,
) -> Axes:
    """Draw points in the plane, coloured by label or by value.

    Up to 20,000 points are markers. More are counted into the picture's pixels, anew for each zoom
    and resolution: a pixel has its points' mean colour, and is more opaque the more it holds.

    Parameters
    ----------
    points : array-like of shape (n_samples, 2)
        The embedding. Rows with NaN or infinity are left out.
    labels : array-like of shape (n_samples,), default=None
        Each row's cluster or class, as integers or strings. Negative and missing labels are noise,
        which is grey and lies under the rest.
    values : array-like of shape (n_samples,), default=None
        Numbers to colour by, in place of `labels`. Rows whose value is not finite are grey.
    names : dict, default=None
        The text to show for a label, if not the label itself. It is never read as mathtext.
    legend : {"beside", "inside"} or None, default="beside"
        Name the 20 largest groups in a legend, or on their points. For `values`, either one draws
        a colour bar.
    cmap : str or Colormap, default="viridis"
        The colours for `values`.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn_gpu_manifold import plot
    >>> ax = plot.embedding([[0, 0], [1, 0], [5, 5]], ["$5 to $9", "$5 to $9", None])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['$5 to $9', 'noise']
    """
    if labels is not None and values is not None:
        raise ValueError("Colour by labels or by values, not by both.")
    places = np.asarray(to_host(points), dtype=np.float64)
    if places.ndim != 2 or places.shape[1] != 2:
        raise ValueError(f"points must have two columns, but its shape is {places.shape}.")
    shown = np.isfinite(places).all(axis=1)
    places = places[shown]

    if values is not None:
        numbers = _column(np.asarray(to_host(values), dtype=np.float64), "values", shown)
        scale, is_noise = cm.ScalarMappable(cmap=cmap), ~np.isfinite(numbers)
        shades = scale.to_rgba(np.ma.masked_invalid(numbers))[:, :3]
        shades[is_noise] = _NOISE_GREY
    else:
        given = [0] * len(shown) if labels is None else to_host(labels)
        groups = _grouped(_column(np.asarray(given, dtype=object), "labels", shown))
        shades, is_noise = groups.colors[groups.codes], groups.codes < 0

    ax = _new_axes() if ax is None else ax
    _draw_points(ax, places, shades, is_noise)
    if legend and values is not None:
        ax.figure.colorbar(scale, ax=ax, shrink=0.8)
    elif legend and labels is not None:
        texts = _texts_of_largest(groups, names or {})
        if legend == "inside":
            _name_inside(ax, places, groups, texts)
        else:
            _name_beside(ax, groups, texts)
    return ax


def _column(column: NDArray[Any], name: str, shown: NDArray[np.bool_]) -> NDArray[Any]:
    if column.shape != shown.shape:
        raise ValueError(f"{name} must have the shape {shown.shape}, not {column.shape}.")
    return column[shown]


def _new_axes() -> Axes:
    from matplotlib import pyplot  # it picks a GUI toolkit, which a caller with axes may not want

    return pyplot.figure(figsize=(8, 7), layout="compressed").add_subplot()


def _grouped(labels: NDArray[Any]) -> _Groups:
    seen: dict[Any, int] = {}
    firsts = np.array([seen.setdefault(label, len(seen)) for label in labels.tolist()], np.intp)
    if any(isinstance(label, Real) and float(label) % 1 > 0 for label in seen):
        raise ValueError("labels must be integers or strings. Pass other numbers as values=.")
    kept = sorted((label for label in seen if not _is_noise(label)), key=_natural_order)
    codes = np.full(len(seen), -1)
    codes[[seen[label] for label in kept]] = range(len(kept))
    return _Groups(codes[firsts], kept, np.vstack([_palette(len(kept)), _NOISE_GREY]))


def _is_noise(label: Any) -> bool:
    if isinstance(label, Real):
        return not float(label) >= 0
    return label is None or type(label).__name__ == "NAType"  # pandas' missing value


def _natural_order(label: Any) -> tuple[float, str]:
    """Numbers by size, also where they are strings, as scanpy's clusters are. Then the rest."""
    is_number = isinstance(label, Real) or str(label).isdecimal()
    return float(label) if is_number else np.inf, str(label)


def _palette(n_colors: int) -> Floats:
    """Distinct colours, none of them grey: matplotlib's usual ones, then hues spread evenly."""
    usual = colormaps["tab10"]([0, 1, 2, 3, 4, 5, 6, 8, 9]), colormaps["tab20b"]([0, 4, 8, 12, 16])
    steps = np.arange(n_colors)[:, None] * [0.618034, 0.754878, 0.569840]
    spread = colors.hsv_to_rgb([0, 0.5, 0.55] + steps % 1 * [1, 0.5, 0.4])
    return np.vstack([np.vstack(usual)[:, :3], spread])[:n_colors]


def _draw_points(ax: Axes, places: Floats, shades: Floats, is_noise: NDArray[np.bool_]) -> None:
    if len(places) > _MOST_MARKERS:
        ax.add_artist(_Density(places, shades, is_noise))
        ax.update_datalim(places)
        ax.autoscale_view()
    else:
        order = np.random.default_rng(0).permutation(len(places))  # so that no group covers another
        order = order[np.argsort(~is_noise[order], kind="stable")]
        area = np.clip(15_000 / max(len(places), 1), 1.5, 25)
        ax.scatter(places[order, 0], places[order, 1], s=area, c=shades[order], linewidths=0)
    ax.set(aspect="equal", xticks=[], yticks=[])


class _Density(artist.Artist):
    """Points that are counted into square dots on each draw."""

    def __init__(self, places: Floats, shades: Floats, is_noise: NDArray[np.bool_]) -> None:
        super().__init__()
        self._layers = [(places[rows], shades[rows].T.copy()) for rows in (is_noise, ~is_noise)]
        self.set_zorder(1)

    def draw(self, renderer: Any) -> None:
        if not self.get_visible() or self.axes is None:
            return
        frame, zoom = self.axes.bbox, renderer.get_image_magnification()
        size = frame.size * zoom
        layers = []
        for places, shades in self._layers:
            x, y = ((self.get_transform().transform(places) - frame.p0) * zoom).T
            seen = (x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1])
            layers.append((x[seen], y[seen], shades[:, seen]))
        spacing = np.sqrt(size.prod() / max(sum(len(x) for x, _, _ in layers), 1))
        limits = np.multiply(_DOT_WIDTHS, renderer.points_to_pixels(zoom))
        width = max(round(np.clip(spacing / 2, *limits)), 1)
        n_columns, n_rows = (size // width + 1).astype(int)
        numbered = [
            ((y / width).astype(int) * n_columns + (x / width).astype(int), shades)
            for x, y, shades in layers
        ]
        dots = _shaded_dots(numbered, n_rows * n_columns).reshape(n_rows, n_columns, 4)
        context = renderer.new_gc()
        context.set_clip_rectangle(frame)
        renderer.draw_image(context, *frame.p0, dots.repeat(width, 0).repeat(width, 1))
        context.restore()


def _shaded_dots(layers: list[tuple[NDArray[Any], Floats]], n_dots: int) -> NDArray[np.uint8]:
    """RGBA dots from each layer's dot numbers and colours. Later layers cover earlier ones."""
    rgba = np.tile([1.0, 1, 1, 0], (n_dots, 1))  # clear white: viewers that scale blend it in
    totals = np.zeros(n_dots)
    for dots, shades in layers:
        counts = np.bincount(dots, minlength=n_dots)
        filled = counts > 0
        for channel, shade in enumerate(shades):
            rgba[filled, channel] = np.bincount(dots, shade, n_dots)[filled] / counts[filled]
        totals += counts
    if (filled := totals > 0).any():
        depths = np.log1p(totals[filled]) - np.log(2)
        full = np.quantile(depths, 0.95)  # not the most, or one pile of duplicates fades the rest
        shares = np.minimum(depths / full, 1) if full > 0 else 1
        rgba[filled, 3] = _FAINTEST + (1 - _FAINTEST) * shares
    return (rgba * 255).round().astype(np.uint8)


def _texts_of_largest(groups: _Groups, names: Mapping[Any, str]) -> dict[int, str]:
    sizes = np.bincount(groups.codes[groups.codes >= 0])
    texts = {}
    for code in sorted(np.argsort(-sizes, kind="stable")[:_MOST_NAMES]):
        label = groups.labels[code]
        texts[code] = str(names.get(label, int(label) if isinstance(label, float) else label))
    return texts


def _name_beside(ax: Axes, groups: _Groups, texts: dict[int, str]) -> None:
    entries = [(groups.colors[code], text) for code, text in texts.items()]
    if n_unnamed := len(groups.labels) - len(texts):
        entries.append(("none", f"and {n_unnamed:,} more"))
    if (groups.codes < 0).any():
        entries.append((_NOISE_GREY, "noise"))
    keys = [lines.Line2D([], [], color=color, marker="o", linestyle="") for color, _ in entries]
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "handletextpad": 0}
    # The texts are set afterwards, since a legend drops those that start with an underscore.
    legend = ax.legend(keys, [" "] * len(keys), loc="upper left", bbox_to_anchor=(1, 1), **style)
    for shown, (_, text) in zip(legend.get_texts(), entries, strict=True):
        shown.set(text=text, parse_math=False, usetex=False)


def _name_inside(ax: Axes, places: Floats, groups: _Groups, texts: dict[int, str]) -> None:
    halo = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    style: dict[str, Any] = {"ha": "center", "va": "center", "clip_on": True, "color": "black"}
    for code, text in texts.items():
        members = places[groups.codes == code]
        members = members[:: -(-len(members) // _ROWS_TO_PLACE_A_NAME)]
        # On a member, since the middle of a curved or split group can be empty.
        x, y = members[np.abs(members - np.median(members, axis=0)).sum(axis=1).argmin()]
        ax.text(x, y, text, parse_math=False, usetex=False, path_effects=halo, **style)
