"""As flash-linear-attention's `layer_norm_swish_gate_linear`."""

from torch import Tensor

from simmer._backends._packages import fits_fla
from simmer.ops._define import FLA, op
from simmer.ops.norms._rows import EPS_RULE, gated, layer_normed, projected


@op(
    x="[...,n]",
    g="[...,n]",
    norm_weight="[n]",
    norm_bias="[n]",
    linear_weight="[m,n]",
    linear_bias="[m]",
    rules=EPS_RULE,
    cases=["...=2x3 n=24 m=5", "norm_bias=none linear_bias=none eps=0.1"],
    typical="...=16384 n=2048 m=2048 linear_bias=none",
)
def layer_norm_swish_linear(
    x: Tensor,
    g: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None = None,
    eps: float = 1e-6,
) -> Tensor:
    """linear((layer_norm(x) · norm_weight + norm_bias) · swish(g))"""
    normed = layer_normed(x, norm_weight, norm_bias, eps)
    return projected(gated(normed, g, "swish"), linear_weight, linear_bias)


layer_norm_swish_linear.backend(
    FLA,
    "modules.norm.fused_norm_gate:layer_norm_swish_gate_linear"
    "(x, g, norm_weight, norm_bias, linear_weight, linear_bias, eps=)",
    lambda kernel, x, g, norm_weight, norm_bias, linear_weight, linear_bias, eps: kernel(
        x, g, norm_weight, norm_bias, linear_weight, linear_bias, eps=eps
    ),
    supports=fits_fla,
)
