import sys
from pathlib import Path

import pytest
from shell import PLANTED, Shell


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def tuned(request, simmer, tmp_path_factory):
    """A shell in which product.py has run with SIMMER_LOG=info, and what that run printed."""
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    shell = Shell(tmp_path_factory.mktemp("tuned"))
    job = sys.executable, Path(__file__).parent / "product.py", request.param
    settings = {"SIMMER_DEVICES": request.param, "SIMMER_BUDGET": "100", "SIMMER_LOG": "info"}
    settings["SIMMER_PLUGINS"] = PLANTED
    return shell, shell.fork(simmer, "run", "--", *job, **settings).stderr
