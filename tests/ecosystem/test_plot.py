"""`plot.embedding`, judged by the pixels that it draws."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from sklearn_gpu_manifold import plot

BLUE, ORANGE, GREY, WHITE = (31, 119, 180), (255, 127, 14), (178, 178, 178), (255, 255, 255)
CORNERS = np.array([[0.0, 0], [10, 0], [0, 10]])
both_routes = pytest.mark.parametrize("n_rows", [3_000, 60_000], ids=["markers", "pixels"])


@pytest.fixture
def ax():
    figure = Figure(figsize=(4, 4))
    FigureCanvasAgg(figure)
    return figure.add_subplot()


def three_blobs(n_rows):
    blobs = np.arange(n_rows) % 3
    return CORNERS[blobs] + np.random.default_rng(0).uniform(-0.3, 0.3, (n_rows, 2)), blobs


def colors_at(ax, places):
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3].astype(int)
    return np.array([pixels[y, x] for x, y in ax.transData.transform(places).astype(int)])


def legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@both_routes
def test_groups_have_their_colours_and_noise_is_grey(ax, n_rows):
    points, blobs = three_blobs(n_rows)
    plot.embedding(points, np.array([7, 12, -1])[blobs], ax=ax)
    assert colors_at(ax, [*CORNERS, [10, 10]]) == pytest.approx(
        np.array([BLUE, ORANGE, GREY, WHITE]), abs=20
    )
    assert legend_texts(ax) == ["7", "12", "noise"]


@both_routes
def test_noise_lies_under_the_groups(ax, n_rows):
    points, _ = three_blobs(n_rows)
    plot.embedding(points, np.where(np.arange(n_rows) < n_rows // 2, 0, -1), ax=ax)
    assert colors_at(ax, CORNERS) == pytest.approx(np.array([BLUE] * 3), abs=20)


@both_routes
def test_values(ax, n_rows):
    points, blobs = three_blobs(n_rows)
    plot.embedding(points, values=np.array([3, 5, np.nan])[blobs], cmap="bwr", ax=ax)
    expected = np.array([(0, 0, 255), (255, 0, 0), GREY])
    assert colors_at(ax, CORNERS) == pytest.approx(expected, abs=25)
    assert ax.figure.axes[1].get_ylim() == (3, 5)


def test_a_zoom_shows_single_points_of_a_million(ax):
    points = np.random.default_rng(0).uniform(0, 1000, (1_000_000, 2))
    points[np.abs(points - 500).max(axis=1) < 2] = 500, 501
    plot.embedding(points, ax=ax)
    assert (colors_at(ax, [[500, 499], [500, 501]]) != WHITE).all()
    ax.set(xlim=(498, 502), ylim=(498, 502))
    assert colors_at(ax, [[500, 499], [500, 501]]).tolist() == [list(WHITE), list(BLUE)]
    file = io.BytesIO()
    ax.figure.savefig(file, format="svg")
    assert 0 < file.getvalue().count(b"<image") < 3


def test_a_lone_point_shows_beside_a_pile(ax):
    points = np.vstack([three_blobs(60_000)[0], [[10, 10]]])
    plot.embedding(points, ax=ax)
    around = [[10 + dx, 10 + dy] for dx in (-0.04, 0, 0.04) for dy in (-0.04, 0, 0.04)]
    assert colors_at(ax, around)[:, 0].min() < 180


@pytest.mark.parametrize("legend", ["beside", "inside"])
def test_names_are_plain_text(ax, legend):
    names = ["$5 and $6", r"$\unknown{$", "_private"]  # as mathtext, the second cannot be drawn
    plot.embedding(CORNERS, [0, 1, "_private"], names=dict(enumerate(names)), legend=legend, ax=ax)
    ax.figure.canvas.draw()
    texts = ax.texts if legend == "inside" else ax.get_legend().get_texts()
    assert [text.get_text() for text in texts] == names


@pytest.mark.parametrize(
    "labels",
    [
        [10, 2, -3],
        [10.0, 2.0, np.nan],
        ["10", "2", None],
        pd.Series([10, 2, pd.NA], dtype="Int64"),
        pd.Series(["10", "2", pd.NA], dtype="string"),
        pd.Categorical(["10", "2", None]),
        pl.Series([10, 2, None]),
        pl.Series(["10", "2", None]),
    ],
)
def test_labels_as_users_hold_them(ax, labels):
    plot.embedding(pd.DataFrame(CORNERS), labels, ax=ax)
    assert legend_texts(ax) == ["2", "10", "noise"]


def test_many_groups_get_distinct_colours_and_a_short_legend(ax):
    labels = np.append(np.arange(500), np.arange(480, 500))
    plot.embedding(np.c_[labels, labels], labels, ax=ax)
    assert legend_texts(ax) == [*map(str, range(480, 500)), "and 480 more"]
    shades = np.unique(ax.collections[0].get_facecolors()[:, :3], axis=0)
    assert len(shades) == 500
    assert np.ptp(shades, axis=1).min() > 0.1  # none could be taken for noise


@both_routes
@pytest.mark.parametrize("legend", ["beside", "inside"])
def test_rows_without_a_place_are_left_out(ax, n_rows, legend):
    points, blobs = three_blobs(n_rows)
    points[blobs == 1] = np.nan, np.inf
    plot.embedding(points, blobs, legend=legend, ax=ax)
    assert colors_at(ax, CORNERS[::2]).min() < 200
    assert ax.get_xlim()[1] < 5


@pytest.mark.parametrize(("points", "labels"), [(np.empty((0, 2)), []), ([[1, 1]], [-1])])
def test_nothing_to_name(ax, points, labels):
    plot.embedding(points, labels, ax=ax).figure.canvas.draw()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": np.zeros((3, 5))}, "two columns"),
        ({"labels": [0, 1]}, r"labels must have the shape \(3,\)"),
        ({"values": np.zeros((3, 2))}, r"values must have the shape \(3,\)"),
        ({"labels": [0.5, 0.1, 0.2]}, "values="),
        ({"labels": [0, 1, 2], "values": [0, 1, 2]}, "not by both"),
        ({"legend": "left"}, "legend"),
    ],
)
def test_bad_arguments(ax, arguments, message):
    with pytest.raises(ValueError, match=message):
        plot.embedding(**{"points": CORNERS, "ax": ax} | arguments)


def test_only_plot_needs_matplotlib():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import sklearn_gpu_manifold; print('loads');"
        "from sklearn_gpu_manifold import plot"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "loads"
    assert 'pip install ".[plot]"' in result.stderr
