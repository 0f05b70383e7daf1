"""Zhu et al. 2025, "Transformers without Normalization"."""

import torch
from torch import Tensor

from simmer.ops._define import LIGER, op, widened


@op(
    x="[...,n]",
    alpha="[1]|[]",
    gamma="[n]",
    beta="[n]",
    cases=["...=2x3 n=24", "alpha=[] beta=none"],
    typical="...=16384 n=4096",
)
def dyt(x: Tensor, alpha: Tensor, gamma: Tensor, beta: Tensor | None = None) -> Tensor:
    """gamma · tanh(alpha · x) + beta"""
    scaled = torch.tanh(x * widened(alpha).view(1)) * gamma
    return (scaled if beta is None else scaled + beta).to(x.dtype)


dyt.backend(
    LIGER,
    "ops.dyt:LigerDyTFunction(x, alpha, gamma, beta)",
    lambda kernel, x, alpha, gamma, beta: kernel(x, alpha.view(1), gamma, beta),
)
