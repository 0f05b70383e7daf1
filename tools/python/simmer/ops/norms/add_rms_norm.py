"""An RMS norm, with the residual connection before it."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._native import NativeOp
from simmer.ops.norms import rms_norm


def plain(x: Tensor, residual: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm.plain(total, *rest), total


NATIVE = NativeOp(
    "add_rms_norm",
    plain,
    ("add_rms_norm", "add_rms_norm_backward"),
    "[16384,4096] [16384,4096] [4096]",
)


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    dtype: torch.dtype | None = None,
    *,
    implementation: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The rms_norm of x + residual, and that sum"""
    normed, total = NATIVE.call(implementation, x, residual, weight, eps, dtype)
    return normed, total
