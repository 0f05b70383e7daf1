"""Ba et al. 2016, "Layer Normalization"."""

from torch import Tensor

from simmer.ops._define import op
from simmer.ops.norms._rows import EPS_RULE, layer_normed


@op(
    x="[...,n]",
    weight="[n]",
    bias="[n]",
    rules=EPS_RULE,
    cases=["...=2x3 n=24", "weight=none eps=0.1", "bias=none"],
    typical="...=16384 n=4096",
    tuned_as="layer_norm layer_norm_backward",
)
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """(x - mean(x)) / √(var(x) + eps) · weight + bias"""
    return layer_normed(x, weight, bias, eps).to(x.dtype)
