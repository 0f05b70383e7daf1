"""Simmer tunes a PyTorch job while it runs. Importing this package starts it.

The SIMMER_* environment variables are read at that moment.
"""

import atexit
import json
from typing import Any

import torch  # noqa: F401  (the shim starts only once torch is in the process)

from simmer._shim import Shim

__all__ = ["stats"]

_shim = Shim()
_shim.start()
# The core's own exit handler would run only after Python has finalised.
atexit.register(_shim.stop)


def stats() -> dict[str, Any]:
    """Return this process's counters, or an empty dict if Simmer could not start."""
    counters: dict[str, Any] = json.loads(_shim.stats_json())
    return counters
