"""What the losses of a sampled completion share.

The logits are [batch, steps + 1, classes]. The last of them predict no token, and are not used.
"""

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import widened
from simmer.ops._operands import is_not_double, require_within

_IGNORED = -100


def fit(logits: Tensor, ids: Tensor) -> bool:
    """The ids may begin with a prompt."""
    return 1 <= logits.shape[1] <= ids.shape[1] + 1


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values.masked_fill(~mask, 0)


def completion_of(op: str, logits: Tensor, ids: Tensor, name: str, mask: Tensor | None) -> Tensor:
    """The ids that the logits predict, checked. Masked ones may have any value, and become zero."""
    completion = masked(ids[:, ids.shape[1] - logits.shape[1] + 1 :], mask).long()
    require_within(completion, 0, logits.shape[2] - 1, op, name)
    return completion.contiguous()


def log_probabilities(logits: Tensor, completion: Tensor, temperature: float) -> Tensor:
    # As a cross-entropy of all rows, which Simmer serves in one pass without a copy of a slice.
    labels = functional.pad(completion, (0, 1), value=_IGNORED)
    scaled = widened(logits) if temperature == 1 else widened(logits) / temperature
    losses = functional.cross_entropy(
        scaled.flatten(0, 1), labels.flatten(), ignore_index=_IGNORED, reduction="none"
    )
    return -losses.view(labels.shape)[:, :-1]


def estimated_kl(logp: Tensor, ref_logp: Tensor, mask: Tensor | None) -> Tensor:
    """Schulman's estimate from one sample, which is never negative."""
    gap = masked(ref_logp.detach() - logp, mask)
    return gap.expm1() - gap


def make_nearby(logits: Tensor, ids: Tensor, temperature: float, *logps: Tensor | None) -> None:
    """Makes generated ids valid, and generated log-probabilities those of similar policies."""
    ids.remainder_(logits.shape[2])
    logp = log_probabilities(logits, completion_of("", logits, ids, "", None), temperature)
    for each in logps:
        if each is not None:
            each.copy_(logp + each.tanh() / 2)


def suits_kernels(logits: Tensor, *others: Tensor | None) -> bool:
    return (
        is_not_double(logits, *others)
        and logits.is_contiguous()
        and logits.numel() > 0
        and 1 < logits.shape[1] < 1 << 16
        and logits.shape[0] * logits.shape[1] < torch.iinfo(torch.int32).max
    )
