"""The results files, one a device, and the documentation's tables that are made from them."""

from __future__ import annotations

import contextlib
import json
import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import sklearn_gpu_manifold

from .rows import ALL_ROWS
from .startup import DATA as STARTUP_DATA
from .startup import IMPORTED_BEFORE

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
OURS = "sklearn-gpu-manifold"

_BLOCK = re.compile(r"(<!-- tables: start -->\n).*(<!-- tables: end -->)", re.DOTALL)
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba")
_DEVICE_LIBRARIES = ("numba-cuda", "cupy-cuda12x", "cupy-cuda13x")


def merge(folder: Path, device, name: str, entries: dict) -> None:
    """Add a row's entries to the device's file. Results from other hardware are dropped."""
    path = folder / f"{device.name.replace(':', '-')}.json"
    record = json.loads(path.read_text()) if path.exists() else {}
    if record.get("hardware") != device.description:
        record = {"device": device.name, "hardware": device.description, "versions": {}, "rows": {}}
    record["versions"] |= {"Python": platform.python_version()}
    record["versions"] |= {OURS: sklearn_gpu_manifold.__version__}
    own = _DEVICE_LIBRARIES if device.name.startswith("cuda") else ("numba-dpex",)
    for distribution in (*_LIBRARIES, *(own if device.name != "cpu" else ()), *entries):
        with contextlib.suppress(PackageNotFoundError):
            record["versions"][distribution] = version(distribution)
    record["rows"][name] = record["rows"].get(name, {}) | entries
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n")


def write_tables(folder: Path = RESULTS, page: Path = PAGE) -> None:
    """Make the page's tables from the results."""
    records = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    replace_tables(page, [block for record in records for block in _section(record)])


def replace_tables(page: Path, blocks: list[str]) -> None:
    """Replace what lies between the page's two markers."""
    text = page.read_text(encoding="utf-8")
    if not _BLOCK.search(text):
        raise ValueError(f"{page} lacks the markers of its tables.")
    tables = "".join(f"\n{block}\n" for block in blocks)
    page.write_text(_BLOCK.sub(lambda m: f"{m[1]}{tables}\n{m[2]}", text), encoding="utf-8")


def format_seconds(seconds: float) -> str:
    """Three significant digits, with a unit."""
    if seconds < 0.9995:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"


def format_scores(entry: dict) -> str:
    """An entry's scores, by name."""
    return ", ".join(f"{name} {value:.7g}" for name, value in entry.get("scores", {}).items())


def format_stages(entry: dict) -> str:
    """An entry's stages, in the order in which they began."""
    stages = entry.get("stages", {})
    return ", ".join(f"{name} {format_seconds(value)}" for name, value in stages.items())


def table(header: list[str], lines: list[list[str]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def _section(record: dict) -> list[str]:
    published = {
        row.name: record["rows"][row.name] for row in ALL_ROWS if row.name in record["rows"]
    }
    fits = {name: row for name, row in published.items() if not name.startswith("startup/")}
    versions = ", ".join(f"{name} {number}" for name, number in record["versions"].items())
    blocks = [f"## `{record['device']}`: {record['hardware']}", f"{versions}."]
    if fits:
        header = ["row", "time", "scores", "peer", "its time", "its scores", "speed-up"]
        lines = [line for name, row in fits.items() for line in _comparison(name, row)]
        blocks += [table(header, lines), "### Stages and memory"]
        header = ["row", "stages", "call MB", "process MB", "device MB"]
        blocks.append(table(header, [_resources(name, row) for name, row in fits.items()]))
    return blocks + _startup({n: row[OURS] for n, row in published.items() if n not in fits})


def by_speed(row: dict) -> list[tuple[str, dict]]:
    """A row's peers with their entries, the fastest first."""
    others = ((name, entry) for name, entry in row.items() if name != OURS)
    return sorted(others, key=lambda pair: pair[1]["seconds"])


def _comparison(name: str, row: dict) -> list[list[str]]:
    own, lines = row[OURS], []
    for peer, entry in by_speed(row):
        ratio = f"{entry['seconds'] / own['seconds']:.2f}x" + " †" * (entry["run"] != own["run"])
        lines.append(
            ["", "", "", peer, format_seconds(entry["seconds"]), format_scores(entry), ratio]
        )
    lines = lines or [[""] * 7]
    lines[0][:3] = f"`{name}`", format_seconds(own["seconds"]), format_scores(own)
    return lines


def _resources(name: str, row: dict) -> list[str]:
    entries = [row[OURS], *(entry for _, entry in by_speed(row)[:1])]

    def megabytes(kind: str) -> str:
        own, *peer = (entry.get(f"{kind}_megabytes") for entry in entries)
        return "" if own is None else f"{own}" + "".join(f" ({n})" for n in peer if n is not None)

    return [f"`{name}`", format_stages(row[OURS]), *map(megabytes, ("host", "process", "device"))]


def _startup(entries: dict) -> list[str]:
    blocks = ["### Start-up"] if entries else []
    if entry := entries.pop("startup/import", None):
        times = (f"{format_seconds(entry[name])} after `import {name}`" for name in IMPORTED_BEFORE)
        blocks.append(f"The import takes {', and '.join(times)}.")
    columns = {
        "cold": "first fit ever",
        "later": "first fit of a later process",
        "warm": "warm fit",
        "load": "load and apply to 100 rows, in a later process",
        "reload": "the same, warm",
    }
    lines = [
        [name.removeprefix("startup/"), *(format_seconds(entry[key]) for key in columns)]
        for name, entry in entries.items()
    ]
    return blocks + [table([f"on `{STARTUP_DATA}`", *columns.values()], lines)] * bool(lines)
