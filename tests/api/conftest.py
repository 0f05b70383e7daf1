import sys

import pytest


@pytest.fixture
def python(shell, build):
    """Runs Python with the package on its path; with `fresh`, in a new process."""

    def run(*arguments, status=0, fresh=False, **variables):
        settings = {"PYTHONPATH": build / "lib/simmer/python", "OMP_NUM_THREADS": "1"} | variables
        start = shell.run if fresh else shell.fork
        return start(sys.executable, *arguments, status=status, **settings)

    return run
