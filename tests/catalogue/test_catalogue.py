"""Runs each suite of this folder in a process of its own, since they start Simmer."""

import os
from pathlib import Path

import pytest
from shell import TORCH
from suites import run_pytest

FOLDER = Path(__file__).parent
APART = ("interpreted_suite", "validated_suite")
SUITES = sorted(file.stem for file in FOLDER.glob("*_suite.py") if file.stem not in APART)


@pytest.fixture
def run(shell, simmer, subtests):
    def run(suite, device):
        settings = {
            "SIMMER_DEVICES": device,
            "SIMMER_MODE": "frozen",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "imports": TORCH,
        }
        result, skips = run_pytest(shell, (simmer, "run", "--"), [FOLDER / f"{suite}.py"], settings)
        assert "simmer:" not in result.stderr
        for reason in sorted(set(skips.values())):
            with subtests.test():
                pytest.skip(f"{list(skips.values()).count(reason)} of {suite}: {reason}")

    return run


@pytest.mark.parametrize("suite", SUITES)
def test_suite(run, suite, device):
    run(suite, device)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_backends_pass_validation(run, device):
    run("validated_suite", device)
