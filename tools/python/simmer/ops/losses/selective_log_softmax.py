"""The log-probabilities of sampled tokens, as Liger-Kernel defines them for GRPO."""

from typing import Any

from torch import Tensor

from simmer.ops._define import LIGER, op
from simmer.ops.losses._policies import completion_of, fit, log_probabilities, masked, suits_kernels


@op(
    logits="[b,n,classes]",
    input_ids="int[b,length]",
    mask="bool[b,t]",
    rules={
        "input_ids to have a token for all logits but the last": lambda logits, input_ids: fit(
            logits, input_ids
        ),
        "mask to have one step fewer than logits": lambda logits, mask: (
            mask is None or mask.shape[1] == logits.shape[1] - 1
        ),
        "temperature to be positive": lambda temperature: temperature > 0,
    },
    constrain=lambda logits, input_ids: input_ids.remainder_(logits.shape[2]),
    cases=["b=2 n=6 t=5 length=5 classes=19", "length=9 mask=none temperature=1.0"],
    typical="b=4 n=1025 t=1024 length=1024 classes=32000",
)
def selective_log_softmax(
    logits: Tensor, input_ids: Tensor, temperature: float = 0.9, mask: Tensor | None = None
) -> Tensor:
    """log_softmax(logits / temperature) at each next token, in at least fp32.

    The logits are [batch, steps + 1, classes], and all but their last predict the last `steps` of
    input_ids. The result is [batch, steps], and is zero where mask is false.
    """
    completion = completion_of("selective_log_softmax", logits, input_ids, "input_ids", mask)
    return masked(log_probabilities(logits, completion, temperature), mask)


def _liger(kernel: Any, logits: Tensor, input_ids: Tensor, temperature: float, mask: Any) -> Any:
    completion = completion_of("selective_log_softmax", logits, input_ids, "input_ids", mask)
    return kernel(logits, completion, temperature, mask)


selective_log_softmax.backend(
    LIGER,
    "ops.grpo_loss:fused_selective_log_softmax(logits, input_ids, temperature, mask)",
    _liger,
    supports=lambda logits: suits_kernels(logits),
    backward=False,
)
