"""Other packages' kernels as implementations. Each module of this folder adds those of one.

A module imports its package only inside an implementation, which runs only if `requires` is met.
It does so by name: an import statement would have every job's fingerprint read the whole package
where that lies outside site-packages, and `requires` already adds its version.
"""

import importlib
import pkgutil

import torch


def load() -> None:
    if torch.version.cuda is None:  # that build lacks some of the ops
        return
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
