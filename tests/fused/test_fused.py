"""Runs the suites of this folder in processes of their own, since they start Simmer."""

import importlib.util
import os
from pathlib import Path

import pytest
import torch
from inner_pytest import run_pytest
from shell import TORCH

FOLDER = Path(__file__).parent
PASSES = ("swiglu", "geglu", "bias_gelu", "rope", "add_rms_norm")
OUR_KERNELS = {
    "cpu": "cross_entropy_loss=fused_cpu",
    "cuda": "cross_entropy_loss=fused,rms_norm=rows,rms_norm_backward=rows,"
    + ",".join(f"{op}=fused,{op}_backward=fused" for op in PASSES),
}
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def suite(request, shell, simmer, subtests):
    def run(*arguments, **settings):
        defaults = {
            "SIMMER_DEVICES": request.param,
            "SIMMER_MODE": "frozen",
            "SIMMER_FORCE": OUR_KERNELS[request.param],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "imports": (*TORCH, *filter(importlib.util.find_spec, ["peft"])),  # and transformers
        }
        launcher = simmer, "run", "--"
        result, skips = run_pytest(shell, launcher, arguments, defaults | settings)
        assert "simmer:" not in result.stderr
        for name, reason in skips.items():
            with subtests.test():
                pytest.skip(f"{name}: {reason}")

    return run


def test_a_suite_reports_its_skips_and_fails_if_it_has_nothing_else(shell, tmp_path):
    path = tmp_path / "some_suite.py"
    path.write_text("import pytest\ndef test_a(): pytest.skip('too dark')\ndef test_b(): pass\n")
    assert run_pytest(shell, [], [path], {"imports": ()})[1] == {"test_a": "too dark"}
    with pytest.raises(AssertionError, match=r"every test was skipped.*too dark"):
        run_pytest(shell, [], [path, "-k", "test_a"], {"imports": ()})


def test_ops_by_our_kernels(suite):
    suite(FOLDER / "ops_suite.py")


def test_ops_by_their_plain_definition(suite):
    chosen = "not compile and not tuner and not implementation"
    suite(FOLDER / "ops_suite.py", "-k", chosen, SIMMER_MODE="off")


def test_fused_models(suite):
    suite(*(FOLDER / f"{name}_suite.py" for name in ("families", "models", "patches", "loading")))


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_families_on_another_transformers(suite, build, age):
    packages = build / "dev" / f"{age}-transformers"
    if not (packages / "transformers").is_dir():
        pytest.skip(f"needs {packages}, which `tools/dev fetch` installs")
    path = os.pathsep.join([str(packages), *filter(None, [os.environ.get("PYTHONPATH")])])
    suite(FOLDER / "families_suite.py", PYTHONPATH=path, imports=())


def test_logits_of_fused_models(suite):
    suite(FOLDER / "logits_suite.py")


def test_models_under_the_setting(suite):
    suite(FOLDER / "setting_suite.py", SIMMER_FUSE="1")


@pytest.mark.parametrize("suite", [pytest.param("cuda", marks=NEEDS_GPU)], indirect=True)
def test_backends(suite):
    if not all(map(importlib.util.find_spec, ("liger_kernel", "fla"))):
        pytest.skip("needs liger-kernel and flash-linear-attention")
    suite(FOLDER / "backends_suite.py")
