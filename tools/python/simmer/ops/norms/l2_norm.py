"""As flash-linear-attention's `l2norm`, which has eps under the root."""

import torch
from torch import Tensor

from simmer._backends._packages import fits_fla
from simmer.ops._define import FLA, op, widened
from simmer.ops.norms._rows import EPS_RULE


@op(
    x="[...,n]",
    rules=EPS_RULE,
    cases=["...=2x3 n=24", "eps=0.1"],
    typical="...=16384x16 n=128",
)
def l2_norm(x: Tensor, eps: float = 1e-6) -> Tensor:
    """x / √(sum(x²) + eps)"""
    wide = widened(x)
    return (wide * torch.rsqrt(wide.pow(2).sum(-1, keepdim=True) + eps)).to(x.dtype)


l2_norm.backend(FLA, "modules.norm.l2norm:l2norm(x, eps)", supports=fits_fla, saves_result=True)
