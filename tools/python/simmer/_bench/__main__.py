"""Measures each op in a process of its own, on all cores, and prints the results as they come."""

import concurrent.futures
import contextlib
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import simmer
from simmer import _catalogue, _core
from simmer._backends import _passes
from simmer._bench.measure import subject_named

_QUICK_S = 240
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


def _measured(name: str, file: Path, task: dict[str, Any], deadline: float | None) -> Result:
    own = {key: task[key] for key in ("device", "validate", "quick")}
    words = "-m", "simmer._bench.measure", json.dumps(own | {"name": name, "file": str(file)})
    left_s = None if deadline is None else deadline - time.monotonic()
    error = "it was not measured in time"
    if left_s is None or left_s > 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            command = sys.executable, *words
            status = subprocess.run(
                command, stdout=sys.stderr, timeout=left_s, check=False
            ).returncode
            error = f"its process ended with status {status}" if status else ""
    # What follows the last line's end was cut short.
    rows = [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []
    error = next((row["error"] for row in rows if "error" in row), error)
    outcomes = [row for row in rows if "error" not in row]
    if not outcomes and not error:
        error = "no call reached the tuner on this device"
    return {"op": _title_of(name), "outcomes": outcomes, "error": error}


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
    if result["error"]:
        _say(f"{result['op']}: {result['error']}")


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
    setting, results = _setting(task), []
    deadline = time.monotonic() + _QUICK_S if task["quick"] else None
    # On the CPU, another process's work would show in the times.
    workers = len(os.sched_getaffinity(0)) if task["device"] == "cuda" else 1
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(task["timings"] or os.devnull).open("w", buffering=1) as timings,
    ):
        pool = concurrent.futures.ThreadPoolExecutor(workers)
        try:
            pending = [
                pool.submit(_measured, name, Path(folder, str(number)), task, deadline)
                for number, name in enumerate(names)
            ]
            for done in concurrent.futures.as_completed(pending):
                results.append(result := done.result())
                print(json.dumps(result | setting), file=timings)
                if not task["json"]:
                    _print(result)
        finally:
            pool.shutdown(cancel_futures=True)
    if task["json"]:
        print(json.dumps(setting | {"ops": results}, indent=2))
    return int(any(each["error"] for each in results))


if __name__ == "__main__":
    try:
        sys.exit(_bench(json.loads(sys.argv[1])))
    except (OSError, ValueError) as error:
        sys.exit(f"simmer: {error}")
