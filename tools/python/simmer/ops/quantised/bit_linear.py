"""Ma et al. 2024, "The Era of 1-bit LLMs: All Large Language Models are in 1.58 Bits"."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.quantised._bitnet import FLA_SIGNATURE, RULES, fla_layer, quantised_layer, suits_fla


@op(
    x="[...,d]",
    weight="[n,d]",
    bias="[n]",
    norm_weight="[d]",
    norm_bias="[d]",
    rules=RULES,
    is_smooth=False,
    cases=["...=2x3 d=24 n=7", "...=4 bias=none norm_weight=none norm_bias=none eps=0.5"],
    typical="...=8192 d=2048 n=4096 bias=none norm_bias=none",
)
def bit_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    eps: float = 1e-6,
) -> Tensor:
    """BitNet's layer: linear(rms_norm(x) rounded to 8 bits, weight rounded to three levels, bias).

    A row of the norm is rounded to 127ths of its largest magnitude. A weight is rounded to -1, 0
    or 1 times the mean magnitude of all. Both magnitudes count as at least 1e-5, and gradients
    pass straight through the rounding. The result has the dtype of x or of autocast.
    """
    return quantised_layer(x, norm_weight, norm_bias, weight, bias, eps, is_centred=False)


bit_linear.backend(
    FLA,
    FLA_SIGNATURE,
    lambda kernel, x, weight, bias, norm_weight, norm_bias, eps: fla_layer(
        kernel, x, norm_weight, norm_bias, weight, bias, eps, is_centred=False
    ),
    supports=suits_fla,
)
