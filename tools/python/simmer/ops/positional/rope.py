"""Su et al. 2021, "RoFormer: Enhanced Transformer with Rotary Position Embedding"."""

from typing import cast

import torch
from torch import Tensor

from simmer.ops._native import NativeOp, widened


def plain(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    wide = widened(x)
    first, second = wide.chunk(2, -1)
    return (wide * cos + torch.cat([-second, first], -1) * sin).to(x.dtype)


NATIVE = NativeOp(
    "rope", plain, ("rope", "rope_backward"), "[8,32,2048,128] bf16[2048,128] bf16[2048,128]"
)


def rope(x: Tensor, cos: Tensor, sin: Tensor, *, implementation: str | None = None) -> Tensor:
    """x · cos + (-second half of x, first half of x) · sin, in the dtype of x

    The halves are those of the last dimension. Cos and sin are broadcast.
    """
    return cast(Tensor, NATIVE.call(implementation, x, cos, sin))
