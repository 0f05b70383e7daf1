"""As flash-linear-attention's `rms_norm_linear`."""

from torch import Tensor

from simmer._backends._packages import fits_fla
from simmer.ops._define import FLA, op
from simmer.ops.norms._rows import EPS_RULE, projected, rms_normed


@op(
    x="[...,n]",
    norm_weight="[n]",
    norm_bias="[n]",
    linear_weight="[m,n]",
    linear_bias="[m]",
    rules=EPS_RULE,
    cases=["...=2x3 n=24 m=5", "norm_bias=none linear_bias=none eps=0.1"],
    typical="...=16384 n=2048 m=2048 linear_bias=none",
)
def rms_norm_linear(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """linear(rms_norm(x) · norm_weight + norm_bias)"""
    return projected(rms_normed(x, norm_weight, norm_bias, eps), linear_weight, linear_bias)


rms_norm_linear.backend(
    FLA,
    "modules.norm.layernorm:rms_norm_linear"
    "(x, norm_weight, norm_bias, linear_weight, linear_bias, eps=)",
    lambda kernel, x, norm_weight, norm_bias, linear_weight, linear_bias, eps: kernel(
        x, norm_weight, norm_bias, linear_weight, linear_bias, eps=eps
    ),
    supports=fits_fla,
)
