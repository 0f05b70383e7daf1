"""The loss of Hinton et al. 2015, "Distilling the Knowledge in a Neural Network"."""

from typing import Any

from torch import Tensor

from simmer.ops._define import FLA, LIGER, op
from simmer.ops._operands import alike, without_autocast
from simmer.ops.losses._divergences import (
    LIGER_LINEAR_JSD,
    jensen_shannon,
    keep_logits_moderate,
    liger_linear_jsd,
    log_probabilities,
    refuse_fp16,
    suits_fused_heads,
)


@op(
    x="[...,d]",
    target_x="[...,dt]",
    weight="[classes,d]",
    target_weight="[classes,dt]",
    reduction=("batchmean",),
    constrain=lambda x, target_x, weight, target_weight: (
        keep_logits_moderate(x, weight),
        keep_logits_moderate(target_x, target_weight),
    ),
    constants="target_x target_weight",
    cases=["...=2x3 d=8 dt=12 classes=19", "...=1"],
    typical="...=4096 d=1024 dt=2048 classes=32000",
)
def linear_kl_div(
    x: Tensor, target_x: Tensor, weight: Tensor, target_weight: Tensor, reduction: str = "batchmean"
) -> Tensor:
    """KL(softmax(linear(target_x, target_weight)) ‖ softmax(linear(x, weight))) of a mean row.

    It is in at least fp32, and the target gets no gradient. The reference holds all logits at
    once, and a backend does not.
    """
    log_target = log_probabilities(target_x.detach(), target_weight.detach(), 1)
    return jensen_shannon(log_probabilities(x, weight, 1), log_target, 0)


def _fla(kernel: Any, x: Tensor, target_x: Tensor, weight: Tensor, target_weight: Tensor) -> Any:
    refuse_fp16(x)
    rows = [each.reshape(-1, each.shape[-1]) for each in (x, target_x.detach())]
    operands = alike(*rows, weight, target_weight.detach())
    with without_autocast(x):
        return kernel(*operands)


def _supports(x: Tensor, target_x: Tensor, weight: Tensor, target_weight: Tensor) -> bool:
    return suits_fused_heads(x, weight, target_x, target_weight)


linear_kl_div.backend(
    FLA,
    "modules.fused_kl_div.ops:fused_kl_div_loss(x, target_x, weight, target_weight)",
    _fla,
    supports=_supports,
)
linear_kl_div.backend(
    LIGER,
    LIGER_LINEAR_JSD,
    lambda kernel, x, target_x, weight, target_weight: liger_linear_jsd(
        kernel, x, target_x, weight, target_weight, 0.0, 1.0
    ),
    supports=_supports,
)
