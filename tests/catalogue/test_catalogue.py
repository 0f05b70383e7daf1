"""Runs each suite of this folder in a process of its own, since they start Simmer."""

import importlib.util
import os
from pathlib import Path

import pytest
from inner_pytest import run_pytest
from shell import TORCH

FOLDER = Path(__file__).parent
OPS = FOLDER.parents[1] / "tools/python/simmer/ops"
FAMILIES = sorted(file.parent.name for file in OPS.glob("*/__init__.py"))
APART = ("every_op_suite", "interpreted_suite", "validated_suite")
SUITES = sorted(file.stem for file in FOLDER.glob("*_suite.py") if file.stem not in APART)


@pytest.fixture
def run(shell, simmer, subtests):
    def run(suite, device, **more):
        settings = {
            "SIMMER_DEVICES": device,
            "SIMMER_MODE": "frozen",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "imports": TORCH,
        } | more
        result, skips = run_pytest(shell, (simmer, "run", "--"), [FOLDER / f"{suite}.py"], settings)
        assert "simmer:" not in result.stderr
        for reason in sorted(set(skips.values())):
            with subtests.test():
                pytest.skip(f"{list(skips.values()).count(reason)} of {suite}: {reason}")

    return run


@pytest.mark.parametrize("suite", SUITES)
def test_suite(run, suite, device):
    run(suite, device)


# One family at a time, so that no process comes near the shell's time limit.
@pytest.mark.parametrize("family", FAMILIES)
def test_every_op(run, family, device):
    run("every_op_suite", device, CATALOGUE_FAMILY=family)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_backends_pass_validation(run, family, device):
    if not any(map(importlib.util.find_spec, ("fla", "liger_kernel"))):
        pytest.skip("needs liger-kernel or flash-linear-attention")
    run("validated_suite", device, CATALOGUE_FAMILY=family)
