"""What the norms share. Each calls torch's own norm, around which Simmer forms a chain."""

import torch
from torch import Tensor
from torch.nn import functional

EPS_RULE = {"eps to be at least zero": lambda eps: eps >= 0}
GROUPS_RULE = {"num_groups to be positive": lambda num_groups: num_groups > 0}


def promoted(x: Tensor, *others: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """x, the weight and the bias in one dtype, as torch's norms want them."""
    dtype = x.dtype
    for each in others:
        dtype = dtype if each is None else torch.promote_types(dtype, each.dtype)
    weight, bias = (None if each is None else each.to(dtype) for each in others)
    return x.to(dtype), weight, bias


def layer_normed(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    x, weight, bias = promoted(x, weight, bias)
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def rms_normed(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    x, weight, bias = promoted(x, weight, bias)
    normed = functional.rms_norm(x, x.shape[-1:], weight, eps)
    return normed if bias is None else normed + bias


def group_normed(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float
) -> Tensor:
    x, weight, bias = promoted(x, weight, bias)
    if weight is None and bias is not None:  # torch's backward pass needs a weight then
        weight = torch.ones_like(bias)
    return torch.group_norm(x, groups, weight, bias, eps)


def gated(normed: Tensor, g: Tensor, activation: str) -> Tensor:
    return normed * (functional.silu(g) if activation == "swish" else g.sigmoid())


def projected(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """In the dtype of the weight, or in autocast's."""
    return functional.linear(x.to(weight.dtype), weight, None if bias is None else bias.to(weight))
