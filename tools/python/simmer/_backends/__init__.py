"""Other packages' kernels for single passes of the core's ops. Each module adds those of one.

A package is imported only when one of its kernels first runs. Kernels for the ops that are defined
in Python are in the files of those ops.
"""

import importlib
import pkgutil

import torch


def load() -> None:
    if torch.version.cuda is None:  # that build lacks some of the ops
        return
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
