import json
import sys
from pathlib import Path

import pytest
import torch

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture
def job(shell, simmer, device):
    """Runs a script under Simmer, and returns the JSON that it printed last, and its stderr."""

    def run(script, *arguments, status=0, **variables):
        command = [simmer, "run", "--", sys.executable, SCRIPTS / script, device, *arguments]
        settings = {"SIMMER_DEVICES": device, "SIMMER_BUDGET": "100"} | variables
        result = shell.run(*command, status=status, **settings)
        lines = result.stdout.splitlines()
        return (json.loads(lines[-1]) if lines else None), result.stderr

    return run
