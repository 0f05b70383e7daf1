"""The gate opens for every way into a job, and sees all that reaches the GPU."""

import json
import os
import platform
import shutil
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the gate exists only on x86-64"),
    pytest.mark.skipif(not torch.version.cuda, reason="a CPU-only build has no gate"),
]


def may_fuse(shell, *command, **variables):
    shell.run(*command, SIMMER_DEVICES="cuda,cpu", **variables)
    (stats,) = shell.folder.glob("stats-*.json")
    return json.loads(stats.read_text())["may_fuse"]


def with_driver(folder):
    """torch or TBB may be found through the rest of the path."""
    folders = str(folder), os.environ.get("LD_LIBRARY_PATH")
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


@pytest.fixture(params=["mock_driver", "mock_driver_in_use"])
def driver(request, build):
    if torch.cuda.is_available():
        pytest.skip("the stand-in for the driver is for machines without one")
    return with_driver(build / "lib" / request.param), request.param == "mock_driver"


@pytest.mark.parametrize("way", ["link", "run", "import"])
def test_it_opens_unless_cuda_was_in_use(shell, simmer, build, driver, way):
    variables, opens = driver
    command = {
        "link": [build / "bin/product_simmer_last"],
        "run": [simmer, "run", "--", build / "bin/product_plain"],
        "import": [sys.executable, "-c", "import torch, simmer"],
    }[way]
    variables |= {"PYTHONPATH": build / "lib/simmer/python"}
    # With CUDA 12 it stays shut.
    assert may_fuse(shell, *command, **variables) == (opens and torch.version.cuda >= "13")


@pytest.mark.parametrize("setting", [{"CUDA_LAUNCH_BLOCKING": 1}, {"SIMMER_FORCE": "chain=stock"}])
def test_settings_keep_it_shut(shell, build, setting):
    driver = {} if torch.cuda.is_available() else with_driver(build / "lib/mock_driver")
    assert not may_fuse(shell, build / "bin/product_simmer_last", **driver, **setting)


def build_extensions(shell):
    if shutil.which("nvcc") is None:
        return []
    stubs = Path(shutil.which("nvcc")).resolve().parents[1] / "lib64/stubs"
    nvcc = "nvcc", "-shared", "-Xcompiler=-fPIC", "-arch=native", HERE / "extension.cu"
    shell.run(*nvcc, "-o", "static.so")
    shell.run(*nvcc, "-o", "direct.so", "-DDRIVER", f"-L{stubs}", "-lcuda", "-Xlinker=-znow")
    return [shell.folder / "static.so", shell.folder / "direct.so"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cupti_finds_no_work_that_the_gate_missed(shell, build):
    witness = build / "lib/libwitness.so"
    if not witness.exists():
        pytest.skip("this build found no CUPTI")
    job = HERE / "witnessed.py", witness, *build_extensions(shell)
    output = shell.run(sys.executable, *job, NCCL_SOCKET_IFNAME="lo").stdout
    outcomes = json.loads(output.splitlines()[-1])
    print(outcomes)
    control = outcomes.pop("control")
    assert (control["seen"], sum(control["unseen"].values())) == (0, 1)
    assert {name: each["unseen"] for name, each in outcomes.items() if each["unseen"]} == {}
    assert all(each["seen"] > 0 for each in outcomes.values())
