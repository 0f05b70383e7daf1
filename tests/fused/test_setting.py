"""Whole jobs under SIMMER_FUSE."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch
from shell import PYTHON_PRODUCT, TORCH

FOLDER = Path(__file__).parent
STEP = "from tiny_models import *; print(len(fused_ops_of(make())))"

needs_transformers = pytest.mark.skipif(
    not importlib.util.find_spec("peft"), reason="needs transformers and peft"
)


@pytest.fixture
def job(shell, simmer):
    def run(*arguments, flags=("--fuse",), imports=(*TORCH, "peft"), **settings):
        path = os.environ.get("PYTHONPATH", "")
        settings = {"SIMMER_MODE": "frozen", "PYTHONPATH": path} | settings
        command = simmer, "run", *flags, "--", sys.executable, *arguments
        return shell.fork(*command, imports=imports, **settings)

    return run


def one_step(job, **settings):
    return job("-c", f"import sys; sys.path.append({str(FOLDER)!r}); {STEP}", **settings)


@needs_transformers
def test_the_log_has_the_report_of_the_first_step(job):
    result = one_step(job, SIMMER_LOG="info")
    assert result.stdout == "5\n"
    assert "simmer: SIMMER_FUSE in LlamaForCausalLM:\nsimmer: fused:\n" in result.stderr
    assert "1 × lm_head: linear_cross_entropy\n" in result.stderr
    assert "did nothing" not in result.stderr


@needs_transformers
@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ({"flags": ()}, ""),
        ({"SIMMER_MODE": "off"}, ""),
        ({"SIMMER_NUMERICS": "exact"}, "simmer: SIMMER_FUSE does nothing under SIMMER_NUMERICS"),
    ],
)
def test_settings_that_leave_models_alone(job, setting, warning):
    result = one_step(job, **setting)
    assert result.stdout == "0\n"
    assert warning in result.stderr if warning else "simmer:" not in result.stderr


def test_a_job_without_transformers_imports_nothing_for_it(job):
    heavy = "{'transformers', 'torch._dynamo', 'simmer._fuse.fuser'} & set(sys.modules)"
    model = "torch.nn.Sequential(torch.nn.Linear(2, 2))(torch.ones(2)).sum().backward()"
    code = f"import sys, torch; {model}; {PYTHON_PRODUCT}; assert not {heavy}"
    result = job("-c", code, imports=("torch",), SIMMER_LOG="info")
    assert "SIMMER_FUSE did nothing: the job trained no model of transformers" in result.stderr


@needs_transformers
@pytest.mark.skipif(torch.cuda.is_available(), reason="its ranks are forks that train on the CPU")
def test_ranks_under_ddp_and_fsdp2(job, tmp_path):
    job(FOLDER / "ranks_job.py", tmp_path / "store", GLOO_SOCKET_IFNAME="lo")
