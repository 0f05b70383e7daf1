"""Measures ops in child processes, on all cores, and prints the results as they come."""

import collections
import concurrent.futures
import importlib.metadata
import json
import math
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import simmer
from simmer import _catalogue, _core
from simmer._backends import _passes
from simmer._bench.child import LATE, Child, Row
from simmer._bench.measure import subject_named

_QUICK_S = 240
# Of that time. The rest is for timing.
_SHARE_OF_VALIDATION = 0.7
# Their kernels take longest to compile.
_FIRST_FAMILIES = ("linear_attention", "attention")
_DIRECTIONS = {"forward": "forward", "backward": "backward", "both": "forward and backward"}

Result = dict[str, Any]


def _names_in(subject: str) -> list[str]:
    families = _catalogue.families()
    family = subject.removeprefix(_catalogue.PREFIX)
    names = [name for name in families if family in ("catalogue", families[name])]
    names.sort(key=lambda name: families[name] not in _FIRST_FAMILIES)
    return [_catalogue.PREFIX + name for name in names] or [subject]


def _title_of(name: str) -> str:
    title = name.removeprefix(_catalogue.PREFIX)
    return title if title in _catalogue.families() else name


def _say(line: str) -> None:
    """A line may hold a plug-in's or a cache's text."""
    print("".join(each if each.isprintable() else repr(each)[1:-1] for each in line), flush=True)


def _list(name: str) -> None:
    op = name.partition(" ")[0]
    known = [each for tuned in subject_named(op).tuned for each in simmer.implementations(tuned)]
    _say(_title_of(name))
    _say(" ".join(["#   by stock", *sorted({each.name for each in known if not each.unavailable})]))
    for reason in sorted(
        {f"{each.name}: {each.unavailable}" for each in known if each.unavailable}
    ):
        _say(f"#   not by {reason}")


def _result(name: str, rows: list[Row], error: str) -> Result:
    """A row replaces an earlier one of its candidate, unless that has not passed."""
    kept: dict[tuple[Any, ...], Row] = {}
    for row in rows:
        key = row["examination"], row["case"], row["implementation"], row["configuration"]
        if kept.setdefault(key, row)["verdict"] == "passed":
            kept[key] = row
    outcomes = [{k: v for k, v in row.items() if k != "examination"} for row in kept.values()]
    return {"op": _title_of(name), "outcomes": outcomes, "error": error}


def _work(
    child: Child, waiting: collections.deque[str], until: float, report: Callable[[Result], None]
) -> None:
    """All validating comes first, since a child that times keeps the others off the device."""
    checked = {}
    try:
        while time.monotonic() < until:
            try:
                name = waiting.popleft()
            except IndexError:
                break
            rows, error = child.ask(name, None)
            if error:
                report(_result(name, rows, error))
            else:
                checked[name] = rows
        for name, rows in checked.items():
            timed, error = child.ask(name, rows)
            report(_result(name, [*rows, *timed], error))
    finally:
        child.close()


def _measure(names: list[str], task: dict[str, Any], report: Callable[[Result], None]) -> None:
    limit_s = _QUICK_S if task["quick"] else None
    until = time.monotonic() + _SHARE_OF_VALIDATION * (limit_s or math.inf)
    # On the CPU, another process's work would show in the times.
    count = min(len(os.sched_getaffinity(0)), len(names)) if task["device"] == "cuda" else 1
    waiting = collections.deque(dict.fromkeys(names))
    with (
        tempfile.TemporaryDirectory() as folder,
        concurrent.futures.ThreadPoolExecutor(count) as pool,
    ):
        own = {key: task[key] for key in ("device", "validate", "quick")} | {"folder": folder}
        children = [Child(own) for _ in range(count)]
        try:
            work = [pool.submit(_work, each, waiting, until, report) for each in children]
            concurrent.futures.wait(work, limit_s, concurrent.futures.FIRST_EXCEPTION)
        finally:
            for each in children:
                each.stop()
    for done in work:
        done.result()
    for name in waiting:
        report(_result(name, [], LATE))


def _print(result: Result) -> None:
    cases: dict[tuple[str, str, str], list[Result]] = {}
    for each in result["outcomes"]:
        cases.setdefault((each["op"], each["case"], each["direction"]), []).append(each)
    for (op, case, direction), outcomes in cases.items():
        _say(f"{op} {case}" + (f"  # {_DIRECTIONS[direction]}" if direction else ""))
        stock_us = next((o["device_us"] for o in outcomes if o["implementation"] == "stock"), 0)
        for each in sorted(outcomes, key=lambda each: each["device_us"] or float("inf")):
            us = each["device_us"]
            text = f"{each['verdict']}: {each['reason']}"
            if each["verdict"] == "passed" and us > 0:
                text = f"{us:10.1f} us  {stock_us / us:6.2f}x  host {each['host_us']:.0f} us"
            _say(f"  {each['implementation']:<16}{text}")
    if result["error"] or not cases:
        _say(f"{result['op']}: {result['error'] or 'this call is left to stock'}")


def _setting(task: dict[str, Any]) -> Result:
    ops = map(_catalogue.load, _catalogue.families())
    backends = [*_passes.added, *(each for op in ops for each in getattr(op, "backends", ()))]
    packages = {each.kernel.package for each in backends}
    installed = sorted((each.distribution, each.installed[0]) for each in packages)
    return {
        "device": torch.cuda.get_device_name() if task["device"] == "cuda" else "CPU",
        "versions": {
            "torch": importlib.metadata.version("torch"),
            **{k: v for k, v in installed if v},
        },
        "quick": task["quick"],
        "validated": task["validate"],
    }


def _bench(task: dict[str, Any]) -> int:
    if not _core.is_present:
        raise ValueError("Simmer does not run in this Python; set SIMMER_PYTHON")
    names = [name for subject in task["subjects"] for name in _names_in(subject)]
    if task["list"]:
        for name in names:
            _list(name)
        return 0
    if task["device"] == "cuda" and not torch.cuda.is_available():
        raise ValueError("there is no GPU; --device cpu selects the CPU's implementations")
    setting, results, printing = _setting(task), [], threading.Lock()
    with Path(task["timings"] or os.devnull).open("w", buffering=1) as timings:

        def report(result: Result) -> None:
            with printing:
                results.append(result)
                print(json.dumps(result | setting), file=timings)
                if not task["json"]:
                    _print(result)

        _measure(names, task, report)
    if task["json"]:
        print(json.dumps(setting | {"ops": results}, indent=2))
    return int(any(each["error"] for each in results))


if __name__ == "__main__":
    try:
        sys.exit(_bench(json.loads(sys.argv[1])))
    except (OSError, ValueError) as error:
        sys.exit(f"simmer: {error}")
