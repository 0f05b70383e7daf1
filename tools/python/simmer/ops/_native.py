"""Calls the ops that the core defines, for C++ too. docs/ops/fused.md describes them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from simmer import _core
from simmer._control import force_passes

Approximation = Literal["none", "tanh"]
Reduction = Literal["mean", "sum", "none"]


def widened(x: Tensor) -> Tensor:
    """In at least fp32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _needs_aten(argument: object) -> bool:
    """The compiler's stand-ins and our own deferred logits take any op."""
    kind = type(argument)
    if kind in (Tensor, nn.Parameter) or not isinstance(argument, Tensor):
        return False
    has_rules = kind.__torch_dispatch__ is not Tensor.__torch_dispatch__  # type: ignore[attr-defined]
    return has_rules and not kind.__module__.startswith(("torch._subclasses.", "simmer."))


@dataclass(frozen=True)
class NativeOp:
    title: str
    #: The op by ATen's, for DTensor and other subclasses that need a rule for each op. Unlike the
    #: core's plain definition it flattens nothing, which a sharded tensor may refuse.
    plain: Callable[..., Any]
    #: The tuner's names for its passes, the forward one first.
    tuned_as: tuple[str, ...]
    #: A call of training size, as an example of _grid.py's.
    typical: str

    def call(self, implementation: str | None, *arguments: Any, tuned: str = "") -> Any:
        """`tuned` is the tuner's name for this call's forward pass, if it is not the usual one."""
        name = self.title
        if any(map(_needs_aten, arguments)):
            if implementation not in (None, "stock"):
                raise RuntimeError(
                    f"simmer::{name}: a tensor subclass gets the plain definition alone"
                )
            return self.plain(*arguments)
        if not _core.is_present:
            raise RuntimeError(f"simmer::{name}: Simmer is not running in this process")
        operator = getattr(torch.ops.simmer, name).default
        if implementation is None:
            return operator(*arguments)
        forward = tuned or self.tuned_as[0]
        passes = [each for each in (forward, f"{forward}_backward") if each in self.tuned_as]
        with force_passes(passes, implementation):
            return operator(*arguments)
