"""The `torch.backends` entry point, which every `import torch` calls.

It lives outside the `simmer` package because importing that package starts Simmer.
"""

import importlib
import os
import sys


def autoload() -> None:
    """Start Simmer if this process descends from `simmer run`."""
    if os.environ.get("SIMMER_AUTOLOAD") != "1":
        return
    try:
        importlib.import_module("simmer")
    except ImportError as error:  # it would make `import torch` fail
        if os.environ.get("SIMMER_LOG") != "quiet":
            print(f"simmer: {error}; the job runs without Simmer", file=sys.stderr)
