"""Zhuo et al. 2024, "Polynomial Composition Activations"."""

import torch
from torch import Tensor

from simmer._backends._packages import fits_liger
from simmer.ops._define import LIGER, op, widened
from simmer.ops.norms._rows import EPS_RULE


@op(
    x="[...,n]",
    weight="[3]",
    bias="[1]|[]",
    rules=EPS_RULE,
    cases=["...=2x3 n=24", "bias=[] eps=0.1"],
    typical="...=16384 n=4096",
)
def poly_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-6) -> Tensor:
    """weight₀ · N(x³) + weight₁ · N(x²) + weight₂ · N(x) + bias, with N(u) = u / √(mean(u²) + eps)"""
    wide, total = widened(x), bias
    for power, factor in zip((wide.pow(3), wide.pow(2), wide), weight.unbind(), strict=True):
        total = total + power * (torch.rsqrt(power.pow(2).mean(-1, keepdim=True) + eps) * factor)
    return total.to(x.dtype)


poly_norm.backend(
    LIGER,
    "ops.poly_norm:LigerPolyNormFunction(X, W, B, eps, in_place)",
    lambda kernel, x, weight, bias, eps: kernel(x, weight, bias.view(()), eps, False),
    supports=fits_liger,
)
