"""Rewrites the tables of docs/ops/catalogue.md: tools/dev exec python tools/catalogue_table.py

The measurements are the lines that `simmer bench catalogue --timings FILE` writes.
"""

import argparse
import collections
import inspect
import json
import re
from pathlib import Path
from typing import Any

from op_table import rewrite

import simmer
from simmer import _catalogue, _subject

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/ops/catalogue.md"
MEASUREMENTS = ROOT / "bench/results/catalogue.jsonl"
UNMEASURED = "not measured"
DIRECTIONS = {"forward": "forward", "backward": "backward", "both": "both passes"}
LONGEST_REASON = 200

Result = dict[str, Any]


def escaped(words: str) -> str:
    """As it stands, in a cell."""
    return re.sub(r"([\\`*_\[\]<>|])", r"\\\1", re.sub(r"\s+", " ", words))


def table(titles: list[str], rows: list[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(cells)} |" for cells in (titles, *rows)]
    return [lines[0], "|---" * len(titles) + "|", *lines[1:], ""]


def definition(name: str) -> list[str]:
    op = _catalogue.load(name)
    parameters = [
        each.name if each.default is each.empty else f"{each.name}={each.default!r}"
        for each in inspect.signature(op).parameters.values()
        if each.name != "implementation"
    ]
    family = _catalogue.families()[name]
    link = f"[`{name}`](../../tools/python/simmer/ops/{family}/{name}.py)"
    formula = " ".join(inspect.cleandoc(op.__doc__).partition("\n\n")[0].split()).removesuffix(".")
    # Every other part is code.
    parts = [part if n % 2 else escaped(part) for n, part in enumerate(formula.split("`"))]
    return [f"{link}`({', '.join(parameters)})`".replace("'", '"'), "`".join(parts)]


def backends(name: str) -> list[str]:
    tuned = _subject.of_catalogue(name).tuned
    known = [each for op in tuned for each in simmer.implementations(op) if each.device != "cpu"]
    forward = {each.name for each in known if each.forward}
    backward = {each.name for each in known if each.backward}
    return [", ".join(f"`{each}`" for each in sorted(names)) for names in (forward, backward)]


def speed(result: Result | None) -> str:
    cases = collections.defaultdict(list)
    for each in result["outcomes"] if result else []:
        if each["verdict"] == "passed" and each["device_us"] > 0:
            cases[each["direction"], each["op"], each["case"]].append(each)
    parts = {}
    for (direction, *_), outcomes in cases.items():
        stock_us = next(o["device_us"] for o in outcomes if o["implementation"] == "stock")
        best = min(outcomes, key=lambda each: each["device_us"])
        winner = f"`{best['implementation']}` {stock_us / best['device_us']:.1f}×"
        parts[direction] = "the reference" if best["implementation"] == "stock" else winner
    cell = [f"{title}: {parts[key]}" for key, title in DIRECTIONS.items() if key in parts]
    if result and result["error"]:
        cell.append(escaped(result["error"][:LONGEST_REASON]))
    return "; ".join(cell) or UNMEASURED


def rejected(result: Result | None) -> str:
    if not result or not result["outcomes"]:
        return UNMEASURED
    failures = [
        f"`{each['implementation']}`, {DIRECTIONS[each['direction']]}, on {escaped(each['case'])}: "
        + escaped(each["reason"][:LONGEST_REASON])
        for each in result["outcomes"]
        if each["verdict"] == "failed"
    ]
    return "<br>".join(failures) or ("none" if result["validated"] else "not validated")


def provenance(results: dict[str, Result]) -> str:
    if not results:
        return "**Nothing in these tables has been measured on a GPU yet.**"
    settings = {
        f"{escaped(each['device'])}, with "
        + ", ".join(
            f"{package} {escaped(version)}" for package, version in each["versions"].items()
        )
        + (", and with one tile size of each Triton kernel" if each["quick"] else "")
        for each in results.values()
    }
    return f"Measured on {'; and on '.join(sorted(settings))}."


def tables(results: dict[str, Result]) -> str:
    by_family = collections.defaultdict(list)
    for name, family in _catalogue.families().items():
        by_family[family].append(name)
    lines = [provenance(results), ""]
    for family, names in by_family.items():
        lines += [f"### {family.replace('_', ' ').capitalize()}", ""]
        lines += table(["op", "result"], [definition(name) for name in names])
        rows = [
            [f"`{name}`", *backends(name), speed(results.get(name)), rejected(results.get(name))]
            for name in names
        ]
        lines += table(["op", "forward", "backward", "winner and speed-up", "rejected"], rows)
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if they are out of date")
    parser.add_argument("--page", type=Path, default=PAGE)
    parser.add_argument("--measurements", type=Path, default=MEASUREMENTS)
    options = parser.parse_args()
    is_absent = options.measurements == MEASUREMENTS and not MEASUREMENTS.exists()
    lines = [] if is_absent else options.measurements.read_text().splitlines()
    results = {each["op"]: each for each in map(json.loads, lines)}
    rewrite(options.page, tables(results), options.check, "tools/catalogue_table.py")


if __name__ == "__main__":
    main()
