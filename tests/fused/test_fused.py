"""Runs the suites of this folder in processes of their own, since they start Simmer."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch

FOLDER = Path(__file__).parent
PASSES = ("swiglu", "geglu", "bias_gelu", "rope", "add_rms_norm")
OUR_KERNELS = {
    "cpu": "cross_entropy_loss=fused_cpu",
    "cuda": "cross_entropy_loss=fused,rms_norm=rows,rms_norm_backward=rows,"
    + ",".join(f"{op}=fused,{op}_backward=fused" for op in PASSES),
}
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def suite(request, shell, simmer):
    def run(name, *options, **settings):
        defaults = {
            "SIMMER_DEVICES": request.param,
            "SIMMER_MODE": "frozen",
            "SIMMER_FORCE": OUR_KERNELS[request.param],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "OMP_NUM_THREADS": "1",
        }
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", FOLDER / name]
        result = shell.run(simmer, "run", "--", *command, *options, **defaults | settings)
        assert "simmer:" not in result.stderr

    return run


def test_ops_by_our_kernels(suite):
    suite("ops_suite.py")


def test_ops_by_their_plain_definition(suite):
    suite(
        "ops_suite.py", "-k", "not compile and not tuner and not implementation", SIMMER_MODE="off"
    )


def test_fused_models(suite):
    suite("models_suite.py")


def test_linear_attention(suite):
    suite("linear_attention_suite.py")


@pytest.mark.parametrize("suite", [pytest.param("cuda", marks=NEEDS_GPU)], indirect=True)
def test_backends(suite):
    if not all(map(importlib.util.find_spec, ("liger_kernel", "fla"))):
        pytest.skip("needs liger-kernel and flash-linear-attention")
    suite("backends_suite.py")
