"""Zhong et al. 2025, "Understanding Transformer from the Perspective of Associative Memory"."""

from typing import Any

import torch
from torch import Tensor

from simmer.ops._define import FLA, op, widened
from simmer.ops._operands import without_autocast
from simmer.ops.attention._queries import blocks_of
from simmer.ops.attention._softmax import (
    GROUPED_HEADS,
    distances,
    make_unit_size,
    operands,
    operands_by_head,
    scores_of,
    suits_fla,
    weights_or_zero,
)
from simmer.ops.attention.attn import attn


def _make_valid(q: Tensor, k: Tensor, beta: Tensor | None) -> None:
    make_unit_size(q, k)
    if beta is not None:
        beta.sigmoid_()


def _corrected(
    start: int, stop: int, q: Tensor, k: Tensor, v: Tensor, beta: Tensor | None, *earlier: Tensor
) -> Tensor:
    """The u of one block, from those of the earlier ones."""
    scores = scores_of(q[:, :, start:stop], k[:, :, :stop], None)
    recalled = weights_or_zero(scores, distances(stop, q.device, start) > 0)
    if beta is not None:
        recalled = recalled * beta.transpose(1, 2)[:, :, start:stop, None].to(recalled.dtype)
    rest = widened(v[:, :, start:stop])
    if earlier:
        with without_autocast(q):
            rest = rest - recalled[..., :start] @ torch.cat(earlier, 2)
    u: Tensor = torch.linalg.solve_triangular(
        recalled[..., start:], rest, upper=False, unitriangular=True
    )
    return u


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
    u: list[Tensor] = []
    for block in blocks_of(_corrected, *operands_by_head(q, k, v), beta):
        u.append(block(*u))
    return attn.reference(q, k, torch.cat(u, 2).transpose(1, 2).to(v.dtype), True).clone()


def _fla(kernel: Any, q: Tensor, k: Tensor, v: Tensor, beta: Tensor | None) -> Tensor:
    # Only its first stage, since its second is FlashAttention's, which need not be installed.
    q, k, v = operands(q, k, v)
    u = kernel(q, k, v, beta, 512, None)
    return attn.reference(q, k, u, True).clone()  # which the caller may overwrite


deltaformer.backend(
    FLA,
    "ops.deltaformer.parallel:ParallelDeltaformerFunction(qo, ko, vo, betao, C, cu_seqlens)",
    _fla,
    supports=suits_fla,
)
