"""What `simmer summary`, `simmer explain` and `simmer report` show, for scripts and notebooks."""

import html
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simmer import _control, _core, _shim


class _Text(str):
    """A string that a notebook or a prompt shows as it is, without quotes and escapes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class Report:
    """The page of `simmer report`, which a notebook displays."""

    html: str

    def _repr_html_(self) -> str:
        # In a frame, the page's styles and scripts stay apart from the notebook's.
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" sandbox="allow-scripts" '
            'title="Simmer\'s report" style="width: 100%; height: 80vh; border: 0"></iframe>'
        )

    def __repr__(self) -> str:
        return "<Simmer's report: a notebook displays it, and simmer.report(path) saves it>"


def summary() -> str:
    """Return what Simmer has done for this process so far.

    One that has only started workers gets the summary of the first rank among its latest.
    """
    if not _core.is_present:
        return _Text("Simmer is not active: it could not start in this process")
    return _Text(_core.call("summary"))


def explain(op: Any = None, case: str = "") -> str:
    """Return how the cached cases were decided: all, or those of one op that contain `case`."""
    name = _control.name_of(op, "explain")
    if not isinstance(case, str):
        raise TypeError(f"explain: case is {type(case).__name__}; expected a part of a case's text")
    if name.startswith("-"):
        raise ValueError(f"explain: there is no op {name!r}")
    return _Text(_command("explain", *filter(None, (name, case and f"--case={case}"))))


def report(path: str | os.PathLike[str] | None = None) -> Report:
    """Draw the cache into one HTML page, and save that if `path` is given."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "report.html")
        _command("report", f"--output={draft}")
        page = draft.read_text(encoding="utf-8")
    if path is not None:
        Path(path).expanduser().write_text(page, encoding="utf-8")
    return Report(page)


def _command(*arguments: str) -> str:
    """Run `simmer` on the caches that this process uses, and return its output."""
    environment = os.environ | (_core.call("cache_variables") if _core.is_present else {})
    result = subprocess.run(
        (_shim._LIBRARY.parents[1] / "bin/simmer", *arguments),
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        raise RuntimeError(result.stderr.strip() or f"simmer ended with status {result.returncode}")
    print(result.stderr, end="", file=sys.stderr)
    return result.stdout.rstrip("\n")
