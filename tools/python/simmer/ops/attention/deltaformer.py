"""Zhong et al. 2025, "Understanding Transformer from the Perspective of Associative Memory"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops.attention._softmax import (
    GROUPED_HEADS,
    averaged,
    distances,
    make_unit_size,
    operands,
    operands_by_head,
    scores_of,
    suits_fla,
    weights_of,
    weights_or_zero,
)
from simmer.ops.attention.attn import attn


def _make_valid(q: Tensor, k: Tensor, beta: Tensor | None) -> None:
    make_unit_size(q, k)
    if beta is not None:
        beta.sigmoid_()


@op(
    q="[b,t,h,d]",
    k="[b,t,h,d]",
    v="[b,t,h,d]",
    beta="[b,t,h]",
    rules=GROUPED_HEADS,
    constrain=_make_valid,
    cases=["b=2 t=20 h=2 d=16", "t=1", "t=3 d=5 beta=none"],
    typical="b=2 t=2048 h=8 d=64",
)
def deltaformer(q: Tensor, k: Tensor, v: Tensor, beta: Tensor | None = None) -> Tensor:
    """The causal `attn` of q, k and u, where u[i] = v[i] - beta[i] · Σ p[i, j] u[j].

    p[i] is the softmax of the same scores over the keys before i, so u[0] = v[0]. beta is
    [batch, steps, heads], and one by default.
    """
    q, k, v = operands_by_head(q, k, v)
    scores, earlier = scores_of(q, k, None), distances(q.shape[2], q.device)
    recalled = weights_or_zero(scores, earlier > 0)
    if beta is not None:
        recalled = recalled * beta.transpose(1, 2).unsqueeze(-1).to(recalled.dtype)
    u = torch.linalg.solve_triangular(recalled, widened(v), upper=False, unitriangular=True)
    return averaged(weights_of(scores, earlier >= 0), u.to(v.dtype))


def _fla(kernel: Any, q: Tensor, k: Tensor, v: Tensor, beta: Tensor | None) -> Tensor:
    # Only its first stage, since its second is FlashAttention's, which need not be installed.
    q, k, v = operands(q, k, v)
    return attn.reference(q, k, kernel(q, k, v, beta, 512, None), True)


deltaformer.backend(
    FLA,
    "ops.deltaformer.parallel:ParallelDeltaformerFunction(qo, ko, vo, betao, C, cu_seqlens)",
    _fla,
    supports=suits_fla,
)
