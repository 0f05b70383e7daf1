"""Finds the torch to build for, without importing it. CMake runs this file for its folder."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

_QUERY = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"


def _pythons() -> Iterator[tuple[str, Mapping[str, str]]]:
    """Each Python that may be the user's, with the environment to run it in."""
    # pip isolates a build with these variables, and so hides the torch that it installs beside.
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    unisolated = {name: value for name, value in os.environ.items() if name not in hiding}
    if typed := os.environ.get("SIMMER_PYTHON", "").strip(" \t\r\n\"'"):
        chosen = str(Path(os.path.expandvars(typed)).expanduser())
        yield chosen, os.environ
        yield chosen, unisolated
        return
    yield sys.executable, os.environ
    yield sys.executable, unisolated
    # uv and `python -m build` build in a virtual environment of their own.
    if active := os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
        yield f"{active}/bin/python", unisolated


def find_torch() -> Path:
    """Return the folder of the torch package, or exit with advice."""
    for python, environment in _pythons():
        try:
            found = subprocess.check_output(
                (python, "-c", _QUERY), env=environment, stderr=subprocess.DEVNULL, text=True
            )
        except (OSError, subprocess.CalledProcessError):
            continue
        return Path(found.splitlines()[-1])
    sys.exit(
        f"Simmer is built for one torch, but {next(_pythons())[0]} has none. "
        "Install torch first, or set SIMMER_PYTHON to a Python that has it."
    )


if __name__ == "__main__":
    print(find_torch())
