"""The layer of Ma et al. 2024, "The Era of 1-bit LLMs", as flash-linear-attention has it."""

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.quantised._bitnet import FLA_SIGNATURE, RULES, fla_layer, quantised_layer, suits_fla


@op(
    x="[...,d]",
    norm_weight="[d]",
    norm_bias="[d]",
    linear_weight="[n,d]",
    linear_bias="[n]",
    rules=RULES,
    is_smooth=False,
    cases=["...=2x3 d=24 n=7", "...=4 norm_bias=none linear_bias=none eps=0.5"],
    typical="...=8192 d=2048 n=4096 linear_bias=none",
)
def layer_norm_linear_quant(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None = None,
    eps: float = 1e-6,
) -> Tensor:
    """`bit_linear` with a layer norm, and with the parameters of the norm first."""
    return quantised_layer(
        x, norm_weight, norm_bias, linear_weight, linear_bias, eps, is_centred=True
    )


layer_norm_linear_quant.backend(
    FLA,
    FLA_SIGNATURE,
    lambda kernel, x, norm_weight, norm_bias, linear_weight, linear_bias, eps: fla_layer(
        kernel, x, norm_weight, norm_bias, linear_weight, linear_bias, eps, is_centred=True
    ),
    supports=suits_fla,
)
