"""Simmer tunes a PyTorch job while it runs. Importing this package starts it.

The SIMMER_* environment variables are read at that moment.
"""

import atexit

from simmer import _backends, _callbacks, _core, _fuse, _plugins, _ranks, ops
from simmer._control import (
    ImplementationInfo,
    Outcome,
    benchmark,
    force,
    implementations,
    stats,
    validate,
    wait_until_idle,
)
from simmer._custom import CustomOp, implementation, op
from simmer._fuse import FuseReport, fuse
from simmer._plugins import load_plugin

__all__ = [
    "CustomOp",
    "FuseReport",
    "ImplementationInfo",
    "Outcome",
    "benchmark",
    "force",
    "fuse",
    "implementation",
    "implementations",
    "load_plugin",
    "op",
    "ops",
    "stats",
    "validate",
    "wait_until_idle",
]


# The core's own exit handler would run only after Python has finalised.
@atexit.register
def _stop() -> None:
    _callbacks.close()
    _core.shim.stop()


_ranks.follow_process_groups()
_fuse.follow_setting()
_backends.load()
_plugins.load_from_environment()
