"""A GELU, with the bias of the product before it."""

from typing import cast

from torch import Tensor
from torch.nn import functional

from simmer.ops._native import Approximation, NativeOp, widened


def plain(x: Tensor, bias: Tensor | None, approximate: str) -> Tensor:
    total = x if bias is None else widened(x) + bias
    return functional.gelu(total, approximate=approximate).to(x.dtype)


NATIVE = NativeOp(
    "bias_gelu", plain, ("bias_gelu", "bias_gelu_backward"), "[16384,4096] [4096] tanh"
)


def bias_gelu(
    x: Tensor,
    bias: Tensor | None = None,
    approximate: Approximation = "none",
    *,
    implementation: str | None = None,
) -> Tensor:
    """gelu(x + bias), in the dtype of x"""
    return cast(Tensor, NATIVE.call(implementation, x, bias, approximate))
