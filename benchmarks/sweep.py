"""Times every public method beside its fastest installed peer, on inputs that were not tuned to."""

from __future__ import annotations

import argparse
import importlib
import json
import statistics
import time
import warnings
from fnmatch import fnmatch
from pathlib import Path

import sklearn_gpu_manifold as ours
from sklearn_gpu_manifold import scores
from sklearn_gpu_manifold.backend import select_device

from .records import PAGE, RESULTS, format_seconds, replace_tables, table
from .sweep_calls import Peer, cpu_peers, estimator_call, gpu_peers, score_call
from .sweep_cases import CASES, GPU_CASES, Case, load

SWEEP_RESULTS, SWEEP_PAGE = RESULTS / "sweep", PAGE.with_name("sweep.md")
LONG_CALL, SLACK = 0.1, 0.002  # seconds: a peer's shorter call need only be matched so nearly

_MOST_CALLS, _ENOUGH_SECONDS = 30, 0.5
_CLASSES = {"kmeans": "KMeans", "neighbors": "KNeighborsTransformer"}


def _best_seconds(call, clock) -> float:
    """The first call may compile, so there are always two."""
    seconds = []
    while len(seconds) < 2 or (len(seconds) < _MOST_CALLS and sum(seconds[1:]) < _ENOUGH_SECONDS):
        started = clock()
        call()
        seconds.append(clock() - started)
    return float(f"{min(seconds):.4g}")


def _own_call(case: Case, X, new, device: str):
    if case.task == "scores":
        return score_call(device=device)(scores, case, X, new)
    options = {"random_state": 0} if case.task == "kmeans" else {}
    name = _CLASSES.get(case.task, case.task.upper())
    return estimator_call(name, device=device, **options)(ours, case, X, new)


def measure(case: Case, device: str, peers: list[Peer], clock=time.perf_counter) -> dict:
    """This package's seconds, and the fastest peer's with its name."""
    X, new = load(case)
    entry, timed = {"seconds": _best_seconds(_own_call(case, X, new, device), clock)}, []
    for name, module, prepare in peers:
        try:
            call = prepare(importlib.import_module(module), case, X, new)
            timed.append((_best_seconds(call, clock), name))
        except Exception as error:  # it is not installed, or fails on this input
            print(f"  {name}: left out ({error!r:.100})")
    return entry | dict(zip(("peer_seconds", "peer"), min(timed, default=()), strict=False))


def _holds(entry: dict) -> bool:
    return entry["seconds"] <= entry["peer_seconds"] + SLACK * (entry["peer_seconds"] <= LONG_CALL)


def _cells(name: str, entry: dict) -> list[str]:
    cells = [f"`{name}`", format_seconds(entry["seconds"])]
    if "peer" not in entry:
        return [*cells, "", "", ""]
    ratio = f"{entry['peer_seconds'] / entry['seconds']:.2f}x" + " (lost)" * (not _holds(entry))
    return [*cells, entry["peer"], format_seconds(entry["peer_seconds"]), ratio]


def summary(entries: dict) -> str:
    """How the calls that have a peer stand against the goals."""
    compared = [entry for entry in entries.values() if "peer" in entry]
    long = [e["peer_seconds"] / e["seconds"] for e in compared if e["peer_seconds"] > LONG_CALL]
    text = f"Calls with a peer: {len(compared)}. Lost: {sum(not _holds(e) for e in compared)}."
    if long:
        text += (
            f" The {len(long)} that take the peer over {LONG_CALL} s have a geometric mean speed-up"
            f" of {statistics.geometric_mean(long):.1f}x, and a least of {min(long):.2f}x."
        )
    return text


def write_page(folder: Path = SWEEP_RESULTS, page: Path = SWEEP_PAGE) -> None:
    """Make the page's tables from the results."""
    blocks, names = [], [case.name for case in CASES + GPU_CASES]
    for record in (json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))):
        entries = {name: record["calls"][name] for name in names if name in record["calls"]}
        header = ["call", "time", "fastest peer", "its time", "speed-up"]
        blocks += [f'## `device="{record["device"]}"`: {record["hardware"]}', summary(entries)]
        blocks.append(table(header, [_cells(*item) for item in entries.items()]))
    replace_tables(page, blocks)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("calls", nargs="*", default=["*"], help="such as kmeans, umap.fit or '*cosine'")
    add("--device", default="cpu", help="cpu, auto, cuda, ... (default: cpu)")
    add("--no-peers", action="store_true", help="time only this package, and keep the peers' times")
    add("--processor-time", action="store_true", help="steadier on a busy machine, with one thread")
    add("--results", type=Path, default=SWEEP_RESULTS, help="write here, and not the docs")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore")
    device = select_device(options.device, size=2**62)
    hardware, is_cuda = device.description, device.name.startswith("cuda")
    find_peers = gpu_peers if is_cuda else cpu_peers

    def clock() -> float:
        device.synchronize()  # a result that stays on the device may not be ready
        return time.process_time() if options.processor_time else time.perf_counter()

    options.results.mkdir(parents=True, exist_ok=True)
    path = options.results / f"{options.device.replace(':', '-')}.json"
    record = json.loads(path.read_text()) if path.exists() else {}
    if record.get("hardware") != hardware:
        record = {"device": options.device, "hardware": hardware, "calls": {}}
    for case in CASES + GPU_CASES * is_cuda:
        if any(fnmatch(case.name, f"{pattern}*") for pattern in options.calls):
            entry = record["calls"].setdefault(case.name, {})
            entry |= measure(
                case, options.device, [] if options.no_peers else find_peers(case), clock
            )
            print("{:72}{:>9}  {:21}{:>9}  {}".format(*_cells(case.name, entry)), flush=True)
            path.write_text(json.dumps(record, indent=1) + "\n")
    print(summary(record["calls"]))
    if options.results == SWEEP_RESULTS:
        write_page()


if __name__ == "__main__":
    main()
