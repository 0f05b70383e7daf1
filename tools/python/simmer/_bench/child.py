"""A process that runs measure.py for op after op, since it takes seconds to start."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

Row = dict[str, Any]

LATE = "it was not measured in time"


class Child:
    """A new process follows each error, which may have left the device unusable."""

    def __init__(self, task: dict[str, Any]) -> None:
        self._task = task
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._is_stopped = False

    def _start(self) -> subprocess.Popen[str]:
        read_end, write_end = os.pipe()
        self._answers = os.fdopen(read_end)
        task = json.dumps(self._task | {"answers": write_end})
        try:
            return subprocess.Popen(
                [sys.executable, "-m", "simmer._bench.measure", task],
                stdin=subprocess.PIPE,
                stdout=sys.stderr,
                pass_fds=[write_end],
                text=True,
                bufsize=1,
            )
        finally:
            os.close(write_end)

    def _lines(self) -> Iterator[Row]:
        """One without an end was cut short."""
        return (json.loads(line) for line in self._answers if line.endswith("\n"))

    def ask(self, name: str, checked: list[Row] | None) -> tuple[list[Row], str]:
        """The rows that came, and why no more did, if that was an error."""
        with self._lock:
            if self._is_stopped:
                return [], LATE
            process = self._process = self._process or self._start()
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps({"name": name, "checked": checked}), file=process.stdin)
        rows: list[Row] = []
        for row in self._lines():
            if "error" in row:
                if row["error"]:
                    self.close()
                return rows, row["error"]
            rows.append(row)
        status = process.wait()
        self.close()
        return rows, LATE if self._is_stopped else f"its process ended with status {status}"

    def stop(self) -> None:
        """For good, from any thread."""
        with self._lock:
            self._is_stopped = True
            if self._process is not None:
                self._process.kill()

    def close(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.communicate()
            self._answers.close()
