"""Simmer tunes a PyTorch job while it runs. Importing this package starts it.

The SIMMER_* environment variables are read at that moment.
"""

from simmer import _backends, _catalogue, _exit, _fuse, _plugins, _ranks, ops
from simmer._backends._packages import allow
from simmer._control import (
    ImplementationInfo,
    Outcome,
    benchmark,
    disabled,
    force,
    implementations,
    stats,
    validate,
    wait_until_idle,
)
from simmer._custom import CustomOp, implementation, op
from simmer._fuse import FuseReport, fuse
from simmer._plugins import load_plugin
from simmer._reports import Report, explain, report, summary
from simmer._version import __version__

__all__ = [
    "CustomOp",
    "FuseReport",
    "ImplementationInfo",
    "Outcome",
    "Report",
    "__version__",
    "allow",
    "benchmark",
    "disabled",
    "explain",
    "force",
    "fuse",
    "implementation",
    "implementations",
    "load_plugin",
    "op",
    "ops",
    "report",
    "stats",
    "summary",
    "validate",
    "wait_until_idle",
]

_exit.stop_at_exit()
_ranks.follow()
_fuse.follow_setting()
_backends.load()
_plugins.load_from_environment()
_catalogue.load_forced()
