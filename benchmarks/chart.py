"""The README's chart: each published row's speed-up over its fastest peer."""

from __future__ import annotations

import json
from pathlib import Path

from .records import OURS, PAGE, RESULTS, format_seconds
from .rows import ROWS

CHART = PAGE.parent / "images" / "speed.png"
_COLORS = {"cpu": "#2a6fb0", "cuda-0": "#3f9142"}
_GOAL = 2


def _bars(record: dict) -> list[tuple[str, float, str]]:
    """A name, a speed-up and a caption for each row that has a peer."""
    bars = []
    for name in (row.name for row in ROWS):
        seconds = {who: entry["seconds"] for who, entry in record["rows"].get(name, {}).items()}
        own = seconds.pop(OURS, None)
        if own and seconds:
            peer = min(seconds, key=seconds.get)
            ratio = seconds[peer] / own
            bars.append((name, ratio, f"{ratio:.1f}x {peer}, in {format_seconds(own)}"))
    return bars


def save_chart(folder: Path = RESULTS, path: Path = CHART) -> None:
    """One panel for the CPU and one for the GPU, on a logarithmic axis."""
    from matplotlib.figure import Figure

    files = [file for name in _COLORS if (file := folder / f"{name}.json").exists()]
    figure = Figure(figsize=(6.5 * len(files), 5), layout="constrained")
    for axes, file in zip(figure.subplots(1, len(files), squeeze=False)[0], files, strict=True):
        record = json.loads(file.read_text())
        names, ratios, captions = zip(*_bars(record), strict=True)
        axes.barh(names, [r - 1 for r in ratios], left=1, color=_COLORS[file.stem])
        for place, (ratio, caption) in enumerate(zip(ratios, captions, strict=True)):
            axes.text(1.06 * max(ratio, _GOAL), place, caption, va="center", fontsize=8)
        axes.axvline(_GOAL, color="grey", linestyle=":", zorder=0)
        axes.set(xscale="log", xlim=(0.8, 600), title=f"{record['device']}: {record['hardware']}")
        axes.set_xticks([1, 2, 5, 10, 20, 50], ["1x", "2x", "5x", "10x", "20x", "50x"])
        axes.set_xlabel("speed-up over the fastest peer")
        axes.tick_params(axis="x", which="minor", bottom=False)
        axes.tick_params(axis="y", labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.invert_yaxis()
    figure.savefig(path, dpi=110)
