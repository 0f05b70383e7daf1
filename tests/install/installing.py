"""What the tests of the ways to install share."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]


def run_build(*command, **variables):
    """Runs a command that may compile all of Simmer, and returns its output."""
    hidden = ("SIMMER_", "PYTHONPATH", "GIT_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    result = subprocess.run(
        command, env=environment | variables, capture_output=True, text=True, timeout=3600
    )
    assert result.returncode == 0, result.stdout[-9000:] + result.stderr[-9000:]
    return result.stdout


def make_repository(folder):
    """Commits the checkout's files as they are now, and returns the commit."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("needs a git checkout")
    listed = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in run_build("git", "-C", CHECKOUT, *listed).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run_build(*git, "init", "--initial-branch=main")
    run_build(*git, "add", ".")
    run_build(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Copy the checkout")
    return run_build(*git, "rev-parse", "HEAD").strip()


def assert_tunes_a_job(shell, *launcher):
    """`launcher` takes the path of a Python script."""
    job = shutil.copy(HERE / "job.py", shell.folder)
    result = shell.run(*launcher, job, SIMMER_BUDGET="100")
    assert result.stderr == ""
    counters = json.loads(result.stdout)
    assert counters["cases_tuned"] > 0
    assert counters["served/measured"] > 0


def other_python():
    python = os.environ.get("SIMMER_TEST_OTHER_PYTHON")
    if not python:
        pytest.skip("needs a second torch; `tools/dev test-with` provides it")
    return python
