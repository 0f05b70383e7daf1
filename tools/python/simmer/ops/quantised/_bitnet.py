"""The layer of Ma et al. 2024, "The Era of 1-bit LLMs", after either norm."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import widened
from simmer.ops._operands import has_int32_offsets, is_not_double, product_dtype

FLA_SIGNATURE = (
    "modules.fused_bitlinear:layer_norm_linear_quant("
    "x, norm_weight, norm_bias, linear_weight, linear_bias, eps=, is_rms_norm=)"
)
_LEAST_SIZE = 1e-5


def _rounded(x: Tensor, size: Tensor, levels: int) -> Tensor:
    """To whole steps, of which `levels` make `size`. The gradient passes straight through."""
    values, step = x.detach(), size.detach().clamp(min=_LEAST_SIZE) / levels
    return (values / step).round().clamp(-levels, levels) * step + (x - values)


def quantised_layer(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    *,
    is_centred: bool,
) -> Tensor:
    normed, weight, dtype = widened(x), widened(weight), product_dtype(x)
    if is_centred:
        normed = normed - normed.mean(-1, keepdim=True)
    normed = normed * torch.rsqrt(normed.pow(2).mean(-1, keepdim=True) + eps)
    normed = normed if norm_weight is None else normed * norm_weight
    normed = normed if norm_bias is None else normed + norm_bias
    return functional.linear(
        _rounded(normed, normed.detach().abs().amax(-1, keepdim=True), 127).to(dtype),
        _rounded(weight, weight.detach().abs().mean(), 1).to(dtype),
        None if bias is None else bias.to(dtype),
    )


def fla_layer(
    kernel: Any,
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    *,
    is_centred: bool,
) -> Any:
    # In 16 bits, some weights would be rounded to the wrong one of their three levels.
    result = kernel(
        x, norm_weight, norm_bias, widened(weight), bias, eps=eps, is_rms_norm=not is_centred
    )
    # Its rounding turns NaN into a number, so a row that is not finite gets its NaN back here.
    inputs = [each.detach() for each in (x, norm_weight, norm_bias) if each is not None]
    total = sum(each.sum(-1, keepdim=True, dtype=torch.float32) for each in inputs)
    return result + torch.mul(total, 0).to(result.dtype)


def suits_fla(x: Tensor) -> bool:
    return (
        is_not_double(x)
        and has_int32_offsets(x)
        and 8 <= x.shape[-1] <= (1 << 16) // x.element_size()
    )


RULES = {
    "x to have a width": lambda x: x.shape[-1] > 0,
    "eps to be at least zero": lambda eps: eps >= 0,
}
