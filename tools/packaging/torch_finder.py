"""Finds the torch to build for, without importing it. CMake runs this file for its folder."""

import os
import runpy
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


def torch_of(python: str, environment: Mapping[str, str]) -> Path | None:
    try:
        found = subprocess.check_output(
            (python, "-c", _QUERY), env=environment, stderr=subprocess.DEVNULL, text=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return Path(found.splitlines()[-1])


def find_torch() -> Path:
    """Return the folder of the torch package, or exit with advice."""
    for python, environment in _pythons():
        if found := torch_of(python, environment):
            return found
    sys.exit(
        f"Simmer is built for one torch, but {next(_pythons())[0]} has none. "
        "Install torch first, or set SIMMER_PYTHON to a Python that has it."
    )


def versions_of(torch: Path) -> tuple[str, str | None]:
    """The minor versions of torch and of its CUDA, as in ("2.11", "13.0")."""
    facts = runpy.run_path(str(torch / "version.py"))
    return ".".join(facts["__version__"].split(".")[:2]), facts["cuda"]


def header_packages(cuda: str | None) -> list[str]:
    """The CUDA headers that torch's own dependencies lack, so that no toolkit is needed."""
    if cuda is None:
        return []
    major = cuda.split(".")[0]
    if major == "12":
        return [f"nvidia-cuda-nvcc-cu12=={cuda}.*", f"nvidia-cuda-cccl-cu12=={cuda}.*"]
    return [f"nvidia-cuda-crt=={cuda}.*", f"nvidia-cuda-cccl=={major}.*"]


if __name__ == "__main__":
    if sys.argv[1:] == ["--headers"]:
        print(*header_packages(versions_of(find_torch())[1]))
    else:
        print(find_torch())
