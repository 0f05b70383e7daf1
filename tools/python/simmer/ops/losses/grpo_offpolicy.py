"""Shao et al. 2024, "DeepSeekMath", with the two bounds of Yu et al. 2025, "DAPO"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import LIGER, op
from simmer.ops.losses._policies import (
    completion_of,
    estimated_kl,
    log_probabilities,
    make_nearby,
    masked,
    suits_kernels,
)


@op(
    logits="[b,n,classes]",
    old_logp="[b,t]",
    ref_logp="[b,t]",
    completion_ids="int[b,t]",
    advantages="[b]",
    completion_mask="bool[b,t]",
    rules={
        "logits to have one step more than completion_ids": lambda logits, completion_ids: (
            logits.shape[1] == completion_ids.shape[1] + 1
        ),
        "ref_logp unless beta is zero": lambda ref_logp, beta: ref_logp is not None or beta == 0,
        "temperature to be positive": lambda temperature: temperature > 0,
        "eps_low and eps_high to be at least zero": lambda eps_low, eps_high: (
            eps_low >= 0 and eps_high >= 0
        ),
    },
    constrain=lambda logits, old_logp, ref_logp, completion_ids, temperature: make_nearby(
        logits, completion_ids, temperature, old_logp, ref_logp
    ),
    constants="old_logp ref_logp advantages",
    cases=["b=4 n=6 t=5 classes=19", "ref_logp=none completion_mask=none beta=0.0 eps_high=0.1"],
    typical="b=4 n=1025 t=1024 classes=32000",
)
def grpo_offpolicy(
    logits: Tensor,
    old_logp: Tensor,
    ref_logp: Tensor | None,
    completion_ids: Tensor,
    advantages: Tensor,
    completion_mask: Tensor | None = None,
    temperature: float = 0.9,
    beta: float = 0.04,
    eps_low: float = 0.2,
    eps_high: float = 0.4,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's loss, beta · kl - min(advantage · r, advantage · clipped r).

    With logp from `selective_log_softmax`, r = exp(logp - old_logp) is clipped to [1 - eps_low,
    1 + eps_high], and kl is as in `grpo`, or zero if beta is. Also returns kl, and a one for each
    token whose loss the clipping changed; these two are for logging, and have no gradient. All
    three are zero where completion_mask is false. Only the logits get a gradient.
    """
    mask, advantage = completion_mask, advantages.detach().unsqueeze(1)
    completion = completion_of("grpo_offpolicy", logits, completion_ids, "completion_ids", mask)
    logp = log_probabilities(logits, completion, temperature)
    ratio = masked(logp - old_logp.detach(), mask).exp()
    free, bounded = advantage * ratio, advantage * ratio.clamp(1 - eps_low, 1 + eps_high)
    is_clipped = bounded < free
    if ref_logp is None or beta == 0:
        kl = torch.zeros_like(free)
    else:
        kl = estimated_kl(logp, ref_logp, mask)
    loss = beta * kl - torch.where(is_clipped, bounded, free)
    return masked(loss, mask), kl.detach(), is_clipped.to(loss.dtype)


def _liger(
    kernel: Any,
    logits: Tensor,
    old_logp: Tensor,
    ref_logp: Tensor | None,
    completion_ids: Tensor,
    advantages: Tensor,
    completion_mask: Tensor | None,
    temperature: float,
    beta: float,
    eps_low: float,
    eps_high: float,
) -> tuple[Tensor, Tensor, Tensor]:
    ids = completion_of("grpo_offpolicy", logits, completion_ids, "completion_ids", completion_mask)
    constants = [
        None if each is None else each.detach().contiguous()
        for each in (old_logp, ref_logp, ids, advantages, completion_mask)
    ]
    numbers = temperature, beta, eps_low, eps_high
    loss, kl, is_clipped = kernel(logits, *constants, *numbers, False, "grpo", None, False)
    return loss, torch.zeros_like(loss) if kl is None else kl.detach(), is_clipped.detach()


grpo_offpolicy.backend(
    LIGER,
    "ops.grpo_loss:GrpoLossFunction(logits, old_logp, ref_logp, completion_ids, advantages, "
    "completion_mask, temperature, beta, eps_low, eps_high, inplace, loss_type, "
    "max_completion_length, reduce)",
    _liger,
    supports=lambda logits, old_logp, ref_logp, advantages: suits_kernels(
        logits, old_logp, ref_logp, advantages
    ),
)
