"""Where the torch under test is."""

import importlib.util
from pathlib import Path

TORCH_PACKAGE = Path(importlib.util.find_spec("torch").origin).parent
# Holds include/ and lib/. Under conda that is the prefix, to which the package only links.
TORCH_DIR = (TORCH_PACKAGE / "lib/libtorch_cpu.so").resolve().parents[1]
