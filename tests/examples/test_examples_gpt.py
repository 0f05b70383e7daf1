"""The C++ and the Python GPT learn from text, and say what is wrong with bad input."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from examples.demo import GPT, parse_result

CPU_VOCABULARY = 1001


@pytest.fixture(params=["python", "c++"])
def gpt(request: pytest.FixtureRequest) -> list[str]:
    if request.param == "python":
        return [sys.executable, str(GPT), "--device", "cpu"]
    if program := shutil.which("gpt_stock"):
        return [program, "--device", "cpu"]
    pytest.skip("needs the built gpt_stock on PATH: use tools/dev")


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # More would spin on a busy machine.
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_it_learns(gpt: list[str], tmp_path: Path) -> None:
    (tmp_path / "text.md").write_text("A watched pot never boils, but it simmers.\n" * 50)
    process = run([*gpt, "--steps", "20", str(tmp_path)])
    assert process.returncode == 0, process.stderr
    assert parse_result(process.stdout).loss < 0.8 * math.log(CPU_VOCABULARY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{folder}", "found 0 words"),
        ("{folder}/missing.txt", "cannot read"),
        ("--steps 0", "--steps takes a positive number"),
    ],
)
def test_bad_input_is_named(gpt: list[str], tmp_path: Path, arguments: str, message: str) -> None:
    process = run([*gpt, *(word.format(folder=tmp_path) for word in arguments.split())])
    assert process.returncode != 0
    assert message in process.stderr
