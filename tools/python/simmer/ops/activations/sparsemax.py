"""Martins and Astudillo 2016, "From Softmax to Sparsemax"."""

import torch
from torch import Tensor

from simmer._backends._packages import fits_liger
from simmer.ops._define import LIGER, op, widened


@op(
    x="[...]",
    rules={"dim to be one of those of x": lambda x, dim: -x.dim() <= dim < x.dim()},
    cases=["...=2x3x24", "dim=1"],
    typical="...=16384x1024",
)
def sparsemax(x: Tensor, dim: int = -1) -> Tensor:
    """max(x - τ, 0), with the τ that makes its sum along `dim` one"""
    z = widened(x).movedim(dim, -1)
    z = z - z.detach().amax(-1, keepdim=True)
    counts = torch.arange(1, z.shape[-1] + 1, device=z.device)
    sums = z.detach().sort(descending=True).values.cumsum(-1)
    is_zero = z <= ((sums - 1) / counts).amax(-1, keepdim=True)
    # τ again, from the elements that are kept, so that autograd need not save the sort.
    kept = (~is_zero).sum(-1, keepdim=True)
    threshold = (z.masked_fill(is_zero, 0).sum(-1, keepdim=True) - 1) / kept
    return (z - threshold).masked_fill(is_zero, 0).movedim(-1, dim).to(x.dtype)


sparsemax.backend(
    LIGER,
    "ops.sparsemax:LigerSparsemaxFunction(x, dim)",
    supports=lambda x, dim: fits_liger(x.movedim(dim, -1)),
    saves_result=True,
)
