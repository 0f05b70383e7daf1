"""Shao et al. 2024, "DeepSeekMath", for a policy that has not changed since it sampled."""

from typing import Any

from torch import Tensor

from simmer.ops._define import FLA, op
from simmer.ops.losses._policies import (
    completion_of,
    estimated_kl,
    fit,
    log_probabilities,
    make_nearby,
    masked,
    suits_kernels,
)


@op(
    logits="[b,n,classes]",
    ref_logp="[b,t]",
    input_ids="int[b,length]",
    advantages="[b]",
    completion_mask="bool[b,t]",
    rules={
        "logits to have one step more than ref_logp": lambda logits, ref_logp: (
            logits.shape[1] == ref_logp.shape[1] + 1
        ),
        "input_ids to have a token for all logits but the last": lambda logits, input_ids: fit(
            logits, input_ids
        ),
    },
    constrain=lambda logits, ref_logp, input_ids: make_nearby(logits, input_ids, 1, ref_logp),
    constants="ref_logp advantages",
    is_smooth=False,
    cases=["b=2 n=6 t=5 length=6 classes=19", "length=9 completion_mask=none beta=0.0"],
    typical="b=4 n=1025 t=1024 length=1025 classes=32000",
)
def grpo(
    logits: Tensor,
    ref_logp: Tensor,
    input_ids: Tensor,
    advantages: Tensor,
    beta: float = 0.1,
    completion_mask: Tensor | None = None,
) -> Tensor:
    """Each token's loss, beta · (exp(d) - d - 1) - advantage · ratio, where d = ref_logp - logp.

    logp is the `selective_log_softmax` at temperature one. The ratio is one, and has the gradient
    of logp. Only the logits get a gradient. The loss is zero where completion_mask is false.
    """
    completion = completion_of("grpo", logits, input_ids, "input_ids", completion_mask)
    logp = masked(log_probabilities(logits, completion, 1), completion_mask)
    gain = (logp - logp.detach()).exp() * advantages.detach().unsqueeze(1)
    return masked(beta * estimated_kl(logp, ref_logp, completion_mask) - gain, completion_mask)


def _fla(
    kernel: Any,
    logits: Tensor,
    ref_logp: Tensor,
    input_ids: Tensor,
    advantages: Tensor,
    beta: float,
    completion_mask: Tensor | None,
) -> Any:
    completion = completion_of("grpo", logits, input_ids, "input_ids", completion_mask)
    constants = ref_logp.detach(), completion, advantages.detach()
    return kernel(logits, *constants, beta, completion_mask, inplace=False)


grpo.backend(
    FLA,
    "modules.grpo.ops:fused_grpo_loss("
    "logits, ref_logp, input_ids, advantages, beta, completion_mask, inplace=)",
    _fla,
    supports=lambda logits, ref_logp, advantages: suits_kernels(logits, ref_logp, advantages),
)
