"""SIMMER_FUSE: fuses each model of transformers at its first call with gradients.

While a model is being built, loaders have patched torch, and the job may yet fork, which a check's
backward pass would rule out on a machine with a GPU. So the model is only marked then. Its class
gets its wrapper at once, though, before accelerate or a trainer takes hold of the forward method.
"""

import threading
from typing import Any

import torch
from torch import nn

from _simmer_autoload import warn
from simmer import _core
from simmer._fuse.deferred import graph_may_break, outside_graphs
from simmer._fuse.fuser import fuse_modules
from simmer._fuse.fusion import (
    AS_NONE,
    ATTRIBUTE,
    fusion_of,
    is_exporting,
    is_transformers_own,
    original_forward,
    owner_of,
    wrap_forward,
)
from simmer._fuse.report import FuseReport
from simmer._fuse.swap import Forward

told: set[str] = set()
_lock = threading.Lock()


def _tell(message: str, *, is_warning: bool) -> None:
    if message not in told:
        told.add(message)
        if is_warning:
            warn(message)
        else:
            _core.call("log_info", message)


@outside_graphs
def _tell_report(model: nn.Module, report: FuseReport) -> None:
    name = type(model).__name__
    if not report.fused:
        _tell(f"SIMMER_FUSE changed nothing in {name}; SIMMER_LOG=info says why", is_warning=True)
    _tell(f"SIMMER_FUSE in {name}:\n{report}", is_warning=False)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _tell_obstacle(obstacle: str) -> bool:
    _tell(f"SIMMER_FUSE does nothing under {obstacle}; call simmer.fuse first", is_warning=True)
    return True


class _Pending:
    """Has the place of a model's Fusion until the model is fused."""

    def __init__(self, original: Forward) -> None:
        self.original = original

    def __reduce__(self) -> tuple[Any, ...]:
        return AS_NONE

    def __deepcopy__(self, _memo: dict[int, Any]) -> "_Pending":
        return self

    def select(self, model: nn.Module, kwargs: dict[str, Any]) -> Forward:
        if not torch.is_grad_enabled() or is_exporting():
            return self.original
        if torch.compiler.is_compiling() and not graph_may_break():
            _tell_obstacle("torch.compile(fullgraph=True)")
            return self.original
        return self._fuse(model)

    @outside_graphs
    def _fuse(self, model: nn.Module) -> Forward:
        if torch._C._current_graph_task_id() != -1:  # a recomputation repeats its first run
            return self.original
        if getattr(model, "_is_replica", False):  # which lasts for one call
            _tell_obstacle("DataParallel")
            return self.original
        original = self.original
        with _lock:
            if vars(model).get(ATTRIBUTE) is not self:
                return original
            vars(model)[ATTRIBUTE] = None
            try:
                report = fuse_modules(model, is_automatic=True)
            except Exception as error:
                warn(f"SIMMER_FUSE gave up on {type(model).__name__}: {error}")
                return original

        def first_call(model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            fusion = fusion_of(model)
            forward = original if fusion is None else fusion.select(model, kwargs)
            output = forward(model, *args, **kwargs)
            _tell_report(model, report)
            return output

        return first_call


def fuse_at_first_step(model: nn.Module) -> None:
    """Other code is not run on stand-ins unasked. The models inside it mark themselves."""
    if ATTRIBUTE not in vars(model) and is_transformers_own(owner := owner_of(model)):
        wrap_forward(owner)
        vars(model)[ATTRIBUTE] = _Pending(original_forward(owner))
