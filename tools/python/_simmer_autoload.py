"""The `torch.backends` entry point, which every `import torch` calls.

It lives outside the `simmer` package because importing that package starts Simmer.
"""

import importlib
import os
import sys


def warn(message: str) -> None:
    """Print one line, unless SIMMER_LOG asks for none."""
    level = os.environ.get("SIMMER_LOG", "").strip(" \t\r\n\"'").lower()
    if level not in ("quiet", "0", "off", "false", "no"):
        print(f"simmer: {message}", file=sys.stderr)


def autoload() -> None:
    """Start Simmer if this process descends from `simmer run`."""
    if os.environ.get("SIMMER_AUTOLOAD") != "1":
        return
    try:
        importlib.import_module("simmer")
    except ImportError as error:  # it would make `import torch` fail
        warn(f"{error}; the job runs without Simmer")
