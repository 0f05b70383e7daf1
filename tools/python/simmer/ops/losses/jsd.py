"""The generalised Jensen-Shannon divergence of Agarwal et al. 2023, "On-Policy Distillation"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import LIGER, op, widened
from simmer.ops._operands import is_not_double
from simmer.ops.losses._divergences import BETA_IS_A_SHARE, jensen_shannon, with_gradients


def _make_distributions(log_p: Tensor, log_q: Tensor) -> None:
    log_p.copy_(log_p.log_softmax(-1))
    log_q.copy_(log_q.log_softmax(-1))


@op(
    log_p="[...,classes]",
    log_q="[...,classes]",
    rules=BETA_IS_A_SHARE,
    constrain=_make_distributions,
    constants="log_q",
    cases=["...=2x3 classes=19 beta=0.3", "beta=0.0", "...=4 beta=1.0"],
    typical="...=4096 classes=32000 beta=0.5",
)
def jsd(log_p: Tensor, log_q: Tensor, beta: float = 0.5) -> Tensor:
    """(1 - beta) KL(p ‖ m) + beta KL(q ‖ m), where m = (1 - beta) p + beta q.

    It is the mean over the rows, in at least fp32. The logarithms are finite. q is the teacher's
    and gets no gradient. By convention, a beta of 0 gives KL(q ‖ p), and one of 1 gives KL(p ‖ q).
    """
    return jensen_shannon(widened(log_p), widened(log_q.detach()), beta)


def _liger(kernel: Any, log_p: Tensor, log_q: Tensor, beta: float) -> Any:
    # It returns the loss, and keeps the gradient, in the dtype of its first argument.
    rows = [each.reshape(-1, each.shape[-1]).contiguous() for each in (widened(log_p), log_q)]
    with torch.no_grad():
        loss, gradient = kernel(*rows, None, beta, -100, False)
    return with_gradients(loss, [gradient], rows[0])


jsd.backend(
    LIGER,
    "ops.jsd:jsd_forward(_input, target, shift_labels, beta, ignore_index, has_label)",
    _liger,
    supports=lambda log_p, log_q: is_not_double(log_p, log_q) and log_p.numel() > 0,
)
