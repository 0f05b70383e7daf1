"""Results, printed and saved as they arrive, so that a later failure loses none."""

import json
import os
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from bench.options import Options

Json = dict[str, Any]

COUNTERS = (
    "    {calls} calls in {cases_seen} cases, {cases_from_cache} from the cache, "
    "{cases_tuned} tuned, {trials} trials, {rejected} rejected"
)


class BenchError(Exception):
    """A failure whose message says all that the user needs."""


def write_json(path: Path, content: object) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, default=str) + "\n")
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from error


class Report:
    def __init__(self, options: Options) -> None:
        self.succeeded = True
        self.document: Json = {
            "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "options": asdict(options),
            "environment": {
                name: value for name, value in os.environ.items() if name.startswith("SIMMER_")
            },
            "runs": [],
        }
        self._path = options.output
        write_json(self._path, self.document)

    def set_machine(self, machine: Json) -> None:
        print(", ".join(f"{name} {value}" for name, value in machine.items()), flush=True)
        self.document["machine"] = machine
        write_json(self._path, self.document)

    def add(self, run: Json) -> None:
        """Save a run. One with an "error" makes the whole benchmark fail, once it has finished."""
        if counters := run.get("counters"):
            print(COUNTERS.format_map(counters), flush=True)
        if run.get("error"):
            self.succeeded = False
            print(f"    FAILED: {run['error']}", flush=True)
        self.document["runs"].append(run)
        write_json(self._path, self.document)


class Table:
    """Prints its heading at once and rows one by one. A missing value shows as a dash."""

    def __init__(self, labels: dict[str, int], figures: dict[str, str]) -> None:
        """`labels` maps text columns to their widths, `figures` number columns to their formats."""
        self._labels = labels
        self._figures = figures
        print()
        self._print([*labels], [*figures])

    def row(self, labels: list[str], figures: list[float | None]) -> None:
        cells = zip(figures, self._figures.values(), strict=True)
        self._print(labels, ["-" if value is None else format(value, how) for value, how in cells])

    def _print(self, labels: list[str], figures: list[str]) -> None:
        left = map(str.ljust, labels, self._labels.values())
        right = map(str.rjust, figures, (max(len(title), 8) for title in self._figures))
        print(*left, *right, sep="  ", flush=True)
