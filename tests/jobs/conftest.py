import json
import os
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture(scope="module")
def by_device():
    """Holds what a module's fixture makes once for each device."""
    return {}


@pytest.fixture(scope="session")
def python_path(build):
    """Where `import simmer` finds the package, and tools/dev may have put others."""
    folders = str(build / "lib/simmer/python"), os.environ.get("PYTHONPATH")
    return os.pathsep.join(filter(None, folders))


def runner(shell, device, *launcher, **defaults):
    def run(script, *arguments, status=0, fresh=False, **variables):
        """With `fresh`, in a new process: see Shell.fork."""
        settings = {"SIMMER_DEVICES": device, "SIMMER_BUDGET": "100"} | defaults | variables
        start = shell.run if fresh else shell.fork
        result = start(*launcher, SCRIPTS / script, device, *arguments, status=status, **settings)
        lines = result.stdout.splitlines()
        return (json.loads(lines[-1]) if lines else None), result.stderr

    return run


@pytest.fixture
def job(shell, simmer, device):
    """Runs a script under Simmer, and returns the JSON that it printed last, and its stderr."""
    return runner(shell, device, simmer, "run", "--", sys.executable)


@pytest.fixture
def importing_job(shell, device, python_path):
    """The same for a script that starts Simmer when it chooses to."""
    return runner(shell, device, sys.executable, PYTHONPATH=python_path)


@pytest.fixture
def ranks(shell, simmer, device):
    """The same under torchrun, with that many processes."""

    def launch(count):
        torchrun = (sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}")
        here = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
        loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        # torch's PowerSGD fails on the CPU of a machine that has a GPU.
        gpus = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
        return runner(shell, device, simmer, "run", "--", *torchrun, *here, **loopback, **gpus)

    return launch
