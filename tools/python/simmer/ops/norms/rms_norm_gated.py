"""As flash-linear-attention's `rms_norm_gated`: the gate comes after the norm."""

from torch import Tensor

from simmer._backends._packages import fits_fla
from simmer.ops._define import FLA, op
from simmer.ops.norms._rows import EPS_RULE, gated, rms_normed


@op(
    x="[...,n]",
    g="[...,n]",
    weight="[n]",
    bias="[n]",
    activation=("swish", "sigmoid"),
    rules=EPS_RULE,
    cases=["...=2x3 n=24", "weight=none bias=none eps=0.1", "bias=none activation=sigmoid"],
    typical="...=16384x16 n=128 bias=none",
)
def rms_norm_gated(
    x: Tensor,
    g: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str = "swish",
    eps: float = 1e-6,
) -> Tensor:
    """(rms_norm(x) · weight + bias) · activation(g), which is swish or sigmoid"""
    return gated(rms_normed(x, weight, bias, eps), g, activation).to(x.dtype)


rms_norm_gated.backend(
    FLA,
    "modules.norm.fused_norm_gate:rms_norm_gated(x, g, weight, bias, activation, eps=)",
    lambda kernel, x, g, weight, bias, activation, eps: kernel(
        x, g, weight, bias, activation, eps=eps
    ),
    supports=fits_fla,
)
