"""Shazeer 2020, "GLU Variants Improve Transformer"."""

from torch import Tensor
from torch.nn import functional

from simmer.ops._define import FLA, op
from simmer.ops._operands import alike, has_int32_offsets, is_not_double


@op(
    x="[...,d]",
    y="[...,d]",
    weight="[n,d]",
    bias="[n]",
    cases=["...=2x5 d=24 n=7", "...=3 bias=none"],
    typical="...=8192 d=5632 n=2048 bias=none",
)
def swiglu_linear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """linear(silu(x) * y, weight, bias), in the dtype of x or of autocast."""
    x, y, weight, bias = alike(x, y, weight, bias)
    return functional.linear(functional.silu(x) * y, weight, bias)


swiglu_linear.backend(
    FLA,
    "modules.activations.ops:swiglu_linear(x, y, weight, bias)",
    lambda kernel, x, y, weight, bias: kernel(*alike(x, y, weight, bias)),
    supports=lambda x, weight: is_not_double(x) and has_int32_offsets(x, weight),
)
