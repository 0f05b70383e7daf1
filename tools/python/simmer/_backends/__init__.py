"""Other packages' kernels as implementations. Each module of this folder adds those of one.

A module imports its package only inside an implementation, which runs only if `requires` is met.
"""

import importlib
import os
import pkgutil

#: Triton's interpreter also takes CPU tensors.
TRITON_DEVICE = None if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"


def load() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
