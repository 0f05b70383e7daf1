"""The core's entry points, which are dispatcher ops so that one build serves every Python."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from simmer._shim import Shim

shim = Shim()
shim.start()

#: Before an op's name, so that it cannot mean a user's op of that name.
OWN = "simmer::"
#: False where Simmer stands aside, as it does under another version of torch.
is_present: bool = hasattr(torch.ops._simmer, "call")


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Hides what happens inside from torch.jit.trace."""
    tracer: Any = torch._C
    state = tracer._get_tracing_state()
    if state is not None:
        tracer._set_tracing_state(None)
    try:
        yield
    finally:
        if state is not None:
            tracer._set_tracing_state(state)


def call(name: str, *arguments: Any) -> Any:
    """Call an entry point, without the GIL and unseen by the job's modes and transforms."""
    if not is_present:
        raise RuntimeError("simmer: Simmer is not running in this process")
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch(), untraced():
        return getattr(torch.ops._simmer, name).default(*arguments)
