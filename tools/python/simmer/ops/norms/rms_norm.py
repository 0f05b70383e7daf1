"""Zhang and Sennrich 2019, "Root Mean Square Layer Normalization"."""

from typing import cast

import torch
from torch import Tensor

from simmer.ops._native import NativeOp, widened


def plain(x: Tensor, weight: Tensor | None, eps: float, dtype: torch.dtype | None) -> Tensor:
    if dtype is None:
        is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
        dtype = torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype
    wide = widened(x)
    normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    return (normed if weight is None else normed * weight).to(dtype)


NATIVE = NativeOp(
    "rms_norm",
    plain,
    ("add_rms_norm", "add_rms_norm_backward", "rms_norm", "rms_norm_backward"),
    "[16384,4096] [4096]",
)


def _tuned_as(x: Tensor, weight: Tensor | None, dtype: torch.dtype | None) -> str:
    if dtype is None and torch.is_autocast_enabled("cuda"):
        dtype = torch.get_autocast_dtype("cuda")
    is_uniform = dtype in (None, x.dtype) and (weight is None or weight.dtype == x.dtype)
    return "rms_norm" if x.is_cuda and is_uniform else "add_rms_norm"


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    dtype: torch.dtype | None = None,
    *,
    implementation: str | None = None,
) -> Tensor:
    """x / √(mean(x²) + eps) · weight

    Unless `dtype` says otherwise, the result has autocast's dtype where that is on, and else that
    of x.
    """
    tuned = "" if implementation is None else _tuned_as(x, weight, dtype)
    return cast(Tensor, NATIVE.call(implementation, x, weight, eps, dtype, tuned=tuned))
