"""Rewrites the table of docs/ops.md from the registry: tools/dev exec python tools/op_table.py"""

import argparse
import collections
import difflib
import re
import sys
from pathlib import Path

import simmer
from simmer._custom import defined

PAGE = Path(__file__).resolve().parents[1] / "docs/ops.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end of table -->)", re.DOTALL)
DEVICES = {"cuda": "GPU", "cpu": "CPU", "any": "any device"}


def cell(implementations: list[simmer.ImplementationInfo]) -> str:
    names: dict[str, list[str]] = collections.defaultdict(list)
    for each in implementations:
        names[each.device].append(f"`{each.name}`" + ("*" if each.exact else ""))
    parts = [f"{title}: {', '.join(names[key])}" for key, title in DEVICES.items() if key in names]
    return "; ".join(parts).replace("*", "\\*")


def table() -> str:
    by_op = collections.defaultdict(list)
    known = simmer.implementations()
    for each in (each for each in known if each.op not in defined):  # the catalogue has its own
        by_op[each.op.removesuffix("_backward")].append(each)
    rows = collections.defaultdict(list)
    for op, known in sorted(by_op.items()):
        forward = cell([each for each in known if each.forward])
        rows[forward, cell([each for each in known if each.backward])].append(f"`{op}`")
    lines = ["| op | forward | backward |", "|---|---|---|"]
    lines += [f"| {', '.join(ops)} | {' | '.join(cells)} |" for cells, ops in rows.items()]
    return "\n".join(lines) + "\n"


def rewrite(page: Path, tables: str, only_checks: bool, script: str) -> None:
    old = page.read_text()
    new, count = TABLE.subn(lambda _: tables, old)
    if count != 1:
        sys.exit(f"{page} has lost the comments around its table")
    if not only_checks:
        page.write_text(new)
    elif new != old:
        changes = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=0)
        sys.exit("\n".join([*changes, f"Run: tools/dev exec python {script}"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if it is out of date")
    rewrite(PAGE, table(), parser.parse_args().check, "tools/op_table.py")


if __name__ == "__main__":
    main()
