"""The core's entry points, which are dispatcher ops so that one build serves every Python."""

from typing import Any

import torch

from simmer._shim import Shim

shim = Shim()
shim.start()

#: False where Simmer stands aside, as it does under another version of torch.
is_present: bool = hasattr(torch.ops._simmer, "call")


def call(name: str, *arguments: Any) -> Any:
    """Call an entry point, without the GIL and unseen by the job's modes and transforms."""
    if not is_present:
        raise RuntimeError("simmer: Simmer is not running in this process")
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        return getattr(torch.ops._simmer, name).default(*arguments)
