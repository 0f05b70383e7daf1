"""The rotary position embedding inside an attention module."""

from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch import nn

from simmer import ops
from simmer._fuse.check import WIDTH, compare, random_rows
from simmer._fuse.swap import Forward, Swap, Unsuitable, are_plain, original_class

FUNCTION = "apply_rotary_pos_emb"


def _fused_rotation(original: Forward) -> Forward:
    def rotate(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 4 or kwargs or not are_plain(*args):
            return original(*args, **kwargs)
        q, k, cos, sin = args
        if q.dim() != 4 or cos.dim() != 3 or cos.shape[-1] != q.shape[-1]:
            return original(*args)
        cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
        return ops.rope(q, cos, sin), ops.rope(k, cos, sin)

    return rotate


@dataclass(frozen=True)
class Rotary(Swap):
    """The module's own code runs, and finds one global function replaced.

    Patching that function where it is defined would change every other model of the process too.
    """

    @property
    def op(self) -> str:
        return "rope"

    def forward(self, original: Forward) -> Forward:
        scope = original.__globals__ | {FUNCTION: _fused_rotation(original.__globals__[FUNCTION])}
        # torch.compile would look the globals up by this name, and it caches by the code object.
        del scope["__name__"]
        code = original.__code__.replace()
        forward = FunctionType(code, scope, None, original.__defaults__, original.__closure__)
        forward.__kwdefaults__ = original.__kwdefaults__
        return forward

    def check(self, module: nn.Module) -> None:
        original = original_class(module).forward
        if FUNCTION not in original.__code__.co_names or FUNCTION not in original.__globals__:
            raise Unsuitable(f"does not call {FUNCTION}")
        settings = getattr(getattr(module, "config", None), "rope_parameters", None) or {}
        if settings.get("partial_rotary_factor", 1) != 1:
            raise Unsuitable("rotates only a part of each head")
        theirs = original.__globals__[FUNCTION]
        ours = _fused_rotation(theirs)
        cos, sin = torch.randn(2, 2, 5, WIDTH, dtype=torch.float64)
        compare(
            lambda q, k: theirs(q, k, cos, sin),
            lambda q, k: ours(q, k, cos, sin),
            random_rows(2, 4, 5, WIDTH),
            random_rows(2, 2, 5, WIDTH),
        )
