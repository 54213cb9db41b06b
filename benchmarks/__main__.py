"""Times the estimators beside their installed peers, and records the results."""

from __future__ import annotations

import argparse
import functools
import sys
import traceback
from datetime import UTC, datetime
from pathlib import Path
from subprocess import CalledProcessError

from sklearn_gpu_manifold.backend import select_device

from . import workloads
from .chart import save_chart
from .contenders import EXACT_HDBSCAN, Contender, own_call, peers
from .measure import profile, time_calls
from .memory import process_megabytes
from .pictures import save_picture
from .quality import exact_hdbscan, score
from .records import (
    OURS,
    RESULTS,
    by_speed,
    format_scores,
    format_seconds,
    format_stages,
    merge,
    write_tables,
)
from .rows import ALL_ROWS, SCALE_ROWS, Row, choose_rows
from .startup import measure_startup

_load = functools.lru_cache(maxsize=1)(workloads.load)
_INERTIA_SLACK = 1.0005


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="such as umap/fashion, kmeans, '*/glosses', startup or scale")
    add("--device", default="cpu", help="cpu, cuda, opencl:cpu, ... (default: cpu)")
    add("--peer", action="append", dest="peers", metavar="NAME", help="only this peer (repeatable)")
    add("--no-peers", action="store_const", const=[], dest="peers", help="time only this package")
    add("--no-stages", action="store_true", help="leave out the call that is split by stage")
    add("--no-scores", action="store_true", help="leave out the quality scores")
    add("--processes", action="store_true", help="also find the peak memory of a new process")
    add("--repeats", type=int, help="timed calls (default: up to 5, or until 5 s have passed)")
    add("--pictures", type=Path, metavar="FOLDER", help="draw the results into this folder")
    add("--results", type=Path, default=RESULTS, metavar="FOLDER", help="write here, not the docs")
    add("--list", action="store_true", help="only list the published rows")
    add("--tables", action="store_true", help="only make the docs' tables and chart")
    return parser


def _run_row(row: Row, device: str, options: argparse.Namespace, failures: list[str]) -> dict:
    X, y = _load(row.data)
    own = Contender(OURS, functools.partial(own_call, device), may_compile=True)
    results, entries = {}, {}
    results[OURS], entries[OURS] = time_calls(own, row, X, options.repeats)
    if not options.no_stages:
        entries[OURS] |= profile(own, row, X, device)
    for peer in [] if row in SCALE_ROWS else peers(row, X, device, options.peers):
        try:
            results[peer.name], entries[peer.name] = time_calls(peer, row, X, options.repeats)
        except Exception:  # the other contenders' results still stand
            traceback.print_exc()
            failures.append(f"{peer.name} on {row.name}")
    for name, entry in [(OURS, entries[OURS]), *by_speed(entries)[:1]] * options.processes:
        try:
            entry["process_megabytes"] = process_megabytes(row, device, name * (name != OURS))
        except CalledProcessError:
            failures.append(f"the process of {name} on {row.name}")
    if not options.no_scores:
        of_tree, checked = exact_hdbscan(X, device) if row.task == "hdbscan" else ({}, None)
        for name, result in results.items():
            exact = results.get(EXACT_HDBSCAN) if name != EXACT_HDBSCAN else None
            entries[name]["scores"] = score(
                row, X, y, result, exact if checked is None else checked
            )
        entries[OURS]["scores"] |= of_tree
    if options.pictures:
        save_picture(options.pictures, row, X, y, results)
    _print_row(row, device, entries)
    return entries


def _print_row(row: Row, device: str, entries: dict) -> None:
    own = entries[OURS]
    for name, entry in entries.items():
        ratio = "" if name == OURS else f"{entry['seconds'] / own['seconds']:.2f}x"
        print(f"  {name:21}{format_seconds(entry['seconds']):>9}{ratio:>9}  {format_scores(entry)}")
    if "stages" in own:
        print(f"  stages: {format_stages(own)}")
    if device == "cpu" and row.cpu_ratio:
        print(f"  goal: {row.cpu_ratio}x the fastest peer")
    elif device.startswith("cuda") and row.gpu_seconds:
        print(f"  goal: {format_seconds(row.gpu_seconds)} on an H100")
    scores = own.get("scores", {})
    for name, floor in row.floors.items():
        if scores.get(name, floor) < floor:
            print(f"  UNDER THE FLOOR: {name} should be at least {floor}")
    for name, entry in entries.items():
        if "inertia" in scores and scores["inertia"] > _INERTIA_SLACK * entry["scores"]["inertia"]:
            print(f"  UNDER THE FLOOR: inertia is over {_INERTIA_SLACK} times that of {name}")


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.list:
        print("\n".join(row.name for row in ALL_ROWS))
        return 0
    if options.tables:
        write_tables(options.results)
        save_chart(options.results)
        return 0
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1.")
    try:
        device = select_device(options.device)
        rows = choose_rows(options.rows, on_gpu=device.name.startswith("cuda"))
    except (ValueError, RuntimeError) as error:
        parser.error(str(error))
    run, failures = datetime.now(UTC).isoformat(timespec="milliseconds"), []
    print(f"{device.name}: {device.description}")
    for row in sorted(rows, key=lambda row: (row.task == "startup", row.data)):  # to load each once
        print(row.name, flush=True)
        try:
            if row.task == "startup":
                entries = {OURS: measure_startup(row.data, device.name)}
                print(f"  seconds: {entries[OURS]}")
            else:
                entries = _run_row(row, device.name, options, failures)
        except Exception:  # such as a data set that is not there
            traceback.print_exc()
            failures.append(row.name)
            continue
        merge(options.results, device, row.name, {n: e | {"run": run} for n, e in entries.items()})
    if options.results == RESULTS:
        write_tables()
    if failures:
        print(f"Failed: {', '.join(failures)}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
