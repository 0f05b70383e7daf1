"""Runs commands the way a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import forks

TIMEOUT_S = 300
# The settings of Simmer, of the loaders, and of a launcher that may have started the tests.
HIDDEN = ("SIMMER_", "LD_PRELOAD", "PYTHONPATH", "RANK", "LOCAL_RANK", "WORLD_SIZE")
HIDDEN += ("SLURM_", "OMPI_COMM_", "MV2_COMM_", "PMI_")

# Optimizers and checkpoints import the second.
TORCH = ("torch", "torch._dynamo")

# For SIMMER_PLUGINS. The job then finds its op by `from planted import planted`.
PLANTED = Path(__file__).with_name("planted.py")

# Both this and programs/product.cpp make one matrix product and print its sum.
PYTHON_PRODUCT = "print(int(torch.mm(torch.ones(8, 16), torch.ones(16, 4)).sum()))"
PRODUCT_OUTPUT = "512\n"


class Shell:
    """An environment with an empty cache, one thread, and none of the caller's settings."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cache = folder / "cache"
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(HIDDEN)
        } | {
            "SIMMER_CACHE_DIR": str(self.cache),
            "SIMMER_DEVICES": "cpu",
            # Whether a job comes to a sample, and what that finds, depends on the host's speed.
            "SIMMER_MEASURE": "0",
            "SIMMER_STATS": str(folder / "stats-%p.json"),
            # A CPU's records are for one number of threads, which the host must not choose.
            "OMP_NUM_THREADS": "1",
            "MKL_NUM_THREADS": "1",
        }

    def run(
        self, *command: str | Path, status: int = 0, **variables: str | Path
    ) -> subprocess.CompletedProcess[str]:
        """Run a command to its end, and check its exit status."""
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
            check=False,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def fork(
        self, *command: str | Path, status: int = 0, imports=TORCH, **variables: str | Path
    ) -> subprocess.CompletedProcess[str]:
        """The same for `[simmer run --] python ARGUMENT...`, spared the time of these imports.

        Forks have the same addresses and hashes, and Simmer starts in them after the imports. A
        test that either could matter to needs run().
        """
        python = command.index(sys.executable)
        listing = self.run(*command[:python], "env", "-0", **variables).stdout
        environment = dict(entry.split("=", 1) for entry in listing.split("\0")[:-1])
        result = forks.run(command[python + 1 :], imports, self.folder, environment, TIMEOUT_S)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def intercepted_calls(self) -> list[int]:
        """The count of calls of each process in which Simmer ran, in rising order."""
        files = self.folder.glob("stats-*.json")
        return sorted(json.loads(file.read_text())["calls"] for file in files)
