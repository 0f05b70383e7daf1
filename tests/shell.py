"""Runs commands the way a user would."""

import json
import os
import subprocess
from pathlib import Path

TIMEOUT_S = 300

# Both this and programs/product.cpp make one matrix product and print its sum.
PYTHON_PRODUCT = "print(int(torch.mm(torch.ones(8, 16), torch.ones(16, 4)).sum()))"
PRODUCT_OUTPUT = "512\n"


class Shell:
    """An environment with an empty cache, and none of the caller's Simmer or loader settings."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cache = folder / "cache"
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("SIMMER_") and name not in ("LD_PRELOAD", "PYTHONPATH")
        } | {
            "SIMMER_CACHE_DIR": str(self.cache),
            "SIMMER_DEVICES": "cpu",
            "SIMMER_STATS": str(folder / "stats-%p.json"),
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

    def intercepted_calls(self) -> list[int]:
        """The count of calls of each process in which Simmer ran, in rising order."""
        files = self.folder.glob("stats-*.json")
        return sorted(json.loads(file.read_text())["calls"] for file in files)
