import os
import shutil
from pathlib import Path

import forks
import pytest
import torch
from shell import Shell

# Or torch.compile would try each of the CPU's instruction sets, in a process that imports torch.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "0")


def pytest_sessionfinish():
    forks.stop_servers()


@pytest.fixture(scope="session")
def simmer() -> Path:
    command = shutil.which("simmer")
    if command is None:
        pytest.fail("`simmer` is not on PATH; run these tests through tools/dev")
    return Path(command).resolve()


@pytest.fixture(scope="session")
def build(simmer: Path) -> Path:
    return simmer.parents[1]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture
def shell(tmp_path: Path) -> Shell:
    return Shell(tmp_path)


@pytest.fixture
def moved(build: Path, tmp_path: Path) -> Path:
    """A copy of the command and the libraries, under a path with a space."""
    prefix = tmp_path / "moved here"
    shutil.copytree(build / "lib", prefix / "lib", ignore=shutil.ignore_patterns("__pycache__"))
    (prefix / "bin").mkdir()
    shutil.copy(build / "bin/simmer", prefix / "bin")
    return prefix
