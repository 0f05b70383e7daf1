"""What the distances between two distributions share."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simmer.ops._define import widened
from simmer.ops._operands import alike, has_int32_offsets, is_not_double, product_dtype

REDUCTIONS = ("mean", "sum", "batchmean", "none")
BETA_IS_A_SHARE = {"beta to be from 0 to 1": lambda beta: 0 <= beta <= 1}
LIGER_LINEAR_JSD = (
    "ops.fused_linear_jsd:fused_linear_jsd_forward(student_input, student_weight, teacher_input, "
    "teacher_weight, shift_labels, jsd_beta, ignore_index, has_label, temperature, accum_dtype)"
)


def reduced(terms: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return terms
    rows = terms.sum(-1)
    if reduction == "sum":
        return rows.sum()
    return rows.mean() if reduction == "batchmean" else rows.mean() / terms.shape[-1]


def jensen_shannon(log_p: Tensor, log_q: Tensor, beta: float) -> Tensor:
    """The mean over the rows. p is the student's distribution, and q the teacher's."""
    if beta == 0:
        terms = log_q.exp() * (log_q - log_p)
    elif beta == 1:
        terms = log_p.exp() * (log_p - log_q)
    else:
        log_m = torch.logaddexp(log_p + math.log(1 - beta), log_q + math.log(beta))
        terms = (1 - beta) * log_p.exp() * (log_p - log_m) + beta * log_q.exp() * (log_q - log_m)
    return reduced(terms, "batchmean")


def log_probabilities(x: Tensor, weight: Tensor, temperature: float) -> Tensor:
    return (widened(functional.linear(*alike(x, weight))) / temperature).log_softmax(-1)


def keep_logits_moderate(x: Tensor, weight: Tensor) -> None:
    """Generated logits would otherwise make every distribution one certain class."""
    weight.div_(weight.shape[1] ** 0.5)
    x.clamp_(-2, 2)


class _WithGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor | None], *_inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        factor = torch.atleast_1d(grad)  # so that it is not rounded to 16 bits first
        scaled = (
            None if each is None else torch.mul(each, factor, out=torch.empty_like(each))
            for each in ctx.saved_tensors
        )
        return None, None, *scaled


def with_gradients(loss: Tensor, gradients: list[Tensor | None], *inputs: Tensor) -> Any:
    """The loss of a kernel that has also computed its gradients for the inputs.

    Liger's own backward passes wait for the GPU, and some change what a second pass would need.
    """
    return _WithGradients.apply(loss, gradients, *inputs)


def refuse_fp16(x: Tensor) -> None:
    """For a kernel that computes gradients in the forward pass. A predicate cannot see autocast."""
    if product_dtype(x) == torch.float16:
        raise NotImplementedError("its fp16 gradients would vanish before the loss is scaled")


def suits_fused_heads(x: Tensor, weight: Tensor, other: Tensor, other_weight: Tensor) -> bool:
    return (
        x.dtype == other.dtype != torch.float16
        and is_not_double(x)
        and has_int32_offsets(x, weight, other, other_weight)
    )


def liger_linear_jsd(
    kernel: Any,
    student: Tensor,
    teacher: Tensor,
    student_weight: Tensor,
    teacher_weight: Tensor,
    beta: float,
    temperature: float,
) -> Any:
    refuse_fp16(student)
    x, weight, *others = alike(student, student_weight, teacher.detach(), teacher_weight.detach())
    x, others[0] = x.reshape(-1, x.shape[-1]), others[0].reshape(-1, teacher.shape[-1])
    with torch.no_grad():
        loss, *gradients = kernel(
            x, weight, *others, None, beta, -100, False, temperature, torch.float32
        )
    return with_gradients(loss, gradients, x, weight)
